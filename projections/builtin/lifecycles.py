"""Things that start and end: interrupts, tool calls, jobs, subagents and exports.

In each, the first start and the first end count, in whichever order they come.
"""

from collections.abc import Callable, Mapping
from typing import Any

from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list, duration_ms, id_in, identifier, note_origin, text
from turnlog.schemas import Row
from turnlog.schemas.vocabulary import domain_and_kind

PENDING = "pending"
_MAX_TREE_DEPTH = 40


def _initial(id_field: str, *fields: str) -> Callable[[], State]:
    common = ("turnId", "sequenceNumber", "startedAt", "endedAt")
    return lambda: {id_field: None, "status": PENDING, **dict.fromkeys((*fields, *common))}


def _start(state: State, row: Row, **fields: Any) -> None:
    if state["startedAt"] is None:
        state.update(fields, startedAt=row.created_at)


def _end(state: State, row: Row, status: str, **fields: Any) -> None:
    if state["status"] == PENDING:
        state.update(fields, status=status, endedAt=row.created_at)


def _outcome(row: Row) -> State:
    return {"result": row.payload.get("result"), "error": row.payload.get("error"), "durationMs": duration_ms(row)}


def _last_word(row: Row) -> str:
    return row.event_type.rpartition(".")[2]


def _lifecycle(
    name: str,
    key: Callable[[Row], str | None],
    fields: tuple[str, ...],
    types: tuple[str, ...],
    apply: Callable[[State, Row], None],
    finalize: Callable[[dict[str, State]], Any] = as_list,
    version: int = 1,
) -> Projection:
    """The first of the fields holds the key."""

    def reduce(state: State, row: Row) -> State:
        state[fields[0]] = state[fields[0]] or key(row)
        note_origin(state, row)
        apply(state, row)
        return state

    return Projection(name, _initial(*fields), reduce, types, key, finalize, version)


def _apply_to_interrupt(state: State, row: Row) -> None:
    if row.event_type == "interrupt.requested":
        _start(state, row, request=row.payload, toolCallId=row.tool_call_id)
    else:
        decision = text(row.payload.get("decision")) if row.event_type == "interrupt.resolved" else "timeout"
        _end(state, row, _last_word(row), decision=decision, resolution=row.payload, resolvedBy=row.actor_id)


interrupts = _lifecycle(
    "interrupts",
    id_in("interruptId"),
    ("interruptId", "decision", "request", "resolution", "resolvedBy", "toolCallId"),
    ("interrupt.requested", "interrupt.resolved", "interrupt.timeout"),
    _apply_to_interrupt,
)


def _retry(state: State) -> None:
    state["retries"] += 1
    if state["status"] == "failed":
        state.update(status=PENDING, error=None, durationMs=None, endedAt=None)


def _apply_to_tool_call(state: State, row: Row) -> None:
    state["toolName"] = state["toolName"] or text(row.payload.get("toolName"))
    state["subagentId"] = state["subagentId"] or row.subagent_id
    state["retries"] = state["retries"] or 0
    match _last_word(row):
        case "started":
            # A retried run starts its failed calls again, under the same ids.
            if "callKey" in row.payload and state["status"] == "failed":
                _retry(state)
            _start(state, row, args=row.payload.get("args"))
        case "retried":
            _retry(state)
        case ending:
            _end(state, row, "failed" if ending == "failed" else "completed", **_outcome(row))


tool_calls = _lifecycle(
    "tool-calls",
    id_in("toolCallId", "callId", column="tool_call_id"),
    ("toolCallId", "toolName", "args", "result", "error", "durationMs", "retries", "subagentId"),
    (
        "tool.started",
        "tool.completed",
        "tool.failed",
        "tool.retried",
        *(f"harness.tool_call.{word}" for word in ("started", "succeeded", "failed")),
    ),
    _apply_to_tool_call,
)


def _apply_start_or_end(state: State, row: Row, word: str) -> None:
    if word in ("started", "spawned", "queued"):
        _start(state, row, request=row.payload)
    else:
        _end(state, row, word, **_outcome(row))


_JOB_WORDS = ("started", "completed", "failed", "timeout")


def create_job_projection(
    name: str,
    resolvers: Mapping[str, Callable[[Row], str | None]] | None = None,
    *,
    key: Callable[[Row], str | None] | None = None,
    version: int = 1,
) -> Projection:
    """Jobs that also follow a host's own event types.

    A resolver reads a row of its type, and returns "started", "completed", "failed", "timeout", or None
    for no change. `key` finds the job's id, if that is not the row's `job_id` or the payload's `jobId`.
    """
    by_type, usual_key = dict(resolvers or {}), id_in("jobId", column="job_id")

    def word_of(row: Row) -> str | None:
        word = by_type.get(row.event_type, _last_word)(row)
        return word if word in _JOB_WORDS else None

    def job_id(row: Row) -> str | None:
        return word_of(row) and ((key and identifier(key(row))) or usual_key(row))

    def apply(state: State, row: Row) -> None:
        if plugin := domain_and_kind(row.event_type):
            state["domain"] = state["domain"] or plugin[0]
        _apply_start_or_end(state, row, str(word_of(row)))

    types = (*(f"{prefix}job.{word}" for prefix in ("", "domain.*.") for word in _JOB_WORDS), *by_type)
    fields = ("jobId", "domain", "request", "result", "error", "durationMs")
    return _lifecycle(name, job_id, fields, types, apply, version=version)


jobs = create_job_projection("jobs")


def _apply_to_export(state: State, row: Row) -> None:
    _apply_start_or_end(state, row, _last_word(row))
    if row.event_type != "export.queued":
        state["outcome"] = state["outcome"] or row.payload


exports = _lifecycle(
    "exports",
    id_in("exportId"),
    ("exportId", "request", "outcome", "result", "error", "durationMs"),
    ("export.queued", "export.completed", "export.failed"),
    _apply_to_export,
)


def _apply_to_subagent(state: State, row: Row) -> None:
    state["parentSubagentId"] = state["parentSubagentId"] or identifier(row.payload.get("parentSubagentId"))
    _apply_start_or_end(state, row, _last_word(row))


def _as_tree(states: dict[str, State]) -> list[State]:
    """A subagent is a root if its parent is unknown, or would close a cycle, or lies too deep to print."""
    nodes: dict[str, State] = {state["subagentId"]: state | {"children": []} for state in states.values()}
    children: dict[str | None, list[str]] = {}
    for subagent_id, node in nodes.items():
        children.setdefault(node["parentSubagentId"], []).append(subagent_id)
    unplaced, roots = dict(nodes), []
    orphans = [subagent_id for subagent_id, node in nodes.items() if node["parentSubagentId"] not in nodes]
    for root_id in (*orphans, *nodes):
        if root_id in unplaced:
            roots.append(unplaced.pop(root_id))
            level = [roots[-1]]
            for _ in range(_MAX_TREE_DEPTH):
                for node in level:
                    below = children.get(node["subagentId"], ())
                    node["children"] = [unplaced.pop(child) for child in below if child in unplaced]
                if not (level := [child for node in level for child in node["children"]]):
                    break
    return sorted(roots, key=lambda node: node["sequenceNumber"])


subagents = _lifecycle(
    "subagents",
    id_in("subagentId", column="subagent_id"),
    ("subagentId", "parentSubagentId", "request", "result", "error", "durationMs"),
    ("subagent.spawned", "subagent.completed", "subagent.failed"),
    _apply_to_subagent,
    _as_tree,
)
