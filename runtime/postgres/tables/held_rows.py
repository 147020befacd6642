"""The table of held rows.

A chat is *set aside* while it has held rows: rows that the stamper has made, but whose places in the log table
something else has taken. They are the chat's true continuation, so the stamper reads them as a part of the log.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from turnlog.integrity.stamping import Head, closes
from turnlog.runtime.postgres.connections import Connection, Queryable, fetch
from turnlog.schemas import InvalidEventError
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.records.event import Chat, Event, EventKey
from turnlog.schemas.records.row import RowRecord

SET_ASIDE = "the chat is set aside, and its new rows are held until you run `turnlog mend`"
"""What an error says of a chat that has held rows."""

_ROWS_AT_ONCE = 50

_CHATS = """
    WITH RECURSIVE chats AS (
        (SELECT tenant_id, chat_id FROM turnlog_held_rows ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT next.* FROM chats, LATERAL (
            -- No id holds a NUL, so this is the least that follows, and the index can jump to it.
            SELECT tenant_id, chat_id FROM turnlog_held_rows
            WHERE (tenant_id, chat_id) >= (chats.tenant_id, chats.chat_id || chr(1)) ORDER BY 1, 2 LIMIT 1
        ) AS next
    )
    SELECT * FROM chats
"""
_COLUMNS = "place, sequence_number, prev_hash, row_hash, event"
_OF_CHAT = "FROM turnlog_held_rows WHERE (tenant_id, chat_id) = (%(tenant)s, %(chat)s)"
_HEAD = f"""
    SELECT sequence_number, row_hash, (SELECT max(id) {_OF_CHAT}), closes_chat {_OF_CHAT} ORDER BY place DESC LIMIT 1
"""
_FIRST_NUMBER = f"SELECT sequence_number {_OF_CHAT} ORDER BY place LIMIT 1"
_BY_KEY = f"SELECT event {_OF_CHAT} AND id = %(id)s ORDER BY place DESC LIMIT 1"
_PAGE = f"SELECT {_COLUMNS} {_OF_CHAT} AND place > %(after)s ORDER BY place LIMIT {_ROWS_AT_ONCE}"
_HOLD = """
    INSERT INTO turnlog_held_rows (tenant_id, chat_id, id, sequence_number, prev_hash, row_hash, event, closes_chat)
    VALUES (%s, %s, %s, %s, %b, %b, %b, %s)
"""


def lock(connection: Connection, mode: Literal["ROW EXCLUSIVE", "SHARE ROW EXCLUSIVE"]) -> None:
    """Lock the table until the transaction ends. Sinks share the first mode, and the second holds them all off."""
    connection.execute(f"LOCK TABLE turnlog_held_rows IN {mode} MODE")


def chats_set_aside(connection: Connection) -> set[Chat]:
    """Return the chats that have held rows. The cost does not depend on how many rows they have."""
    return {(tenant_id, chat_id) for tenant_id, chat_id in fetch(connection, _CHATS)}


def first_number(database: Queryable, chat: Chat) -> int | None:
    """Return the number of the chat's oldest held row, or None if the chat is not set aside."""
    found = database.fetch(_FIRST_NUMBER, _named(chat))
    return int(found[0][0]) if found else None


def hold(connection: Connection, rows: Collection[RowRecord]) -> None:
    """Add the rows, in this order."""
    values = [
        (*row.event.key, row.sequence_number, row.prev_hash, row.row_hash, EVENTS.encode(row.event), closes(row.event))
        for row in rows
    ]
    connection.cursor().executemany(_HOLD, values)


def held_head(connection: Connection, chat: Chat, stored: Head) -> Head:
    """Return the head of a chat that is set aside, given the head that it has in the log table."""
    [(sequence_number, row_hash, greatest_id, is_closed)] = fetch(connection, _HEAD, _named(chat))
    return Head(sequence_number, row_hash, max(greatest_id, stored.greatest_id), is_closed)


def held_events(connection: Connection, keys: Collection[EventKey]) -> Iterator[Event]:
    """Yield the held events that have any of these keys."""
    chats = chats_set_aside(connection)
    for tenant_id, chat_id, event_id in keys:
        if (tenant_id, chat_id) in chats:
            found = fetch(connection, _BY_KEY, _named((tenant_id, chat_id)) | {"id": event_id})
            with suppress(InvalidEventError):  # The sink has not written such a row, and it must not stop the stamper.
                yield from (EVENTS.decode(event) for (event,) in found)


def rows_of(connection: Connection, chat: Chat) -> Iterator[RowRecord]:
    """Yield the chat's held rows in order."""
    after = 0
    while page := fetch(connection, _PAGE, _named(chat) | {"after": after}):
        yield from map(_row_of, page)
        after = page[-1][0]


def take_oldest(connection: Connection, chat: Chat) -> list[RowRecord]:
    """Delete a few of the chat's oldest held rows, and return them in order."""
    page = fetch(connection, _PAGE, _named(chat) | {"after": 0})
    connection.execute("DELETE FROM turnlog_held_rows WHERE place = ANY(%s)", [[place for place, *_ in page]])
    return list(map(_row_of, page))


def _row_of(values: Sequence[Any]) -> RowRecord:
    _, sequence_number, prev_hash, row_hash, event = values
    return RowRecord(sequence_number, prev_hash, row_hash, EVENTS.decode(event))


def _named(chat: Chat) -> dict[str, object]:
    tenant_id, chat_id = chat
    return {"tenant": tenant_id, "chat": chat_id}
