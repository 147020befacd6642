"""A chat's failures."""

import re
from contextlib import suppress

from turnlog.conversations.fields import find, text_at
from turnlog.conversations.spans.tool_runs import tool_name_of
from turnlog.projections.builtin.outcomes.reading import id_field, is_inherited, or_reference, small_field
from turnlog.projections.builtin.outcomes.tool_runs import TOOL_FAILURES, call_key
from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list
from turnlog.projections.large_values import LargeValueUsed, object_in
from turnlog.projections.traces.span_rows import end_us, view_of
from turnlog.schemas import Row
from turnlog.schemas.limits import OFFLOAD_ABOVE_BYTES
from turnlog.schemas.meanings.run_events import MODEL_FAILED
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.times import to_iso

KINDS = ("tool", "model", "step", "run", "span", "other")
"""What may fail. A span that runs a tool or calls a model is of that kind."""

MAX_MESSAGE_CHARS = 500
"""A failure has this much of its message. The row keeps all of it."""

_KIND_BY_TYPE = {
    **dict.fromkeys(TOOL_FAILURES, "tool"),
    MODEL_FAILED: "model",
    "StepFailed": "step",
    "harness.session.failed": "run",
    "RunFailed": "run",
}
_FAILURES_THAT_WRAP = ("harness.tool_call.failed", MODEL_FAILED, "harness.session.failed", "StepFailed", "RunFailed")
# In the rows of release 0.1.0, only the message shows that a failure has its cause in another.
_WRAPPED_BY_0_1 = re.compile(r"the (tool .{1,512}?|step .{1,512}?|\w+ session) failed: ")
# The projector cannot see an offloaded message, so no fold reads one that may have been. The margin allows for the
# spaces and escapes that a payload loses on its way through the artifact store.
_MAX_READ_FAILURE_CHARS = OFFLOAD_ABOVE_BYTES // 8
_RUN_FAILED_ERROR = "turnlog.replay.errors:RunFailedError"
_END_OF_A_TOOL_SPAN = re.compile(r"[0-9a-f]{16}\.ended")


def restates_a_failure(row: Row) -> bool:
    """Tell whether a row only passes on a failure that another row has, as a step does that of its tool."""
    if row.event_type == "tool.failed":
        return _END_OF_A_TOOL_SPAN.fullmatch(row.id) is not None
    if row.event_type not in _FAILURES_THAT_WRAP:
        return False
    payload = row.payload
    # An attempt's harness session fails together with its step.
    if row.event_type == "harness.session.failed" and "sessionId" in payload and "callKey" not in payload:
        return True
    error = object_in(payload, "error")
    if "causedBy" in error:
        return True
    return is_surely_whole(row) and _WRAPPED_BY_0_1.match(str(error.get("message"))) is not None


def is_surely_whole(row: Row) -> bool:
    """Tell whether the projector and a reader who resolves the row are sure to see the same payload."""
    return not row.offloaded and len(row.payload_json) <= _MAX_READ_FAILURE_CHARS


def _key(row: Row) -> str | None:
    if row.severity != "error" or is_inherited(row):
        return None
    if row.event_type == SPAN:
        # By this key, the view finds the failed children of a span.
        return f"span:{id_field(row, 'parentSpanId') or ''}/{row.id}"
    with suppress(LargeValueUsed):
        if restates_a_failure(row) or _restates_a_sub_run(row):
            return None
    return f"row:{row.sequence_number:019}"  # Keys order the failures that have one time.


def _restates_a_sub_run(row: Row) -> bool:
    """A failed sub-run counts in its parent's summary, but is listed in its own chat."""
    return row.event_type == "harness.tool_call.failed" and text_at(row.payload, "error.classes.0") == _RUN_FAILED_ERROR


def _failure(_: None, row: Row) -> State:
    is_span = row.event_type == SPAN
    kind = _kind_of(row)
    failure: State = {
        "listedAt": to_iso(end_us(row)) if is_span else row.created_at,
        "listedName": kind,
        "name": or_reference(_name_of, row),
        "eventType": row.event_type,
        "message": or_reference(_message_of, row),
    }
    if is_span:
        failure |= {"spanId": row.id, "parentSpanId": id_field(row, "parentSpanId"), "startUs": row.created_at_us}
    elif kind == "tool":
        failure["call"] = call_key(row)  # Often only the call's start has the tool's name.
    return failure


def _kind_of(row: Row) -> str:
    if row.event_type != SPAN:
        return _KIND_BY_TYPE.get(row.event_type, "other")
    role = small_field(row, "role")
    if role in ("tool", "model"):
        return str(role)
    # The importer gives no role to a model's span that has failed before any usage.
    return "model" if is_surely_whole(row) and view_of(row).calls_a_model else "span"


def _name_of(row: Row) -> str | None:
    kind = _kind_of(row)
    if kind == "tool":
        name = tool_name_of(view_of(row)) if row.event_type == SPAN else id_field(row, "toolName")
    elif row.event_type == SPAN:
        name = text_at(row.payload, "model.modelId", "name")
    else:
        name = text_at(row.payload, "model.modelId", "stepPath", "name")
    return name[:MAX_MESSAGE_CHARS] if name else None


def _message_of(row: Row) -> str:
    if row.event_type == SPAN:
        error = view_of(row).error()
        said = error["message"] or error["type"]
    else:
        said = find(row.payload, "error.message") or _first_cause(row)
    if said is None or isinstance(said, str):
        return (said or "")[:MAX_MESSAGE_CHARS]
    if row.offloaded:  # Its parts may be placeholders.
        raise LargeValueUsed
    return to_json(said)[:MAX_MESSAGE_CHARS]


def _first_cause(row: Row) -> object:
    """Return what a payload says of its failure, if it has no message where a run puts one."""
    return find(row.payload, "error.causeCode", "error.type", "error", "message", "reason")


chat_errors = Projection(name="chat-errors", initial=lambda: None, reduce=_failure, key=_key, finalize=as_list)
"""Lists the rows of the severity `error`, each with its time, kind, `name` and the start of its `message`.

It leaves out what a fork has inherited, and a run's rows that only pass a failure on. The view `turnlog_errors` also
leaves out the spans that do.
"""
