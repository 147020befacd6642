"""A block is what the stamped topic carries: the rows and dead letters that a slice of one events partition gave."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Self

import msgspec

from turnlog.schemas.meanings.vocabulary import ActorType, Severity
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import ATTRIBUTES, Event
from turnlog.schemas.records.row import Row, RowRecord


class RowColumns(msgspec.Struct, array_like=True):
    """Rows in their order, kept as one list for each field. Whole lists are encoded and copied without a Python loop.

    A row that belongs to no chat has an empty chat id, the sequence number 0 and empty hashes. The order of the
    fields is part of the stored format.
    """

    sequence_numbers: list[int] = []
    prev_hashes: list[bytes] = []
    row_hashes: list[bytes] = []
    created_at_us: list[int] = []
    tenant_ids: list[str] = []
    chat_ids: list[str] = []
    ids: list[str] = []
    event_types: list[str] = []
    severities: list[Severity] = []
    actor_types: list[ActorType] = []
    payloads: list[str] = []
    attributes: dict[str, list[str | None]] = {}
    """The optional columns that at least one row has, by name."""

    def __post_init__(self) -> None:
        *columns, attributes = msgspec.structs.astuple(self)
        if len({*map(len, columns), *map(len, attributes.values())}) > 1:
            raise ValueError("its columns differ in length")

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of(cls, rows: Sequence[RowRecord]) -> Self:
        """Return the rows as columns."""
        events = [row.event for row in rows]
        attributes = [event.attributes for event in events]
        names = set[str]().union(*filter(None, attributes))
        return cls(
            sequence_numbers=[row.sequence_number for row in rows],
            prev_hashes=[row.prev_hash for row in rows],
            row_hashes=[row.row_hash for row in rows],
            created_at_us=[event.created_at_us for event in events],
            tenant_ids=[event.tenant_id for event in events],
            chat_ids=[event.chat_id for event in events],
            ids=[event.id for event in events],
            event_types=[event.event_type for event in events],
            severities=[event.severity for event in events],
            actor_types=[event.actor_type for event in events],
            payloads=[event.payload_json for event in events],
            attributes={name: [each.get(name) for each in attributes] for name in sorted(names)},
        )

    @classmethod
    def joined(cls, parts: Iterable["RowColumns"]) -> Self:
        """Return the rows of all the parts, one part after another."""
        whole = cls()
        for part in parts:
            for name in part.attributes.keys() - whole.attributes.keys():
                whole.attributes[name] = [None] * len(whole)
            for name, column in whole.attributes.items():
                column += part.attributes.get(name) or repeat(None, len(part))
            for field in _REQUIRED_FIELDS:
                getattr(whole, field).extend(getattr(part, field))
        return whole

    def record_at(self, place: int) -> RowRecord:
        """Return one row, counting from 0."""
        attributes = {name: value for name, column in self.attributes.items() if (value := column[place])}
        event = Event(
            tenant_id=self.tenant_ids[place],
            chat_id=self.chat_ids[place],
            id=self.ids[place],
            event_type=self.event_types[place],
            created_at_us=self.created_at_us[place],
            severity=self.severities[place],
            actor_type=self.actor_types[place],
            attributes=attributes,
            payload_json=self.payloads[place],
        )
        return RowRecord(self.sequence_numbers[place], self.prev_hashes[place], self.row_hashes[place], event)

    def records(self) -> list[RowRecord]:
        """Return all the rows, each with its event."""
        return [self.record_at(place) for place in range(len(self))]

    def as_rows(self) -> Iterator[Row]:
        """Yield the rows as readers and projections get them."""
        optional: dict[str, Iterable[Any]] = {name: self.attributes.get(name) or repeat(None) for name in ATTRIBUTES}
        if durations := self.attributes.get("duration_ms"):
            optional["duration_ms"] = [text and float(text) for text in durations]
        return map(
            Row,
            self.tenant_ids,
            [chat_id or None for chat_id in self.chat_ids],
            self.sequence_numbers,
            self.prev_hashes,
            self.row_hashes,
            self.ids,
            self.event_types,
            self.created_at_us,
            self.severities,
            self.actor_types,
            self.payloads,
            *optional.values(),
        )


_REQUIRED_FIELDS = [field for field in RowColumns.__struct_fields__ if field != "attributes"]


class Block(msgspec.Struct, kw_only=True):
    """The rows and the dead letters of a slice of one events partition. `avro/block.v1.avsc` is its schema."""

    expected_offset: int
    """The block counts only if it has landed at this offset of the stamped topic. Otherwise it is *void*."""
    input_offset: int | None
    """The offset of the events topic at which the stamper goes on. What 0.1.0 wrote does not tell."""
    rows: RowColumns = msgspec.field(default_factory=RowColumns)
    letters: list[DeadLetter] = []
