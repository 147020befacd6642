"""A workflow run's state. Its entities are the run, each step, parallel group, cycle, sub-run and span.

An entity's key starts with its kind, as in `step:<path>`, and its state has the same word in `kind`.
"""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import msgspec

from turnlog.projections.cost.repeats import SpanLink, calls_in, link_of
from turnlog.projections.cost.usage import USAGE_FIELDS, model_call
from turnlog.projections.definition import Projection, fold
from turnlog.projections.fields import State, id_in, identifier, mapping, text
from turnlog.projections.indexed_list import IndexedList, indexed, without_indexes
from turnlog.projections.large_values import object_in
from turnlog.schemas import Row
from turnlog.schemas.meanings.ownership import RUN_RESUMED, RUN_SUSPENDED
from turnlog.schemas.meanings.run_events import MODEL_RESPONDED, STATUS_AFTER
from turnlog.schemas.meanings.spans import SPAN, is_made_from_a_span
from turnlog.schemas.records.event import is_id

UNKNOWN = "unknown"
"""The status of a run or a step that no row has given one."""
STATUS_TYPES = (*STATUS_AFTER, RUN_SUSPENDED, RUN_RESUMED)
"""The event types that can change a run's status."""
SUB_RUN_TYPES = ("harness.tool_call.started", "harness.tool_call.succeeded", "harness.tool_call.failed")
"""The event types that can tell of a sub-run, which a tool call starts."""
STARTS_A_RUN = ("start_workflow", "run_workflow")
"""The names of the tools that start a sub-run."""
_STEP_TYPES = ("StepScheduled", "StepAttemptStarted", "StepCompleted", "StepFailed")
_USAGE_COUNTERS = (*USAGE_FIELDS, "calls")

_step_path = id_in("stepPath")
_group_id = id_in("groupId", "groupPath", "stepPath")
_branch_id = id_in("branchId", "branchPath", "branchKey", "stepPath")
_call_id = id_in("callId")


def _key(row: Row) -> str | None:
    if row.event_type in SUB_RUN_TYPES:
        return f"subrun:{_call_id(row)}" if _may_be_sub_run(row) else None
    if row.event_type == SPAN:
        return f"span:{row.id}"
    if row.event_type == MODEL_RESPONDED:
        if is_made_from_a_span(row):
            return None
        path = _step_path(row)
        return f"step:{path}" if path else "run"
    if row.event_type.startswith("Parallel"):
        return f"group:{_group_id(row) or ''}"
    if row.event_type == "OuterLoopCycleCompleted":
        loop_id = identifier(row.payload.get("outerLoopId"))
        cycle_number = identifier(row.payload.get("cycleNumber"))
        return f"cycle:{loop_id}:{cycle_number}"
    if row.event_type in _STEP_TYPES:
        path = _step_path(row)
        return f"step:{path}" if path else None
    return "run"


def _may_be_sub_run(row: Row) -> bool:
    """A failure does not say what failed, so each is kept, and those that started no run are left out in the end."""
    payload = row.payload
    if row.event_type == "harness.tool_call.started":
        return "subRunId" in object_in(payload, "args") or payload.get("toolName") in STARTS_A_RUN
    return row.event_type == "harness.tool_call.failed" or "runId" in object_in(payload, "result")


def _no_usage() -> State:
    return dict.fromkeys(_USAGE_COUNTERS, 0)


def _new_run() -> State:
    return {
        "kind": "run",
        "status": UNKNOWN,
        "workflowVersionId": None,
        "manifestHash": None,
        "parentRunId": None,
        "forkedFrom": None,
        "output": None,
        "error": None,
        "startedAt": None,
        "endedAt": None,
        "usage": _no_usage(),
        "artifacts": [],
    }


def _new_entity(kind: str, row: Row) -> State:
    match kind:
        case "step":
            return {
                "kind": kind,
                "stepPath": _step_path(row),
                "status": UNKNOWN,
                "attempts": [],
                "output": None,
                "error": None,
                "usage": _no_usage(),
                "artifacts": [],
            }
        case "span":
            return {"kind": kind, "link": None}
        case "group":
            return {"kind": kind, "groupId": _group_id(row), "status": "running", "branches": {}}
        case "subrun":
            return {"kind": kind, "callId": _call_id(row), "runId": None, "status": None, "started": False}
        case "cycle":
            return row.payload | {"kind": kind}
        case _:
            return _new_run()


def _reduce(state: State | None, row: Row) -> State:
    kind, _, _ = str(_key(row)).partition(":")
    if state is None:
        state = _new_entity(kind, row)
    if row.event_type == MODEL_RESPONDED:
        _add_usage(state, row)
    elif kind == "run":
        _note_artifacts(state, row.payload)
        _apply_to_run(state, row)
    elif kind == "step":
        _note_artifacts(state, row.payload)
        _apply_to_step(state, row)
    elif kind == "span":
        state["link"] = msgspec.to_builtins(link_of(row))
    elif kind == "group":
        _apply_to_group(state, row)
    elif kind == "subrun":
        _apply_to_sub_run(state, row)
    # A cycle stays as its first row made it.
    return state


def _add_usage(state: State, row: Row) -> None:
    if call := model_call(row):
        usage = state["usage"]
        for name, count in zip(USAGE_FIELDS, call.tokens, strict=True):
            usage[name] += count
        usage["calls"] += call.calls


def _note_artifacts(state: State, payload: dict[str, Any]) -> None:
    listed = payload.get("artifactRefs")
    references = [payload.get("outputRef")]
    if isinstance(listed, list):
        references += listed
    for reference in filter(text, references):
        indexed(state, "artifacts").add(reference, reference)


