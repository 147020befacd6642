"""How rows and dead letters are written to their tables."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.postgres.copying import copy_into
from turnlog.runtime.postgres.tables.stale_chats import note_new_rows
from turnlog.schemas.limits import KIB
from turnlog.schemas.payloads.json_text import queryable
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import ATTRIBUTES, NO_CHAT, Event
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.schemas.records.resends import fingerprint_of
from turnlog.sinks.postgres.removals import apply_tombstones, clean_letters, wait_for_removals

# In binary COPY, a timestamptz is an int8 of microseconds since 2000, and json is its text.
_POSTGRES_EPOCH_US = 946_684_800_000_000
# A row above this size gets a fingerprint. Up to it, the stamper can afford to fetch a row whose id is used again.
_LARGE_CHARS = 8 * KIB

# Each of these maps a column to the type in which COPY sends it.
_ROW_COLUMNS = (
    {
        "sequence_number": "int8",
        "created_at": "int8",
        "tenant_id": "text",
        "chat_id": "text",
        "id": "text",
        "event_type": "text",
        "severity": "text",
        "actor_type": "text",
        "prev_hash": "bytea",
        "row_hash": "bytea",
        "payload": "text",
        "payload_exact": "text",
        "fingerprint": "text",
    }
    | dict.fromkeys(ATTRIBUTES, "text")
    | {"duration_ms": "numeric"}
)
_EMPTY_WITHOUT_A_CHAT = ("sequence_number", "chat_id", "prev_hash", "row_hash")

_DEAD_LETTER_COLUMNS = {
    "tenant_id": "text",
    "chat_id": "text",
    "event_id": "text",
    "delivery_id": "text",
    "code": "text",
    "reason": "text",
    "rejected_at": "int8",
    "source_partition": "int4",
    "source_offset": "int8",
    "size_bytes": "int8",
    "record": "bytea",
}


def write_rows(connection: Connection, rows: RowColumns) -> RowColumns:
    """Carry out the tombstones among the rows, append the rows that they leave to the log table, and return those."""
    if not set(rows.event_types).isdisjoint(TOMBSTONES):
        rows = RowColumns.of(apply_tombstones(connection, rows.records()))
        if not rows:
            return rows
    values = _row_values(rows)
    types = {name: _ROW_COLUMNS[name] for name in values}
    tuples = list(zip(*values.values(), strict=True))
    # With a chat's rows side by side, Postgres takes a fifth less time over its indexes, and readers touch fewer pages.
    order = sorted(range(len(rows)), key=rows.chat_ids.__getitem__)
    log_table.append_rows(connection, types, map(tuples.__getitem__, order))
    note_new_rows(connection, rows)
    return rows


def write_dead_letters(connection: Connection, letters: list[DeadLetter]) -> None:
    """Store the dead letters, and then delete or blank those that a removal of their chat covers."""
    wait_for_removals(connection)
    copy_into(connection, "turnlog_dead_letters", _DEAD_LETTER_COLUMNS, map(_dead_letter_values, letters))
    clean_letters(connection, {(letter.tenant_id, letter.chat_id) for letter in letters})


def _row_values(rows: RowColumns) -> dict[str, Iterable[Any]]:
    """Return each column's values by its name. Most optional columns are unset in a whole batch, and are left out."""
    payloads = list(map(queryable, rows.payloads))
    values: dict[str, Iterable[Any]] = {
        "sequence_number": rows.sequence_numbers,
        "created_at": [time_us - _POSTGRES_EPOCH_US for time_us in rows.created_at_us],
        "tenant_id": rows.tenant_ids,
        "chat_id": rows.chat_ids,
        "id": rows.ids,
        "event_type": rows.event_types,
        "severity": rows.severities,
        "actor_type": rows.actor_types,
        "prev_hash": rows.prev_hashes,
        "row_hash": rows.row_hashes,
        "payload": payloads,
        **rows.attributes,
    }
    if payloads != rows.payloads:
        pairs = zip(rows.payloads, payloads, strict=True)
        values["payload_exact"] = [None if exact == payload else exact for exact, payload in pairs]
    if "offloaded" in values or max(map(len, rows.payloads), default=0) > _LARGE_CHARS:
        notes = rows.attributes.get("offloaded") or [None] * len(rows)
        values["fingerprint"] = list(map(_digest_if_large, rows.event_types, rows.payloads, notes))
    if "duration_ms" in values:
        values["duration_ms"] = [text and Decimal(text) for text in values["duration_ms"]]
    if NO_CHAT in rows.chat_ids:
        for name in _EMPTY_WITHOUT_A_CHAT:
            values[name] = [value or None for value in values[name]]
    return values


def _digest_if_large(event_type: str, payload_json: str, offloaded: str | None) -> str | None:
    if len(payload_json) + len(offloaded or "") <= _LARGE_CHARS:
        return None
    attributes = {"offloaded": offloaded} if offloaded else {}
    return fingerprint_of(Event("", "", "", event_type, 0, "info", "system", attributes, payload_json)).digest


def _dead_letter_values(letter: DeadLetter) -> tuple[Any, ...]:
    return (
        letter.tenant_id,
        letter.chat_id,
        letter.event_id,
        letter.delivery_id,
        letter.code,
        letter.reason,
        letter.rejected_at_us - _POSTGRES_EPOCH_US,
        letter.source_partition,
        letter.source_offset,
        letter.size_bytes,
        letter.record,
    )
