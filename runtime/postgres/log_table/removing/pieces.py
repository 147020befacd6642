"""Deleting what a tombstone covers a piece at a time, before that tombstone is stored.

Rows go from the head down, so that what is left is always the chat as it once was, with no gap. The last piece of each
table is left to the tombstone's own transaction, like the whole of a small chat.
"""

from collections.abc import Collection
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from turnlog.runtime.postgres.connections import Connection, fetch
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY, columns_of
from turnlog.runtime.postgres.log_table.removing.removal import delete_chat_rows, delete_numbered_rows
from turnlog.runtime.postgres.paging import PAGE_BYTES, PAGE_ROWS
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.row import RowRecord

# What a deletion costs depends on the size that a value has on disk, which Postgres knows without reading it.
_ROW_SIZE = "pg_column_size(payload) + coalesce(pg_column_size(payload_exact), 0)"
_OF_CHAT = "tenant_id = %(tenant_id)s AND chat_id = %(chat_id)s"

# Each of these selects the `place` and the size of the next items to delete.
_NUMBERED_ROWS = f"""
    SELECT sequence_number AS place, {_ROW_SIZE} FROM harness_event_log
    WHERE {_OF_CHAT}
        AND sequence_number < coalesce((SELECT gone_from FROM turnlog_removals WHERE {_OF_CHAT}), %(number)s)
    ORDER BY sequence_number DESC LIMIT %(limit)s
"""
_CHATLESS_ROWS = f"""
    SELECT id AS place, {_ROW_SIZE} FROM harness_event_log
    WHERE tenant_id = %(tenant_id)s AND {CHAT_KEY} = '' ORDER BY id LIMIT %(limit)s
"""
_ENTITIES = f"""
    SELECT entity.* FROM turnlog_projections, LATERAL (
        SELECT ctid AS place, coalesce(pg_column_size(state), 0) + coalesce(pg_column_size(state_exact), 0)
        FROM turnlog_entities WHERE {_OF_CHAT} AND projection = name AND first_sequence_number < %(number)s
        ORDER BY key LIMIT %(limit)s
    ) AS entity LIMIT %(limit)s
"""
_LETTERS = f"""
    SELECT ctid AS place, pg_column_size(record) FROM turnlog_dead_letters
    WHERE {_OF_CHAT} AND rejected_at <= %(letters_until)s AND code <> 'chat_erased' ORDER BY event_id LIMIT %(limit)s
"""
_DELETE = "DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT place FROM ({items}) AS piece))"

# Until the tombstone is stored, the removal is neither closed nor recent, so nobody takes it for finished.
_BEGIN = f"""
    INSERT INTO turnlog_removals (tenant_id, chat_id, sequence_number, gone_from, is_closed, removed_at, tombstone)
    SELECT %(tenant_id)s, %(chat_id)s, after_head, after_head, false, 'epoch', %(tombstone)s FROM (
        SELECT coalesce(max(sequence_number), 0) + 1 AS after_head FROM harness_event_log
        WHERE {_OF_CHAT} AND sequence_number < %(number)s
    ) AS chat WHERE NOT EXISTS (SELECT FROM turnlog_removals WHERE {_OF_CHAT} AND gone_from IS NOT NULL)
    ON CONFLICT (tenant_id, chat_id) DO UPDATE
    SET sequence_number = excluded.sequence_number, gone_from = excluded.gone_from, tombstone = excluded.tombstone
"""
# Rows of no chat have no numbers, so a removal of them that breaks off does no harm, and the next one finishes it.
_HALF_REMOVED = "gone_from IS NOT NULL AND chat_id <> ''"


class Removal(NamedTuple):
    """What one tombstone covers."""

    tenant_id: str
    chat_id: str
    number: int
    """The tombstone's sequence number."""
    letters_until: datetime
    is_partial: bool
    """Whether the tombstone lists its rows. Those are few, so only its dead letters can need pieces."""
    tombstone: bytes
    """The tombstone's row, in MessagePack."""


def is_large(connection: Connection, removal: Removal) -> bool:
    """Tell whether there is more to delete than a tombstone's transaction should."""
    return any(_full_piece(connection, items, removal) for items in _kinds_of_items(removal))


def delete_piece(connection: Connection, removal: Removal) -> bool:
    """Delete one piece in the caller's transaction, and return True, unless the removal is no longer large."""
    for items in _kinds_of_items(removal):
        if places := _full_piece(connection, items, removal):
            if not removal.is_partial:
                connection.execute(_BEGIN, removal._asdict(), prepare=False)
            _delete(connection, items, removal, places)
            return True
    return False


def half_removed(connection: Connection, chats: Collection[Chat]) -> list[Chat]:
    """Return those of the chats that have lost pieces, and whose tombstones are not stored yet."""
    query = f"""
        SELECT tenant, chat FROM unnest(%b::text[], %b::text[]) AS wanted (tenant, chat), LATERAL (
            SELECT FROM turnlog_removals WHERE tenant_id = tenant AND chat_id = chat AND {_HALF_REMOVED} LIMIT 1
        ) AS removal
    """
    return [(tenant_id, chat_id) for tenant_id, chat_id in fetch(connection, query, columns_of(chats))]


def awaited_tombstones(connection: Connection) -> list[RowRecord]:
    """Return the tombstone of every chat that is half removed."""
    found = fetch(connection, f"SELECT tombstone FROM turnlog_removals WHERE {_HALF_REMOVED}")
    return [msgspec.msgpack.decode(tombstone, type=RowRecord) for (tombstone,) in found]


def abandon_removal(connection: Connection, removal: Removal) -> None:
    """Let a half-removed chat be read, and removed anew, as it is."""
    statement = f"UPDATE turnlog_removals SET gone_from = NULL, tombstone = NULL WHERE {_OF_CHAT}"
    connection.execute(statement, removal._asdict())


def _kinds_of_items(removal: Removal) -> tuple[str, ...]:
    if removal.is_partial:
        return (_LETTERS,)
    return (_NUMBERED_ROWS, _ENTITIES, _LETTERS) if removal.chat_id else (_CHATLESS_ROWS, _LETTERS)


def _full_piece(connection: Connection, items: str, removal: Removal) -> list[Any]:
    """Return the places of the items of the next piece, or none if no item would be left after it."""
    found = fetch(connection, items, removal._asdict() | {"limit": PAGE_ROWS + 1})
    bytes_before = accumulate((size for _, size in found), initial=0)
    places = [place for (place, _), before in zip(found[:PAGE_ROWS], bytes_before, strict=False) if before < PAGE_BYTES]
    return places if len(places) < len(found) else []


def _delete(connection: Connection, items: str, removal: Removal, places: list[Any]) -> None:
    if items == _NUMBERED_ROWS:
        delete_numbered_rows(connection, removal.tenant_id, removal.chat_id, places[-1], places[0])
    elif items == _CHATLESS_ROWS:
        delete_chat_rows(connection, removal.tenant_id, removal.chat_id, places)
    else:
        table = "turnlog_entities" if items == _ENTITIES else "turnlog_dead_letters"
        parameters = removal._asdict() | {"limit": len(places)}
        connection.execute(_DELETE.format(table=table, items=items), parameters, prepare=False)