def _apply_to_run(state: State, row: Row) -> None:
    if row.event_type in (RUN_SUSPENDED, RUN_RESUMED):
        if state["status"] in ("running", "waiting"):
            state["status"] = "waiting" if row.event_type == RUN_SUSPENDED else "running"
        return
    payload = row.payload
    for name in ("workflowVersionId", "manifestHash", "parentRunId", "forkedFrom"):
        state[name] = payload.get(name) or state[name]
    if status := STATUS_AFTER.get(row.event_type):
        state["startedAt"] = state["startedAt"] or row.created_at
        state.update(status=status, output=payload.get("output"), error=payload.get("error"))
        state["endedAt"] = None if status == "running" else row.created_at


def _apply_to_step(state: State, row: Row) -> None:
    if row.event_type == "StepScheduled":
        if state["status"] == UNKNOWN:
            state["status"] = "scheduled"
        return
    attempts = indexed(state, "attempts", itemgetter("attempt"))
    attempt = _find_or_add_attempt(attempts, row)
    if row.event_type == "StepAttemptStarted":
        attempt["startedAt"] = attempt["startedAt"] or row.created_at
    elif attempt["status"] == "running":
        status = "completed" if row.event_type == "StepCompleted" else "failed"
        attempt.update(status=status, error=row.payload.get("error"), endedAt=row.created_at)
        state["output"] = row.payload.get("output")
    latest = attempts[-1]
    state.update(status=latest["status"], error=latest["error"])


def _find_or_add_attempt(attempts: IndexedList, row: Row) -> State:
    """Without an attempt's number, a start begins the next attempt and an end belongs to the latest."""
    number = row.payload.get("attempt")
    if type(number) is not int:
        if not attempts:
            number = 1
        else:
            latest = attempts[-1]
            number = latest["attempt"]
            if row.event_type == "StepAttemptStarted":
                number += 1
    attempts.add(number, {"attempt": number, "status": "running", "error": None, "startedAt": None, "endedAt": None})
    attempt: State = attempts.by_key[number]
    return attempt


def _ending_of(event_type: str) -> str | None:
    lowered = event_type.lower()
    if lowered.endswith("completed"):
        return "completed"
    if lowered.endswith("failed"):
        return "failed"
    return None


def _apply_to_group(state: State, row: Row) -> None:
    """The first ending of the group counts, and so does the first of each branch."""
    ending = _ending_of(row.event_type)
    if row.event_type.startswith("ParallelGroup"):
        if ending and state["status"] == "running":
            state["status"] = ending
    elif branch := _branch_id(row):
        branches = state["branches"]
        if branches.get(branch, "scheduled") == "scheduled":
            branches[branch] = ending or "scheduled"


def _apply_to_sub_run(state: State, row: Row) -> None:
    if row.event_type == "harness.tool_call.started":
        args = mapping(row.payload.get("args"))
        state["started"] = True
        state["status"] = "running"
        state["inherited"] = "inheritedFrom" in row.payload
        state["runId"] = identifier(args.get("subRunId")) or state["runId"]
        state["workflowId"] = args.get("workflowId")
    elif row.event_type == "harness.tool_call.succeeded":
        state["status"] = "completed"
        state["runId"] = identifier(row.payload["result"]["runId"]) or state["runId"]
    else:
        state["status"] = "failed"


def _usage_of_spans(states: dict[str, State]) -> State:
    """Sum the calls that the spans report, without those that only repeat others."""
    spans = {key.removeprefix("span:"): state["link"] for key, state in states.items() if state["kind"] == "span"}
    total = {"usage": _no_usage()}
    for call in calls_in(msgspec.convert(spans, dict[str, SpanLink])):
        _add_usage(total, Row.of(MODEL_RESPONDED, call.call))
    return total


def _finalize(states: dict[str, State]) -> State:
    def of_kind(kind: str) -> list[State]:
        return [state for state in states.values() if state["kind"] == kind]

    run = states.get("run") or _new_run()
    steps = of_kind("step")
    counted = [run, *steps, _usage_of_spans(states)]
    references = [reference for each in (run, *steps) for reference in each["artifacts"]]
    return run | {
        "usage": {name: sum(each["usage"][name] for each in counted) for name in run["usage"]},
        "unattributedUsage": run["usage"],
        "artifacts": list(dict.fromkeys(references)),
        "steps": {step["stepPath"]: without_indexes(step) for step in steps},
        "parallelGroups": of_kind("group"),
        "cycles": of_kind("cycle"),
        "subRuns": [each for each in of_kind("subrun") if each["started"] and each["runId"]],
    }


run_state = Projection(
    name="run",
    initial=lambda: None,
    reduce=_reduce,
    types=(
        *STATUS_TYPES,
        "WorkflowVersionRegistered",
        *_STEP_TYPES,
        "ParallelGroup*",
        "ParallelBranch*",
        "OuterLoopCycleCompleted",
        MODEL_RESPONDED,
        SPAN,
        *SUB_RUN_TYPES,
    ),
    key=_key,
    finalize=_finalize,
    version=2,
)
"""Gives a run's status, its steps with their attempts, and its parallel groups, cycles, artifacts and sub-runs.

The status is `running`, `waiting` (while the run is suspended), `completed`, `failed` or `unknown`.
`usage` sums the tokens of the run's model calls, and `unattributedUsage` those of the calls that name neither a step
nor a span. The projection's name is "run".
"""


def own_sub_runs(rows: Iterable[Row]) -> list[str]:
    """Return the ids of the runs that a run's rows of `SUB_RUN_TYPES` start, without those that a fork inherited."""
    sub_runs = fold(run_state, rows).state["subRuns"]
    return [each["runId"] for each in sub_runs if is_id(each["runId"]) and not each["inherited"]]
