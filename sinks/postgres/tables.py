"""How the records of each topic are written to their table."""

from collections.abc import Callable
from decimal import Decimal
from itertools import repeat
from typing import Any

from confluent_kafka import Message

from turnlog.runtime.kafka.registry import Framing
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.postgres.copying import copy_into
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

# Each of these maps a column to the type in which COPY sends it, in the order of the matching `_values` function.
_ROW_COLUMNS = {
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
}
_ATTRIBUTE_COLUMNS = dict.fromkeys(ATTRIBUTES, "text") | {"duration_ms": "numeric"}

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

_ENTITY_COLUMNS = {
    "generation": "int8",
    "first_sequence_number": "int8",
    "sequence_number": "int8",
    "tenant_id": "text",
    "projection": "text",
    "chat_id": "text",
    "key": "text",
    "status": "text",
    "state": "text",
    "state_exact": "text",
    "deferred": "text",
}
_CREATE_ARRIVED = (
    "CREATE TEMP TABLE IF NOT EXISTS arrived (LIKE turnlog_entities INCLUDING COMPRESSION) ON COMMIT DELETE ROWS"
)
# A zombie projector's record can arrive after a later one, or after the tombstone that removed its rows.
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
"""A loader writes one topic's records to their table, in the caller's transaction. Only that of rows returns any."""


def write_rows(connection: Connection, framing: Framing, messages: list[Message]) -> list[RowRecord]:
    """Carry out the batch's tombstones, append the rows that they leave to the log table, and return those rows."""
    decoded = [decode_or_stop(ROWS, framing, message) for message in messages]
    rows = apply_tombstones(connection, decoded)
    # Most of the optional columns are unset in a whole batch, and then need not be sent.
    attribute_names = sorted({name for row in rows for name in row.event.attributes})
    columns = _ROW_COLUMNS | {name: _ATTRIBUTE_COLUMNS[name] for name in attribute_names}
    log_table.append_rows(connection, columns, map(_row_values, rows, repeat(attribute_names)))
    return rows


def write_dead_letters(connection: Connection, framing: Framing, messages: list[Message]) -> None:
    """Store the dead letters, and then delete or blank those that a removal of their chat covers."""
    letters = [decode_or_stop(DEAD_LETTERS, framing, message) for message in messages]
    wait_for_removals(connection)
    copy_into(connection, "turnlog_dead_letters", _DEAD_LETTER_COLUMNS, map(_dead_letter_values, letters))
    clean_letters(connection, {(letter.tenant_id, letter.chat_id) for letter in letters})


def write_entities(connection: Connection, framing: Framing, messages: list[Message]) -> None:
    """Store each entity's latest record, unless the table has a later one or a removal of its chat covers it."""
    latest = _latest_entities(framing, messages)
    values = (_entity_values(topic, record) for (topic, _), record in latest.items())
    connection.execute(_CREATE_ARRIVED)
    copy_into(connection, "arrived", _ENTITY_COLUMNS, values)
    wait_for_removals(connection)
    connection.execute(_KEEP_LATEST)
    if any(record.is_removed for record in latest.values()):
        connection.execute(_DROP_REMOVED)


def _latest_entities(framing: Framing, messages: list[Message]) -> dict[tuple[Any, Any], EntityRecord]:
    """Return the record of the highest rank for each topic and Kafka key."""
    latest: dict[tuple[Any, Any], EntityRecord] = {}
    for message in messages:
        record = decode_or_stop(ENTITIES, framing, message)
        if record.is_erased:  # the chat's tombstone deletes the entity from the table
            continue
        topic_and_key = (message.topic(), message.key())
        if topic_and_key not in latest or record.rank >= latest[topic_and_key].rank:
            latest[topic_and_key] = record
    return latest


def _entity_values(topic: str, record: EntityRecord) -> tuple[Any, ...]:
    _, _, projection = topic.rpartition(".")
    state = queryable(record.state_json)
    state_exact = None if state == record.state_json else record.state_json
    return (
        record.generation,
        record.first_sequence_number,
        record.sequence_number,
        record.tenant_id,
        projection,
        record.chat_id,
        record.key,
        record.status or None,
        state or None,
        state_exact,
        record.deferred or None,
    )


def _row_values(row: RowRecord, attribute_names: list[str]) -> tuple[Any, ...]:
    event = row.event
    payload = queryable(event.payload_json)
    payload_exact = None if payload == event.payload_json else event.payload_json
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
        payload_exact,
    )
    if not attribute_names:
        return values
    return (*values, *map(attributes.get, attribute_names))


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
