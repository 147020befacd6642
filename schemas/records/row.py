"""A row is a stamped event. Readers get it as a `Row`, and stamping makes it as a `RowRecord`.

The conversions here run for every row, so they build their structs by position, which is faster than by keyword.
"""

from typing import Any, Self

import msgspec

from turnlog.schemas.meanings.vocabulary import ActorType, Severity, severity_of
from turnlog.schemas.payloads.json_text import capture, from_json, to_json
from turnlog.schemas.records.event import ATTRIBUTES, DEFAULT_TENANT, NO_CHAT, Event, duration_text
from turnlog.schemas.times import to_iso
from turnlog.schemas.workarounds.cpython_cached_property_lock import CachedPayload


class RowRecord(msgspec.Struct, gc=False):
    """A row as its event and what stamping has added. It has the fields of `avro/row.v1.avsc`."""

    sequence_number: int
    prev_hash: bytes
    row_hash: bytes
    event: Event


# A row's fields end with the optional columns.
_OPTIONAL_COLUMNS = slice(-len(ATTRIBUTES), None)
_ALL_UNSET = (None,) * len(ATTRIBUTES)


class Row(msgspec.Struct, dict=True):
    """A stamped event: the event's fields, with its sequence number in its chat and its hashes.

    Readers return rows, and projections fold them. `payload` is the parsed payload. The fields from `session_id` on are
    the optional columns, which are None unless they are set. To make a row for a test, use `Row.of`.

    A row that belongs to no chat has None for its chat id, the sequence number 0 and empty hashes.
    """

    tenant_id: str
    chat_id: str | None
    sequence_number: int
    """A chat's rows are numbered 1, 2, 3 with no gap."""
    prev_hash: bytes
    """The `row_hash` of the row before, or 32 zero bytes in row 1."""
    row_hash: bytes
    """The SHA-256 of the row and `prev_hash`, as `docs/hash.md` defines it."""
    id: str
    event_type: str
    created_at_us: int
    """The producer's time, in microseconds since the Unix epoch. It never affects the order."""
    severity: Severity
    actor_type: ActorType
    payload_json: str
    """The payload's JSON text."""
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
    """The hash of the configuration under which the event was written."""
    delivery_id: str | None = None
    """`ingest` and the HTTP API set this, to tell a row that they stored from an earlier one with the same id."""
    offloaded: str | None = None
    """If large values were moved to the artifact store, this JSON text says where their references stand."""
    duration_ms: float | None = None

    payload = CachedPayload(from_json)
    """The payload as a dictionary. It is parsed on first use, and every use gets the same object."""

    @property
    def created_at(self) -> str:
        """Return the producer's time in ISO 8601, in UTC and to the microsecond."""
        return to_iso(self.created_at_us)

    @classmethod
    def of(cls, event_type: str, payload: object = None, sequence_number: int = 1, **fields: Any) -> Self:
        """Make a row that comes from no log, such as for testing a projection. It has no hashes and is not checked.

        `payload` is anything that a writer takes, and None stands for an empty object. `fields` sets other fields by
        name. By default the row is in the chat "chat" of the default tenant, its id is its sequence number, and its
        time is the Unix epoch.
        """
        defaults: dict[str, Any] = {
            "tenant_id": DEFAULT_TENANT,
            "chat_id": "chat",
            "id": str(sequence_number),
            "created_at_us": 0,
            "severity": severity_of(event_type),
            "actor_type": "system",
        }
        other_fields = defaults | fields
        return cls(
            sequence_number=sequence_number,
            prev_hash=b"",
            row_hash=b"",
            event_type=event_type,
            payload_json=capture(payload),
            **other_fields,
        )

    @classmethod
    def from_record(cls, stamped: RowRecord) -> Self:
        """Make a row from a record, whose attributes become the optional columns."""
        event = stamped.event
        attributes: dict[str, Any] = event.attributes
        if "duration_ms" in attributes:
            attributes = attributes | {"duration_ms": float(attributes["duration_ms"])}
        chat_id = None if event.chat_id == NO_CHAT else event.chat_id
        return cls(
            event.tenant_id,
            chat_id,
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
        """Return the row's event, without the sequence number and the hashes.

        Raises InvalidEventError if `duration_ms` has a value that no event can have.
        """
        values = msgspec.structs.astuple(self)[_OPTIONAL_COLUMNS]
        attributes = {}
        if values != _ALL_UNSET:  # One comparison spares the loop for a row without optional columns.
            attributes = {name: value for name, value in zip(ATTRIBUTES, values, strict=True) if value is not None}
        if self.duration_ms is not None:
            attributes["duration_ms"] = duration_text(self.duration_ms)
        chat_id = NO_CHAT if self.chat_id is None else self.chat_id
        return Event(
            self.tenant_id,
            chat_id,
            self.id,
            self.event_type,
            self.created_at_us,
            self.severity,
            self.actor_type,
            attributes,
            self.payload_json,
        )

    def to_json(self) -> str:
        """Return the row as one line of JSON, with keys in camel case and hashes in hex.

        The payload keeps its own text, but for line breaks. Optional columns that are not set are left out.
        """
        # JSON allows a raw line break only between tokens, where a space means the same.
        payload = msgspec.Raw(self.payload_json.replace("\n", " ").replace("\r", " "))
        duration_ms = None
        if self.duration_ms is not None:
            duration_ms = msgspec.Raw(duration_text(self.duration_ms))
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
                payload,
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
                duration_ms,
            )
        )


# `_JsonRow` gives `Row.to_json` its keys and their order.
_JSON_REQUIRED_FIELDS = [
    "id",
    "type",
    "tenant_id",
    "chat_id",
    "sequence_number",
    "created_at",
    "severity",
    "actor_type",
    "payload",
    "prev_hash",
    "row_hash",
]
_JSON_OPTIONAL_FIELDS = [(name, object, None) for name in ATTRIBUTES]
_JsonRow: Any = msgspec.defstruct(
    "_JsonRow",
    [*_JSON_REQUIRED_FIELDS, *_JSON_OPTIONAL_FIELDS],
    rename="camel",
    omit_defaults=True,
)
