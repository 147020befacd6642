"""Things that start and end: interrupts, tool calls, jobs, subagents and exports.

In each, the first start and the first end count, in whichever order they come.
"""

from collections.abc import Callable, Mapping
from typing import Any

from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list, duration_ms, id_in, identifier, note_origin, text
from turnlog.projections.traces.conversation import Conversation
from turnlog.projections.traces.projection import with_traces
from turnlog.projections.traces.tool_calls import tool_traffic
from turnlog.schemas import Row
from turnlog.schemas.approvals import (
    INTERRUPT_REQUESTED,
    INTERRUPT_RESOLVED,
    INTERRUPT_TYPES,
    ends_approval,
    is_approval,
)
from turnlog.schemas.meanings.vocabulary import domain_and_kind

PENDING = "pending"
"""The status of a thing that has not ended."""
_MAX_TREE_DEPTH = 40
_VERSION = 2


def _initial(id_field: str, own_fields: tuple[str, ...]) -> Callable[[], State]:
    common_fields = ("turnId", "sequenceNumber", "startedAt", "endedAt")
    blank = {id_field: None, "status": PENDING, **dict.fromkeys(own_fields), **dict.fromkeys(common_fields)}
    return blank.copy


def _start(state: State, row: Row, **fields: Any) -> None:
    if state["startedAt"] is None:
        state.update(fields, startedAt=row.created_at)


def _end(state: State, row: Row, status: str, **fields: Any) -> None:
    if state["status"] == PENDING:
        state.update(fields, status=status, endedAt=row.created_at)


def _outcome(row: Row) -> State:
    return {"result": row.payload.get("result"), "error": row.payload.get("error"), "durationMs": duration_ms(row)}


def _last_word(row: Row) -> str:
    _, _, word = row.event_type.rpartition(".")
    return word


def _lifecycle(
    *,
    name: str,
    key: Callable[[Row], str | None],
    id_field: str,
    fields: tuple[str, ...],
    types: tuple[str, ...],
    apply: Callable[[State, Row], None],
    finalize: Callable[[dict[str, State]], Any] = as_list,
    version: int = _VERSION,
) -> Projection:
    """Make a projection whose state has its key in `id_field`, and `fields` for `apply` to fill."""

    def reduce(state: State, row: Row) -> State:
        state[id_field] = state[id_field] or key(row)
        note_origin(state, row)
        apply(state, row)
        return state

    return Projection(
        name=name,
        initial=_initial(id_field, fields),
        reduce=reduce,
        types=types,
        key=key,
        finalize=finalize,
        version=version,
    )


def _apply_to_interrupt(state: State, row: Row) -> None:
    request = state["request"]
    if row.event_type == INTERRUPT_REQUESTED:
        if is_approval(row.payload) and not is_approval(request or {}):
            # Nobody can approve what has not been asked yet.
            state.update(status=PENDING, decision=None, resolution=None, resolvedBy=None, startedAt=None, endedAt=None)
        _start(state, row, request=row.payload, toolCallId=row.tool_call_id)
    elif request is None or not is_approval(request) or ends_approval(row, request.get("timeoutAt")):
        decision = text(row.payload.get("decision")) if row.event_type == INTERRUPT_RESOLVED else "timeout"
        _end(state, row, _last_word(row), decision=decision, resolution=row.payload, resolvedBy=row.actor_id)


interrupts = _lifecycle(
    name="interrupts",
    key=id_in("interruptId"),
    id_field="interruptId",
    fields=("decision", "request", "resolution", "resolvedBy", "toolCallId"),
    types=INTERRUPT_TYPES,
    apply=_apply_to_interrupt,
)
"""Lists a chat's requests for a decision, by `interruptId`. Each is `pending`, `resolved` or `timeout`.

A run's approval is ended only by an answer that follows its request, has a known decision, and comes in time.
"""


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
        case "failed":
            _end(state, row, "failed", **_outcome(row))
        case _:
            _end(state, row, "completed", **_outcome(row))


