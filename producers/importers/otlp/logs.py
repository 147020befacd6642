"""Turning a log record of a model call into the event that keeps it whole."""

from collections import Counter

from turnlog.conversations.spans import session_in
from turnlog.producers.importers.otlp.values import (
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    Json,
    attributes_at,
    count_at,
    id_at,
    object_at,
    plain_value,
    text_at,
    time_ns_at,
)
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.ids import derive_id
from turnlog.schemas.meanings.spans import LOG_RECORD
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.records.event import is_id, new_event
from turnlog.schemas.times import now_us

_GEN_AI = "gen_ai."
_NS_PER_US = 1000


class ApplicationLogError(InvalidEventError):
    """A log record is not about a model call, so it is not stored."""

    def __init__(self) -> None:
        """Give the one reason that holds for every such record."""
        super().__init__(
            f"application logs are left out: turnlog stores only log records whose event name starts with {_GEN_AI!r}"
        )


def event_of_log_record(
    record: Json, resource: Json, scope: Json, tenant_id: str, chat_id: str | None, seen: Counter[str]
) -> Event:
    """Return the event of a log record, whose resource and scope are plain JSON already.

    Its chat is the record's trace unless `chat_id` is given. Its id comes from its content, and from how often the
    request has had that content, which `seen` counts. It raises `InvalidEventError` if the record is not stored.
    """
    name = _event_name(record)
    if not name.startswith(_GEN_AI):
        raise ApplicationLogError
    try:
        payload = _payload(record, name, resource, scope)
        payload_json = capture(payload)
        content_id = derive_id(payload_json)
        event_id = derive_id(content_id, seen[content_id])
        seen[content_id] += 1
        at_us = payload["timeUnixNano"] // _NS_PER_US or now_us()
        session_id = session_in(payload["attributes"], resource)
        optional = {"session_id": session_id if is_id(session_id) else None}
        return new_event(tenant_id, chat_id or payload["traceId"], event_id, LOG_RECORD, at_us, payload_json, optional)
    except InvalidEventError as error:
        raise InvalidEventError(f"log record {name!r:.60}: {error}", error.code) from None


def _event_name(record: Json) -> str:
    """Return the record's event name. Senders from before OTLP 1.5 give it as an attribute."""
    return text_at(record, "eventName", "event_name") or str(attributes_at(record).get("event.name", ""))


def _payload(record: Json, name: str, resource: Json, scope: Json) -> Json:
    trace_id = id_at(record, TRACE_ID_BYTES, "traceId", "trace_id")
    span_id = id_at(record, SPAN_ID_BYTES, "spanId", "span_id")
    if not trace_id or not span_id:
        raise InvalidEventError("it has no traceId or spanId, so it belongs to no chat; turn tracing on in its sender")
    time_ns = time_ns_at(record, "timeUnixNano", "time_unix_nano")
    payload = {
        "traceId": trace_id,
        "spanId": span_id,
        "name": name,
        "timeUnixNano": time_ns or time_ns_at(record, "observedTimeUnixNano", "observed_time_unix_nano"),
        "attributes": attributes_at(record),
        "body": plain_value(object_at(record, "body")),
        "resource": resource,
        "scope": scope,
    }
    if dropped := count_at(record, "droppedAttributesCount", "dropped_attributes_count"):
        payload["droppedAttributesCount"] = dropped
    return payload
