"""The row as readers get it."""

from typing import Any, Self

import msgspec

from turnlog.schemas.payloads.json_text import capture, from_json, to_json
from turnlog.schemas.records.event import ATTRIBUTES, DEFAULT_TENANT, NO_CHAT, Event, duration_text
from turnlog.schemas.times import to_iso
from turnlog.schemas.vocabulary import ActorType, Severity, severity_of


class RowRecord(msgspec.Struct, gc=False):
    """A row as it travels: the fields of `avro/row.v1.avsc`."""

    sequence_number: int
    prev_hash: bytes
    row_hash: bytes
    event: Event


class _Payload:
    """As `cached_property`, without the lock that makes it slow in Python 3.11."""

    def __get__(self, row: "Row", owner: type) -> dict[str, Any]:
        if row is None:
            return self
        payload: dict[str, Any] = from_json(row.payload_json)
        row.__dict__["payload"] = payload
        return payload


_UNSET = (None,) * len(ATTRIBUTES)


class Row(msgspec.Struct, dict=True):
    """A stamped event. One that belongs to no chat has no chat id, sequence number 0 and empty hashes."""

    tenant_id: str
    chat_id: str | None
    sequence_number: int
    prev_hash: bytes
    row_hash: bytes
    id: str
    event_type: str
    created_at_us: int
    severity: Severity
    actor_type: ActorType
    payload_json: str
    session_id: str | None = None
    actor_id: str | None = None
    tool_call_id: str | None = None
    subagent_id: str | None = None
    job_id: str | None = None
    checkpoint_id: str | None = None
    request_id: str | None = None
    domain: str | None = None
    kind: str | None = None
    manifest_hash: str | None = None
    delivery_id: str | None = None
    offloaded: str | None = None
    duration_ms: float | None = None

    payload = _Payload()

    @property
    def created_at(self) -> str:
        """ISO 8601 in UTC, to the microsecond."""
        return to_iso(self.created_at_us)

    @classmethod
    def of(cls, event_type: str, payload: object = None, sequence_number: int = 1, **fields: Any) -> Self:
        """A row that comes from no log, such as for testing a projection. It has no hashes."""
        defaults: dict[str, Any] = {
            "tenant_id": DEFAULT_TENANT,
            "chat_id": "chat",
            "id": str(sequence_number),
            "created_at_us": 0,
        }
        defaults |= {"severity": severity_of(event_type), "actor_type": "system"}
        return cls(
            sequence_number=sequence_number,
            prev_hash=b"",
            row_hash=b"",
            event_type=event_type,
            payload_json=capture(payload),
            **defaults | fields,
        )

    @classmethod
    def from_record(cls, stamped: RowRecord) -> Self:
        event = stamped.event
        attributes: dict[str, Any] = event.attributes
        if "duration_ms" in attributes:
            attributes = attributes | {"duration_ms": float(attributes["duration_ms"])}
        return cls(
            event.tenant_id,
            event.chat_id or None,
            stamped.sequence_number,
            stamped.prev_hash,
            stamped.row_hash,
            event.id,
            event.event_type,
            event.created_at_us,
            event.severity,
            event.actor_type,
            event.payload_json,
            **attributes,
        )

    def to_event(self) -> Event:
        values = msgspec.structs.astuple(self)[-len(ATTRIBUTES) :]
        attributes = {}
        if values != _UNSET:
            attributes = {name: value for name, value in zip(ATTRIBUTES, values, strict=True) if value is not None}
        if self.duration_ms is not None:
            attributes["duration_ms"] = duration_text(self.duration_ms)
        return Event(
            self.tenant_id,
            self.chat_id or NO_CHAT,
            self.id,
            self.event_type,
            self.created_at_us,
            self.severity,
            self.actor_type,
            attributes,
            self.payload_json,
        )

    def to_json(self) -> str:
        """One line in camel case, with the payload's own text and without the fields that are unset."""
        return to_json(
            _JsonRow(
                self.id,
                self.event_type,
                self.tenant_id,
                self.chat_id,
                self.sequence_number,
                self.created_at,
                self.severity,
                self.actor_type,
                # JSON allows a raw line break only between tokens.
                msgspec.Raw(self.payload_json.replace("\n", " ").replace("\r", " ")),
                self.prev_hash.hex(),
                self.row_hash.hex(),
                self.session_id,
                self.actor_id,
                self.tool_call_id,
                self.subagent_id,
                self.job_id,
                self.checkpoint_id,
                self.request_id,
                self.domain,
                self.kind,
                self.manifest_hash,
                self.delivery_id,
                self.offloaded,
                None if self.duration_ms is None else msgspec.Raw(duration_text(self.duration_ms)),
            )
        )


_JsonRow: Any = msgspec.defstruct(
    "_JsonRow",
    [
        *("id", "type", "tenant_id", "chat_id", "sequence_number", "created_at", "severity", "actor_type"),
        *("payload", "prev_hash", "row_hash"),
        *((name, object, None) for name in ATTRIBUTES),
    ],
    rename="camel",
    omit_defaults=True,
)