_own_tool_calls = _lifecycle(
    name="tool-calls",
    key=id_in("toolCallId", "callId", column="tool_call_id"),
    id_field="toolCallId",
    fields=("toolName", "args", "result", "error", "durationMs", "retries", "subagentId"),
    types=(
        "tool.started",
        "tool.completed",
        "tool.failed",
        "tool.retried",
        "harness.tool_call.started",
        "harness.tool_call.succeeded",
        "harness.tool_call.failed",
    ),
    apply=_apply_to_tool_call,
)
tool_calls = with_traces(_own_tool_calls, Conversation.tool_calls, keep=tool_traffic)
"""Lists a chat's tool calls, by the row's `tool_call_id` or else the payload's `toolCallId` or `callId`.

Each is `pending`, `completed` or `failed`. A retry makes a failed call pending again. In a trace, a call that a
model asks for, the span that runs it and its result are one call.
"""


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
    """Return a projection called `name` that is like `jobs`, but also follows your own event types.

    `resolvers` maps each of your event types to a function. That reads a row of the type, and returns "started",
    "completed", "failed", "timeout", or None for no change. `key` returns the id of a row's job; where it gives none,
    the id is the row's `job_id` or the payload's `jobId`. Change `version` with those functions, as for any
    `Projection`. It raises `ProjectionError` if the name is not valid.
    """
    by_type = dict(resolvers or {})
    usual_key = id_in("jobId", column="job_id")

    def word_of(row: Row) -> str | None:
        resolve = by_type.get(row.event_type, _last_word)
        word = resolve(row)
        return word if word in _JOB_WORDS else None

    def job_id(row: Row) -> str | None:
        if word_of(row) is None:
            return None
        own_id = identifier(key(row)) if key else None
        return own_id or usual_key(row)

    def apply(state: State, row: Row) -> None:
        if plugin := domain_and_kind(row.event_type):
            domain, _ = plugin
            state["domain"] = state["domain"] or domain
        _apply_start_or_end(state, row, str(word_of(row)))

    core_types = [f"job.{word}" for word in _JOB_WORDS]
    plugin_types = [f"domain.*.job.{word}" for word in _JOB_WORDS]
    return _lifecycle(
        name=name,
        key=job_id,
        id_field="jobId",
        fields=("domain", "request", "result", "error", "durationMs"),
        types=(*core_types, *plugin_types, *by_type),
        apply=apply,
        version=version,
    )


jobs = create_job_projection("jobs", version=_VERSION)
"""Lists a chat's jobs, by the row's `job_id` or else the payload's `jobId`.

It reads `job.started`, `.completed`, `.failed` and `.timeout`, also under `domain.<plugin>.`. Each job is `pending`,
`completed`, `failed` or `timeout`.
"""


def _apply_to_export(state: State, row: Row) -> None:
    _apply_start_or_end(state, row, _last_word(row))
    if row.event_type != "export.queued":
        state["outcome"] = state["outcome"] or row.payload


exports = _lifecycle(
    name="exports",
    key=id_in("exportId"),
    id_field="exportId",
    fields=("request", "outcome", "result", "error", "durationMs"),
    types=("export.queued", "export.completed", "export.failed"),
    apply=_apply_to_export,
)
"""Lists a chat's exports, by `exportId`. Each is `pending`, `completed` or `failed`."""


def _apply_to_subagent(state: State, row: Row) -> None:
    state["parentSubagentId"] = state["parentSubagentId"] or identifier(row.payload.get("parentSubagentId"))
    _apply_start_or_end(state, row, _last_word(row))


def _as_tree(states: dict[str, State]) -> list[State]:
    """A subagent is a root if its parent is unknown, or would close a cycle, or lies too deep to print."""
    nodes: dict[str, State] = {state["subagentId"]: state | {"children": []} for state in states.values()}
    children: dict[str | None, list[str]] = {}
    for subagent_id, node in nodes.items():
        children.setdefault(node["parentSubagentId"], []).append(subagent_id)
    unplaced = dict(nodes)
    roots = []
    orphans = [subagent_id for subagent_id, node in nodes.items() if node["parentSubagentId"] not in nodes]
    # What the orphans' trees leave unplaced is in a cycle, or too deep.
    for root_id in (*orphans, *nodes):
        if root_id in unplaced:
            root = unplaced.pop(root_id)
            _attach_descendants(root, children, unplaced)
            roots.append(root)
    return sorted(roots, key=lambda node: node["sequenceNumber"])


def _attach_descendants(root: State, children: dict[str | None, list[str]], unplaced: dict[str, State]) -> None:
    """Move the root's descendants out of `unplaced` and into its tree, a level at a time."""
    level = [root]
    for _ in range(_MAX_TREE_DEPTH):
        for node in level:
            below = children.get(node["subagentId"], ())
            node["children"] = [unplaced.pop(child) for child in below if child in unplaced]
        level = [child for node in level for child in node["children"]]
        if not level:
            break


subagents = _lifecycle(
    name="subagents",
    key=id_in("subagentId", column="subagent_id"),
    id_field="subagentId",
    fields=("parentSubagentId", "request", "result", "error", "durationMs"),
    types=("subagent.spawned", "subagent.completed", "subagent.failed"),
    apply=_apply_to_subagent,
    finalize=_as_tree,
)
"""Gives a chat's subagents as a list of trees, by the row's `subagent_id` or else the payload's `subagentId`.

Each is `pending`, `completed` or `failed`, and has its `children`. A subagent is listed as a root if its parent is
unknown, if it would close a cycle, or if it lies below 40 levels.
"""
