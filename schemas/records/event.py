"""An event is what a producer writes. This module builds and checks events.

The writer and the stamper both check every event, so the checks make few calls when an event is valid.
"""

import re
from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.ids import new_id
from turnlog.schemas.limits import MAX_ID_BYTES, MAX_OFFLOADED_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES
from turnlog.schemas.meanings.vocabulary import ActorType, Severity, domain_and_kind, severity_of
from turnlog.schemas.payloads.json_text import check_payload, content_digest, nests_too_deep, to_json
from turnlog.schemas.payloads.offloading import Offloaded
from turnlog.schemas.records.conditions import CONDITIONS, EXPECTED_SEQUENCE, expected_sequence_text
from turnlog.schemas.records.removal import TOMBSTONES, RemovalRequest
from turnlog.schemas.run_events import records_a_cost
from turnlog.schemas.times import EARLIEST_US, LATEST_US, now_us

DEFAULT_TENANT = "default"
"""Events belong to this tenant unless they name another."""
NO_CHAT = ""
"""The chat id of an event that belongs to no chat. Such an event is stored once, but gets no number or hash."""

ATTRIBUTES = (
    "session_id",
    "actor_id",
    "tool_call_id",
    "subagent_id",
    "job_id",
    "checkpoint_id",
    "request_id",
    "domain",
    "kind",
    "manifest_hash",
    "delivery_id",
    "offloaded",
    "duration_ms",
)
"""The optional columns, in the order of the log table. The fields of `Row` end with them, in this order."""

_SEVERITIES = get_args(Severity)
_ACTOR_TYPES = get_args(ActorType)
_DURATION_LIMIT_MS = 1e12
# This matches the form that `duration_text` writes, so that a duration has only one spelling to hash.
_DURATION = re.compile(r"(0|[1-9][0-9]{0,11})(\.[0-9]{0,2}[1-9])?")
# Postgres's text can hold neither a NUL nor a lone surrogate.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

Chat = tuple[str, str]
"""A chat is named by a tenant id and a chat id."""
EventKey = tuple[str, str, str]
"""An event is named by a tenant id, a chat id and an event id."""


class Event(msgspec.Struct, gc=False):
    """An event is what a producer writes, before it has a sequence number and a hash.

    A writer builds one for each call of `write`. It has the fields of `avro/event.v1.avsc`. The constructor checks none
    of them; `new_event` builds a checked event.
    """

    tenant_id: str
    chat_id: str
    """The chat id is empty for an event that belongs to no chat."""
    id: str
    """The id is unique within the chat for ever. It is a ULID unless the producer chose it."""
    event_type: str
    created_at_us: int
    """The producer's time, in microseconds since the Unix epoch. It never affects the order."""
    severity: Severity
    actor_type: ActorType
    attributes: dict[str, str]
    """The optional columns that are set, such as `session_id`, and any conditions, as text by name."""
    payload_json: str
    """The payload is the text of one JSON object, which is stored and hashed byte for byte."""

    @property
    def key(self) -> EventKey:
        """Return the tenant id, the chat id and the event id, which together name the event in the log."""
        return self.tenant_id, self.chat_id, self.id


def new_event(
    tenant_id: str,
    chat_id: str | None,
    id: str,
    event_type: str,
    created_at_us: int,
    payload_json: str,
    optional: Mapping[str, Any],
) -> Event:
    """Build an event from a producer's arguments, fill in the defaults, and check it.

    `chat_id` is None for an event that belongs to no chat. `optional` may hold `severity`, `actor_type` and any of
    `CONDITIONS` and of `ATTRIBUTES` but `offloaded`; None or an empty string leaves one unset. The payload may still be
    too large for Kafka, since the writer offloads it later.

    Raises InvalidEventError for an event that the log cannot hold, or that a producer may not write.
    """
    if chat_id == NO_CHAT:
        raise InvalidEventError("chat_id is empty; leave it out for an event that belongs to no chat")
    if chat_id is None:
        chat_id = NO_CHAT
    if not isinstance(event_type, str):
        raise _bad_text("type", event_type)
    if event_type in TOMBSTONES:
        raise InvalidEventError(f"only `turnlog erase` and retention write {event_type}")

    attributes = {}
    if optional:
        attributes = {name: value for name, value in optional.items() if value not in (None, "")}
    if "offloaded" in attributes:
        raise InvalidEventError("only the writer itself sets offloaded")
    if "duration_ms" in attributes:
        attributes["duration_ms"] = duration_text(attributes["duration_ms"])
    if EXPECTED_SEQUENCE in attributes:
        attributes[EXPECTED_SEQUENCE] = expected_sequence_text(attributes[EXPECTED_SEQUENCE])

    # A plugin may give its domain and kind either in the type or as attributes. The event gets them in both places.
    if event_type == "domain.event" and "domain" in attributes and "kind" in attributes:
        event_type = f"domain.{attributes['domain']}.{attributes['kind']}"
    plugin = domain_and_kind(event_type)
    if plugin is not None:
        attributes["domain"], attributes["kind"] = plugin

    severity = attributes.pop("severity", None)
    if not severity:
        severity = severity_of(event_type)
    actor_type = attributes.pop("actor_type", "system")

    event = Event(tenant_id, chat_id, id, event_type, created_at_us, severity, actor_type, attributes, payload_json)
    check_event(event, MAX_OFFLOADED_PAYLOAD_BYTES)
    return event


