"""A workflow run's state. Its entities are the run, each step, parallel group, cycle, sub-run and span."""

from typing import Any

from turnlog.projections.cost.repeats import link_of, repeats_in, span_id_of
from turnlog.projections.cost.usage import USAGE_FIELDS, model_call
from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, id_in, identifier, mapping, text
from turnlog.schemas import Row
from turnlog.schemas.run_events import MODEL_RESPONDED, STATUS_AFTER
from turnlog.schemas.spans import SPAN

UNKNOWN = "unknown"
SUB_RUN_TYPES = ("harness.tool_call.started", "harness.tool_call.succeeded", "harness.tool_call.failed")
_STARTS_A_RUN = ("start_workflow", "run_workflow")
_STEP_TYPES = ("StepScheduled", "StepAttemptStarted", "StepCompleted", "StepFailed")

_step_path = id_in("stepPath")
_group_id = id_in("groupId", "groupPath", "stepPath")
_branch_id = id_in("branchId", "branchPath", "branchKey", "stepPath")
_call_id = id_in("callId")


def _key(row: Row) -> str | None:
    if row.event_type in SUB_RUN_TYPES:
        return f"subrun:{_call_id(row)}" if _may_be_sub_run(row) else None
    if row.event_type == SPAN:
        return f"span:{row.id}"
    if row.event_type == MODEL_RESPONDED and (span_id := span_id_of(row)):
        return f"span:{span_id}"
    if row.event_type.startswith("Parallel"):
        return f"group:{_group_id(row) or ''}"
    if row.event_type == "OuterLoopCycleCompleted":
        return f"cycle:{identifier(row.payload.get('outerLoopId'))}:{identifier(row.payload.get('cycleNumber'))}"
    if row.event_type in (*_STEP_TYPES, MODEL_RESPONDED) and (path := _step_path(row)):
        return f"step:{path}"
    return None if row.event_type in _STEP_TYPES else "run"


def _may_be_sub_run(row: Row) -> bool:
    """A failure does not say what failed, so each is kept, and those that started no run are left out in the end."""
    payload = row.payload
    if row.event_type == "harness.tool_call.started":
        return "subRunId" in mapping(payload.get("args")) or payload.get("toolName") in _STARTS_A_RUN
    return row.event_type == "harness.tool_call.failed" or "runId" in mapping(payload.get("result"))


def _no_usage() -> State:
    return dict.fromkeys((*USAGE_FIELDS, "calls"), 0)


def _new_run() -> State:
    fields = (
        "workflowVersionId",
        "manifestHash",
        "parentRunId",
        "forkedFrom",
        "output",
        "error",
        "startedAt",
        "endedAt",
    )
    return {"kind": "run", "status": UNKNOWN, **dict.fromkeys(fields), "usage": _no_usage(), "artifacts": []}


def _reduce(state: State | None, row: Row) -> State:
    kind = str(_key(row)).partition(":")[0]
    if kind == "cycle":
        return state or row.payload | {"kind": kind}
    if kind == "span":
        return _apply_to_span(state or {"kind": kind, "link": None, "usage": _no_usage()}, row)
    if kind == "group":
        return _apply_to_group(
            state or {"kind": kind, "groupId": _group_id(row), "status": "running", "branches": {}}, row
        )
    if kind == "subrun":
        return _apply_to_sub_run(
            state or {"kind": kind, "callId": _call_id(row), "runId": None, "status": None, "started": False}, row
        )
    if state is None:
        step: State = {"stepPath": _step_path(row), "status": UNKNOWN, "attempts": [], "output": None, "error": None}
        state = _new_run() if kind == "run" else {"kind": kind} | step | {"usage": _no_usage(), "artifacts": []}
    if row.event_type != MODEL_RESPONDED:
        _note_artifacts(state, row.payload)
        (_apply_to_run if kind == "run" else _apply_to_step)(state, row)
    else:
        _add_usage(state, row)
    return state


def _add_usage(state: State, row: Row) -> None:
    if call := model_call(row):
        for name, count in zip((*USAGE_FIELDS, "calls"), (*call.tokens, 1), strict=True):
            state["usage"][name] += count


def _apply_to_span(state: State, row: Row) -> State:
    if row.event_type == SPAN:
        state["link"] = link_of(row)
    else:
        _add_usage(state, row)
    return state


