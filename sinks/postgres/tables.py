"""How the records of each topic are written to their table."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import repeat
from typing import Any

import msgspec
from confluent_kafka import Message
from psycopg.types.string import BytesBinaryDumper

from turnlog.runtime.kafka.registry import Framing
from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.worker.continuity import decode_or_stop
from turnlog.schemas.avro.codec import DEAD_LETTERS, ENTITIES, ROWS
from turnlog.schemas.payloads.json_text import queryable
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.entity import EntityRecord
from turnlog.schemas.records.event import ATTRIBUTES
from turnlog.schemas.records.row import RowRecord
from turnlog.sinks.postgres.removals import apply_tombstones, clean_letters, wait_for_removals

# In binary COPY, a timestamptz is an int8 of microseconds since 2000, and json is its text.
_POSTGRES_EPOCH_US = 946_684_800_000_000

_ROW_COLUMNS = {
    "sequence_number": "int8",
    "created_at": "int8",
    **dict.fromkeys(("tenant_id", "chat_id", "id", "event_type", "severity", "actor_type"), "text"),
    "prev_hash": "bytea",
    "row_hash": "bytea",
    "payload": "text",
    "payload_exact": "text",
}
_ATTRIBUTE_COLUMNS = dict.fromkeys(ATTRIBUTES, "text") | {"duration_ms": "numeric"}

_DEAD_LETTER_COLUMNS = {
    **dict.fromkeys(("tenant_id", "chat_id", "event_id", "delivery_id", "code", "reason"), "text"),
    "rejected_at": "int8",
    "source_partition": "int4",
    "source_offset": "int8",
    "size_bytes": "int8",
    "record": "bytea",
}

_ENTITY_COLUMNS = {
    **dict.fromkeys(("generation", "first_sequence_number", "sequence_number"), "int8"),
    **dict.fromkeys(
        ("tenant_id", "projection", "chat_id", "key", "status", "state", "state_exact", "deferred"), "text"
    ),
}
# A zombie projector's record can arrive after a later one.
_KEEP_LATEST = f"""
    INSERT INTO turnlog_entities AS stored SELECT {", ".join(_ENTITY_COLUMNS)} FROM arrived
    WHERE NOT EXISTS (
        SELECT FROM turnlog_removals AS removal
        WHERE (removal.tenant_id, removal.chat_id) = (arrived.tenant_id, arrived.chat_id)
            AND arrived.first_sequence_number BETWEEN 1 AND removal.sequence_number - 1
    )
    ON CONFLICT (tenant_id, projection, chat_id, key) DO UPDATE
    SET generation = excluded.generation, first_sequence_number = excluded.first_sequence_number,
        sequence_number = excluded.sequence_number, status = excluded.status, state = excluded.state,
        state_exact = excluded.state_exact, deferred = excluded.deferred
    WHERE (excluded.generation, excluded.sequence_number) >= (stored.generation, stored.sequence_number)
"""
_DROP_REMOVED = """
    DELETE FROM turnlog_entities WHERE state IS NULL AND deferred IS NULL
    AND (tenant_id, projection, chat_id, key) IN (SELECT tenant_id, projection, chat_id, key FROM arrived)
"""

TableLoader = Callable[[Connection, Framing, list[Message]], list[RowRecord] | None]


def write_rows(connection: Connection, framing: Framing, messages: list[Message]) -> list[RowRecord]:
    rows = apply_tombstones(connection, [decode_or_stop(ROWS, framing, message) for message in messages])
    # Most of the optional columns are unset in a whole batch, and then need not be sent.
    names = sorted({name for row in rows for name in row.event.attributes})
    columns = _ROW_COLUMNS | {name: _ATTRIBUTE_COLUMNS[name] for name in names}
    _copy(connection, "harness_event_log", columns, map(_row_values, rows, repeat(names)))
    return rows


def write_dead_letters(connection: Connection, framing: Framing, messages: list[Message]) -> None:
    letters = [_dead_letter_values(decode_or_stop(DEAD_LETTERS, framing, message)) for message in messages]
    wait_for_removals(connection)
    _copy(connection, "turnlog_dead_letters", _DEAD_LETTER_COLUMNS, letters)
    clean_letters(connection, {letter[:2] for letter in letters})


def write_entities(connection: Connection, framing: Framing, messages: list[Message]) -> None:
    latest: dict[tuple[Any, Any], EntityRecord] = {}
    for message in messages:
        record, place = decode_or_stop(ENTITIES, framing, message), (message.topic(), message.key())
        if not record.is_erased and (place not in latest or record.rank >= latest[place].rank):
            latest[place] = record
    _stage(connection, "arrived", "turnlog_entities")
    _copy(
        connection, "arrived", _ENTITY_COLUMNS, (_entity_values(topic, record) for (topic, _), record in latest.items())
    )
    wait_for_removals(connection)
    connection.execute(_KEEP_LATEST)
    if any(record.is_removed for record in latest.values()):
        connection.execute(_DROP_REMOVED)


def _entity_values(topic: str, record: EntityRecord) -> tuple[Any, ...]:
    state = queryable(record.state_json)
    return (
        record.generation,
        record.first_sequence_number,
        record.sequence_number,
        record.tenant_id,
        topic.rpartition(".")[2],
        record.chat_id,
        record.key,
        record.status or None,
        state or None,
        None if state == record.state_json else record.state_json,
        record.deferred or None,
    )


def _stage(connection: Connection, name: str, like: str) -> None:
    connection.execute(
        f"CREATE TEMP TABLE IF NOT EXISTS {name} (LIKE {like} INCLUDING COMPRESSION) ON COMMIT DELETE ROWS"
    )


def _copy(connection: Connection, table: str, columns: dict[str, str], rows: Iterable[tuple[Any, ...]]) -> None:
    names = ", ".join(columns)
    # Postgres refuses COPY under row-level security, so a role without BYPASSRLS goes through a table of its own.
    if connection.execute("SELECT row_security_active(%s)", [table]).fetchall()[0][0]:
        _stage(connection, staged := f"staged_{table}", table)
        _copy(connection, staged, columns, rows)
        connection.execute(f"INSERT INTO {table} ({names}) SELECT {names} FROM {staged}")
        return
    cursor = connection.cursor()
    cursor.adapters.register_dumper(bytes, BytesBinaryDumper)  # for bytea it would pick one that is written in Python
    with cursor.copy(f"COPY {table} ({names}) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(list(columns.values()))
        for row in rows:
            copy.write_row(row)


def _row_values(row: RowRecord, attribute_names: list[str]) -> tuple[Any, ...]:
    event = row.event
    payload = queryable(event.payload_json)
    attributes: dict[str, Any] = event.attributes
    if "duration_ms" in attributes:
        attributes["duration_ms"] = Decimal(attributes["duration_ms"])
    values = (
        row.sequence_number or None,
        event.created_at_us - _POSTGRES_EPOCH_US,
        event.tenant_id,
        event.chat_id or None,
        event.id,
        event.event_type,
        event.severity,
        event.actor_type,
        row.prev_hash or None,
        row.row_hash or None,
        payload,
        None if payload == event.payload_json else event.payload_json,
    )
    return (*values, *map(attributes.get, attribute_names)) if attribute_names else values


def _dead_letter_values(letter: DeadLetter) -> tuple[Any, ...]:
    letter.rejected_at_us -= _POSTGRES_EPOCH_US
    return msgspec.structs.astuple(letter)