def request_event(tenant_id: str, chat_id: str, event_type: str, request: RemovalRequest) -> Event:
    """Return a checked event that asks for a removal. `event_type` is ERASED or EXPIRED."""
    event = Event(
        tenant_id=tenant_id,
        chat_id=chat_id,
        id=new_id(),
        event_type=event_type,
        created_at_us=now_us(),
        severity="audit",
        actor_type="system",
        attributes={},
        payload_json=to_json(request),
    )
    check_event(event)
    return event


def duration_text(duration_ms: float) -> str:
    """Return a duration as it travels and is hashed: to the microsecond, with no trailing zeros.

    Raises InvalidEventError unless it is a number from 0 up to 10^12.
    """
    is_number = isinstance(duration_ms, int | float) and not isinstance(duration_ms, bool)
    if not is_number or not 0 <= duration_ms < _DURATION_LIMIT_MS:
        raise InvalidEventError(f"duration_ms must be a number from 0 up to 10^12, not {duration_ms!r:.60}")
    text = f"{abs(duration_ms):.3f}"  # `abs` takes the sign off -0.0.
    return text.rstrip("0").rstrip(".")


def check_event(event: Event, max_payload_bytes: int = MAX_PAYLOAD_BYTES) -> None:
    """Refuse an event that Postgres could not store, or that a reader could not hand back unchanged.

    A run's event is also refused if it records a cost. Raises InvalidEventError, whose message names the field.
    """
    tenant_id = event.tenant_id
    event_id = event.id
    event_type = event.event_type
    # If the four names together would pass for one id, none is too long or unstorable, and one test does for all.
    try:
        joined_names = "".join((tenant_id, event.chat_id, event_id, event_type))
    except TypeError:  # One of them is not a string.
        joined_names = ""
    if not (tenant_id and event_id and event_type and is_id(joined_names)):
        _check_each_name(event)

    if event.severity not in _SEVERITIES:
        raise InvalidEventError(f"severity must be one of {_SEVERITIES}, not {event.severity!r:.60}")
    if event.actor_type not in _ACTOR_TYPES:
        raise InvalidEventError(f"actor_type must be one of {_ACTOR_TYPES}, not {event.actor_type!r:.60}")
    if not EARLIEST_US <= event.created_at_us <= LATEST_US:
        raise InvalidEventError("created_at lies outside the years 1 to 9999")

    for name, value in event.attributes.items():
        if name not in ATTRIBUTES:
            _check_condition(event, name, value)
            continue
        if name == "offloaded":
            _check_offloaded(value)
            continue
        check_id(name, value)
        if name == "duration_ms" and not _DURATION.fullmatch(value):
            raise InvalidEventError(f"duration_ms must be written like 4200 or 12.5, not {value!r:.60}")

    payload = check_payload(event.payload_json, max_payload_bytes)
    may_have_usage = "usage" in payload or "response" in payload
    if may_have_usage and records_a_cost(event_type, payload):
        reason = "a usage must not hold costUsd: record tokens only, and reports will price them"
        raise InvalidEventError(reason, "invalid_payload")


def _check_offloaded(note: str) -> None:
    Offloaded.parse(note)
    if nests_too_deep(note):
        raise InvalidEventError("the offloaded attribute nests too deep")


def _check_condition(event: Event, name: str, value: str) -> None:
    if name not in CONDITIONS:
        raise InvalidEventError(f"an event has no field {name!r:.60}; put it in the payload")
    if event.chat_id == NO_CHAT:
        raise InvalidEventError(f"{name} is a condition on a chat, and this event belongs to none")
    if name == EXPECTED_SEQUENCE:
        expected_sequence_text(value)
    else:
        check_id(name, value)


def _check_each_name(event: Event) -> None:
    check_id("tenant_id", event.tenant_id)
    check_id("id", event.id)
    check_id("type", event.event_type)
    if event.chat_id != NO_CHAT:
        check_id("chat_id", event.chat_id)


def is_id(value: object) -> bool:
    """Tell whether the value is a string of 1 to `MAX_ID_BYTES` bytes with no NUL and no lone surrogate."""
    if not isinstance(value, str):
        return False
    if value.isascii():
        return 0 < len(value) <= MAX_ID_BYTES and "\0" not in value
    return not _UNSTORABLE.search(value) and len(value.encode()) <= MAX_ID_BYTES


def check_id(name: str, value: object) -> None:
    """Raise InvalidEventError unless the value can be an id. `name` is the field that the message names."""
    if not is_id(value):
        raise _bad_text(name, value)


def _bad_text(name: str, value: object) -> InvalidEventError:
    """Return the error that says why the value cannot be an id."""
    if not isinstance(value, str):
        return InvalidEventError(f"{name} must be a string, not {type(value).__name__}")
    if _UNSTORABLE.search(value):
        return InvalidEventError(f"{name} holds a NUL or a lone surrogate: {value!r:.60}")
    return InvalidEventError(f"{name} must have 1 to {MAX_ID_BYTES} bytes, not {len(value.encode()):,}")


def written_digest(event: Event) -> str:
    """Return the `content_digest` of the event's payload as it was written, before any offloading."""
    offloaded = event.attributes.get("offloaded")
    if offloaded:
        return Offloaded.parse(offloaded).content
    return content_digest(event.payload_json)


def record_key(tenant_id: str, chat_id: str) -> bytes:
    """Return the Kafka key of a chat's records, which keeps the chat on one partition."""
    return f"{tenant_id}\0{chat_id}".encode()