def _note_artifacts(state: State, payload: dict[str, Any]) -> None:
    listed = payload.get("artifactRefs")
    references = [payload.get("outputRef"), *(listed if isinstance(listed, list) else ())]
    state["artifacts"] = list(dict.fromkeys([*state["artifacts"], *filter(text, references)]))


def _apply_to_run(state: State, row: Row) -> None:
    payload = row.payload
    for name in ("workflowVersionId", "manifestHash", "parentRunId", "forkedFrom"):
        state[name] = payload.get(name) or state[name]
    if status := STATUS_AFTER.get(row.event_type):
        state["startedAt"] = state["startedAt"] or row.created_at
        state.update(status=status, output=payload.get("output"), error=payload.get("error"))
        state["endedAt"] = None if status == "running" else row.created_at


def _apply_to_step(state: State, row: Row) -> None:
    payload, attempts = row.payload, state["attempts"]
    if row.event_type == "StepScheduled":
        state["status"] = "scheduled" if state["status"] == UNKNOWN else state["status"]
        return
    starts = row.event_type == "StepAttemptStarted"
    number = payload.get("attempt")
    if type(number) is not int:
        number = attempts[-1]["attempt"] + starts if attempts else 1
    if (attempt := next((each for each in reversed(attempts) if each["attempt"] == number), None)) is None:
        attempt = {"attempt": number, "status": "running", "error": None, "startedAt": None, "endedAt": None}
        attempts.append(attempt)
    if starts:
        attempt["startedAt"] = attempt["startedAt"] or row.created_at
    elif attempt["status"] == "running":
        status = "completed" if row.event_type == "StepCompleted" else "failed"
        attempt.update(status=status, error=payload.get("error"), endedAt=row.created_at)
        state["output"] = payload.get("output")
    state.update(status=attempts[-1]["status"], error=attempts[-1]["error"])


def _apply_to_group(state: State, row: Row) -> State:
    ending = next((word for word in ("completed", "failed") if row.event_type.lower().endswith(word)), None)
    if row.event_type.startswith("ParallelGroup"):
        if state["status"] == "running":
            state["status"] = ending or "running"
    elif (branch := _branch_id(row)) and state["branches"].get(branch, "scheduled") == "scheduled":
        state["branches"][branch] = ending or "scheduled"
    return state


def _apply_to_sub_run(state: State, row: Row) -> State:
    if row.event_type == "harness.tool_call.started":
        args = mapping(row.payload.get("args"))
        state.update(started=True, status="running", inherited="inheritedFrom" in row.payload)
        state.update(runId=identifier(args.get("subRunId")) or state["runId"], workflowId=args.get("workflowId"))
    elif row.event_type == "harness.tool_call.succeeded":
        state.update(status="completed", runId=identifier(row.payload["result"]["runId"]) or state["runId"])
    else:
        state["status"] = "failed"
    return state


def _finalize(states: dict[str, State]) -> State:
    def of_kind(kind: str) -> list[State]:
        return [state for state in states.values() if state["kind"] == kind]

    run, steps = states.get("run") or _new_run(), of_kind("step")
    spans = {key.removeprefix("span:"): state for key, state in states.items() if state["kind"] == "span"}
    repeats = repeats_in({span_id: span["link"] for span_id, span in spans.items() if span["link"]})
    counted = [run, *steps, *(span for span_id, span in spans.items() if span_id not in repeats)]
    return run | {
        "usage": {name: sum(each["usage"][name] for each in counted) for name in run["usage"]},
        "unattributedUsage": run["usage"],
        "artifacts": list(dict.fromkeys(reference for each in (run, *steps) for reference in each["artifacts"])),
        "steps": {step["stepPath"]: step for step in steps},
        "parallelGroups": of_kind("group"),
        "cycles": of_kind("cycle"),
        "subRuns": [each for each in of_kind("subrun") if each["started"] and each["runId"]],
    }


run_state = Projection(
    "run",
    lambda: None,
    _reduce,
    (
        *(*STATUS_AFTER, "WorkflowVersionRegistered", *_STEP_TYPES, "ParallelGroup*", "ParallelBranch*"),
        *("OuterLoopCycleCompleted", MODEL_RESPONDED, SPAN, *SUB_RUN_TYPES),
    ),
    _key,
    _finalize,
)
