"""How each tool call ended, and how long it took."""

import json
import zlib

from turnlog.conversations.spans.tool_runs import restates_other_calls
from turnlog.projections.builtin.outcomes.reading import id_field, is_inherited, small_field
from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list
from turnlog.schemas import Row
from turnlog.schemas.limits import KIB
from turnlog.schemas.meanings.spans import SPAN, is_made_from_a_span

_STARTS = ("tool.started", "tool.retried", "harness.tool_call.started")
_SUCCESSES = ("tool.completed", "harness.tool_call.succeeded")
TOOL_FAILURES = ("tool.failed", "harness.tool_call.failed")
"""The types of the events with which a tool call fails."""

_MAX_ATTEMPTS = 100
_MAX_COMPARED_CHARS = 16 * KIB
_MAX_DURATION_MS = 1e12
_US_PER_MS = 1000


def call_key(row: Row) -> str | None:
    """Return the key of the tool call that a row concerns, or None if the row records none of its own."""
    if row.event_type == SPAN:
        return f"span:{row.id}" if small_field(row, "role") == "tool" else None
    if is_made_from_a_span(row):
        span_id, _, _ = row.id.partition(".")
        return f"span:{span_id}"
    if is_inherited(row):
        return None
    call_id = _call_id(row)
    if call_id and row.event_type.startswith("harness."):
        # A provider may use a call's id again. Release 0.1.0 wrote no id of the operation.
        return f"run:{id_field(row, 'operationId') or id_field(row, 'callKey')}:{call_id}"
    return call_id and f"call:{call_id}"


def _call_id(row: Row) -> str | None:
    return row.tool_call_id or id_field(row, "toolCallId") or id_field(row, "callId")


def _no_rows() -> State:
    return {"tool": None, "callId": None, "open": 0, "attempts": []}


def _reduce(state: State, row: Row) -> State:
    if row.event_type == SPAN:
        state["parentSpanId"] = id_field(row, "parentSpanId")
        return state
    is_span = is_made_from_a_span(row)
    call_id = _call_id(row)
    # The importer gives a span that names no call its own id.
    if not (is_span and row.id.startswith(f"{call_id}.")):
        state["callId"] = call_id
    state["tool"] = id_field(row, "toolName") or state["tool"]
    if row.event_type in _STARTS:
        _start(state, row)
    elif not (is_span and restates_other_calls(state["tool"] or "")):
        _end(state, row)
    # By this name, the view finds the other records of a span's call.
    state["listedName"] = state["callId"] if is_span else state["tool"]
    return state


def _start(state: State, row: Row) -> None:
    state["open"] += 1
    state["lastStartUs"] = row.created_at_us
    if "startUs" not in state:
        state["startUs"] = row.created_at_us
        state["args"] = _checksum_of_arguments(row)
    for attempt in state["attempts"]:  # An end may come before its start, which alone has the name.
        attempt["tool"] = attempt["tool"] or state["tool"]


def _end(state: State, row: Row) -> None:
    attempts = state["attempts"]
    is_repeat = bool(attempts) and not state["open"]
    if is_repeat or len(attempts) == _MAX_ATTEMPTS:
        return
    has_failed = row.event_type in TOOL_FAILURES and small_field(row, "cancelled") is not True
    attempts.append({"tool": state["tool"], "failed": has_failed, "ms": _duration_ms(state, row)})
    state["open"] = max(0, state["open"] - 1)
    state["listedAt"] = row.created_at


def _duration_ms(state: State, end: Row) -> float | None:
    for given in (end.duration_ms, small_field(end, "durationMs"), small_field(end, "duration_ms")):
        if given is not None and type(given) in (int, float) and 0 <= given < _MAX_DURATION_MS:
            return round(float(given), 3)
    # Rows that are closer together were most likely imported without their times.
    elapsed_ms: float = (end.created_at_us - state.get("lastStartUs", end.created_at_us)) / _US_PER_MS
    return elapsed_ms if elapsed_ms >= 1 else None


def _checksum_of_arguments(start: Row) -> int | None:
    if start.offloaded or len(start.payload_json) > _MAX_COMPARED_CHARS:
        return None
    args = start.payload.get("args")
    if args is None:
        return None
    # LangChain records a tool's only argument without its name, and as text.
    if isinstance(args, dict) and len(args) == 1:
        [args] = args.values()
    spelling = args if isinstance(args, str) else json.dumps(args, sort_keys=True)
    return zlib.crc32(spelling.encode(errors="replace"))


tool_runs = Projection(
    name="tool-runs",
    initial=_no_rows,
    reduce=_reduce,
    types=(*_STARTS, *_SUCCESSES, *TOOL_FAILURES, SPAN),
    key=call_key,
    finalize=as_list,
)
"""Lists each record of a tool call with its first 100 `attempts`: the `tool`, whether it `failed`, and its `ms`.

It leaves out what a fork has inherited. The view `turnlog_tool_calls` joins the records that are of one call.
"""
