"""The event: what a producer writes."""

import re
from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.limits import MAX_ID_BYTES, MAX_OFFLOADED_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES
from turnlog.schemas.payloads.json_text import check_payload, content_digest
from turnlog.schemas.payloads.offloading import Offloaded
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.schemas.run_events import records_a_cost
from turnlog.schemas.times import EARLIEST_US, LATEST_US
from turnlog.schemas.vocabulary import ActorType, Severity, domain_and_kind, severity_of

DEFAULT_TENANT = "default"
NO_CHAT = ""

# The optional columns, in table order.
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

_SEVERITIES, _ACTOR_TYPES = get_args(Severity), get_args(ActorType)
_DURATION = re.compile(r"(0|[1-9][0-9]{0,11})(\.[0-9]{0,2}[1-9])?")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

Chat = tuple[str, str]
"""A tenant id and a chat id."""
EventKey = tuple[str, str, str]
"""A tenant id, a chat id and an event id."""


class Event(msgspec.Struct, gc=False):
    """The fields of `avro/event.v1.avsc`."""

    tenant_id: str
    chat_id: str
    id: str
    event_type: str
    created_at_us: int
    severity: Severity
    actor_type: ActorType
    attributes: dict[str, str]
    payload_json: str

    @property
    def key(self) -> EventKey:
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
    """A checked event. `optional` may hold `severity`, `actor_type` and any of ATTRIBUTES; None means unset."""
    if chat_id == NO_CHAT:
        raise InvalidEventError("chat_id is empty; leave it out for an event that belongs to no chat")
    if not isinstance(event_type, str):
        raise _bad_text("type", event_type)
    if event_type in TOMBSTONES:
        raise InvalidEventError(f"only `turnlog erase` and retention write {event_type}")
    attributes = {name: value for name, value in optional.items() if value not in (None, "")} if optional else {}
    if event_type == "domain.event" and attributes.keys() >= {"domain", "kind"}:
        event_type = f"domain.{attributes['domain']}.{attributes['kind']}"
    severity = attributes.pop("severity", None) or severity_of(event_type)
    actor_type = attributes.pop("actor_type", "system")
    if "offloaded" in attributes:
        raise InvalidEventError("only the writer itself sets offloaded")
    if "duration_ms" in attributes:
        attributes["duration_ms"] = duration_text(attributes["duration_ms"])
    if plugin := domain_and_kind(event_type):
        attributes["domain"], attributes["kind"] = plugin
    chat_id = NO_CHAT if chat_id is None else chat_id
    event = Event(tenant_id, chat_id, id, event_type, created_at_us, severity, actor_type, attributes, payload_json)
    check_event(event, MAX_OFFLOADED_PAYLOAD_BYTES)
    return event


def duration_text(duration_ms: float) -> str:
    """A duration as it travels and is hashed: to the microsecond, with no trailing zeros."""
    if isinstance(duration_ms, bool) or not isinstance(duration_ms, int | float) or not 0 <= duration_ms < 1e12:
        raise InvalidEventError(f"duration_ms must be a number from 0 up to 10^12, not {duration_ms!r:.60}")
    return f"{abs(duration_ms):.3f}".rstrip("0").rstrip(".")


def check_event(event: Event, max_payload_bytes: int = MAX_PAYLOAD_BYTES) -> None:
    """Refuse whatever Postgres could not store, or a reader could not hand back unchanged."""
    tenant_id, event_id, event_type = event.tenant_id, event.id, event.event_type
    try:  # if the four together would pass for an id, each does
        names = "".join((tenant_id, event.chat_id, event_id, event_type))
    except TypeError:
        names = ""
    if not (tenant_id and event_id and event_type and is_id(names)):
        check_id("tenant_id", tenant_id)
        check_id("id", event_id)
        check_id("type", event_type)
        if event.chat_id != NO_CHAT:
            check_id("chat_id", event.chat_id)
    if event.severity not in _SEVERITIES:
        raise InvalidEventError(f"severity must be one of {_SEVERITIES}, not {event.severity!r:.60}")
    if event.actor_type not in _ACTOR_TYPES:
        raise InvalidEventError(f"actor_type must be one of {_ACTOR_TYPES}, not {event.actor_type!r:.60}")
    if not EARLIEST_US <= event.created_at_us <= LATEST_US:
        raise InvalidEventError("created_at lies outside the years 1 to 9999")
    for name, value in event.attributes.items():
        if name not in ATTRIBUTES:
            raise InvalidEventError(f"an event has no field {name!r:.60}; put it in the payload")
        if name == "offloaded":
            Offloaded.parse(value)
            continue
        check_id(name, value)
        if name == "duration_ms" and not _DURATION.fullmatch(value):
            raise InvalidEventError(f"duration_ms must be written like 4200 or 12.5, not {value!r:.60}")
    payload = check_payload(event.payload_json, max_payload_bytes)
    if ("usage" in payload or "response" in payload) and records_a_cost(event.event_type, payload):
        reason = "a usage must not hold costUsd: record tokens only, and reports will price them"
        raise InvalidEventError(reason, "invalid_payload")


def is_id(value: object) -> bool:
    if not isinstance(value, str):
        return False
    if value.isascii():
        return 0 < len(value) <= MAX_ID_BYTES and "\0" not in value
    return not _UNSTORABLE.search(value) and len(value.encode()) <= MAX_ID_BYTES


def check_id(name: str, value: object) -> None:
    if not is_id(value):
        raise _bad_text(name, value)


def _bad_text(name: str, value: object) -> InvalidEventError:
    if not isinstance(value, str):
        return InvalidEventError(f"{name} must be a string, not {type(value).__name__}")
    if _UNSTORABLE.search(value):
        return InvalidEventError(f"{name} holds a NUL or a lone surrogate: {value!r:.60}")
    return InvalidEventError(f"{name} must have 1 to {MAX_ID_BYTES} bytes, not {len(value.encode()):,}")


def is_resend(event: Event, earlier: Event) -> bool:
    """Whether an event says the same as the earlier one with its id, whether or not either was offloaded."""
    if event.event_type != earlier.event_type:
        return False
    return event.payload_json == earlier.payload_json or written_digest(event) == written_digest(earlier)


def written_digest(event: Event) -> str:
    offloaded = event.attributes.get("offloaded")
    return Offloaded.parse(offloaded).content if offloaded else content_digest(event.payload_json)


def record_key(tenant_id: str, chat_id: str) -> bytes:
    """The Kafka key, which keeps a chat on one partition."""
    return f"{tenant_id}\0{chat_id}".encode()
