"""The events of one span. They depend on no other span, since spans arrive in any order and at any server."""

from collections.abc import Iterator
from typing import Any

import msgspec

from turnlog.producers.importers.otlp.conventions import model_of, role_of, session_of, tool_call_of, usage_of
from turnlog.producers.importers.otlp.conversation import messages_of
from turnlog.producers.importers.otlp.spans import Json, Span, spans_of
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.ids import derive_id
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.records.event import EventKey, is_id, new_event
from turnlog.schemas.run_events import MODEL_RESPONDED
from turnlog.schemas.spans import SPAN
from turnlog.schemas.times import now_us

_LONGEST_MS = 1e11
_FIELDS = msgspec.structs.fields(Span)


def events_by_span(
    request: Json, tenant_id: str, chat_id: str | None = None
) -> Iterator[list[Event] | InvalidEventError]:
    """A bad span costs only itself. The chat is the trace, unless one is given."""
    messages_seen = set[EventKey]()
    for span in spans_of(request):
        if isinstance(span, InvalidEventError):
            yield span
            continue
        try:
            events = [each for each in _events_of(span, tenant_id, chat_id) if each.key not in messages_seen]
            messages_seen.update(each.key for each in events if each.event_type == "message.added")
            yield events
        except InvalidEventError as error:
            yield InvalidEventError(f"span {span.name!r:.60}: {error}", error.code)


def _events_of(span: Span, tenant_id: str, chat_id: str | None) -> list[Event]:
    """The span as it is, then what it means."""
    start_us = span.start_time_unix_nano // 1000 or now_us()
    end_us = max(start_us, span.end_time_unix_nano // 1000)
    duration_ms = min((end_us - start_us) / 1000, _LONGEST_MS)
    session_id = session_of(span)
    role, usage, failed = role_of(span), usage_of(span), span.status["code"] == "error"

    def event(id: str, type: str, at_us: int, payload: Json, **optional: Any) -> Event:
        optional["session_id"] = session_id if is_id(session_id) else None
        return new_event(tenant_id, chat_id or span.trace_id, id, type, at_us, capture(payload), optional)

    def meanings() -> Iterator[Event]:
        if role == "tool":
            call_id, name, arguments, result = tool_call_of(span)
            ids = {"tool_call_id": call_id if is_id(call_id) else span.span_id}
            yield event(
                f"{span.span_id}.started", "tool.started", start_us, {"toolName": name, "args": arguments}, **ids
            )
            ending = {"error": _error_of(span)} if failed else {"result": result}
            yield event(
                f"{span.span_id}.ended",
                "tool.failed" if failed else "tool.completed",
                end_us,
                {"toolName": name, **ending},
                duration_ms=duration_ms,
                **ids,
            )
            return
        for message, is_output in messages_of(span):
            actor_type = "user" if message["role"] == "user" else "system"
            at_us = end_us if is_output else start_us
            yield event(derive_id(capture(message)), "message.added", at_us, message, actor_type=actor_type)
        if role == "model":
            call = {
                "callId": span.span_id,
                "spanId": span.span_id,
                "stepPath": span.name[:200],
                "model": model_of(span),
            }
            response = {"response": {"usage": usage}}
            yield event(f"{span.span_id}.model", MODEL_RESPONDED, end_us, call | response, duration_ms=duration_ms)

    kept = {
        "role": role,
        "usage": usage if role == "model" else None,
        **{field.encode_name: getattr(span, field.name) for field in _FIELDS},
    }
    severity = "error" if failed else None
    return [event(span.span_id, SPAN, start_us, kept, duration_ms=duration_ms, severity=severity), *meanings()]


def _error_of(span: Span) -> Json:
    raised: Json = next((event["attributes"] for event in span.events if event["name"] == "exception"), {})
    return {
        "message": span.status["message"] or raised.get("exception.message"),
        "type": span.attributes.get("error.type") or raised.get("exception.type"),
    }
