"""The queries that more than one part of the pipeline needs."""

from collections.abc import Collection, Iterator
from itertools import starmap

from turnlog.integrity.stamping import Head
from turnlog.runtime.postgres.connections import Connection, Database, fetch, microseconds
from turnlog.schemas import Event, Row
from turnlog.schemas.records.event import ATTRIBUTES, Chat, EventKey
from turnlog.schemas.records.removal import ERASED

PAGE_ROWS = 1000

# As the indexes spell it.
CHAT_KEY = "CASE WHEN chat_id IS NULL THEN '' ELSE chat_id END"

# In the order of Row's fields.
ROW_COLUMNS = f"""
    log.tenant_id, log.chat_id, coalesce(sequence_number, 0), coalesce(prev_hash, ''), coalesce(row_hash, ''),
    log.id, event_type, {microseconds("created_at")}, severity, actor_type, coalesce(payload_exact, payload::text),
    {", ".join(f"log.{name}" for name in ATTRIBUTES[:-1])}, duration_ms::float8
"""

# LATERAL with a LIMIT makes each wanted key one index probe, whatever the table's statistics say.
EVENT_BY_KEY = f"""
    LATERAL (
        SELECT * FROM harness_event_log
        WHERE tenant_id = wanted.tenant AND {CHAT_KEY} = wanted.chat AND id = wanted.id LIMIT 1
    ) AS log
"""

_ROWS_BY_KEY = f"""
    SELECT {ROW_COLUMNS}
    FROM unnest(%b::text[], %b::text[], %b::text[]) AS wanted (tenant, chat, id), {EVENT_BY_KEY}
"""

_HEADS = f"""
    SELECT wanted.tenant, wanted.chat, coalesce(last.sequence_number, 0), coalesce(last.row_hash, ''), greatest.id,
        coalesce(last.event_type = '{ERASED}', false)
    FROM unnest(%b::text[], %b::text[]) AS wanted (tenant, chat)
    CROSS JOIN LATERAL (
        SELECT id FROM harness_event_log WHERE tenant_id = wanted.tenant AND {CHAT_KEY} = wanted.chat
        ORDER BY id DESC LIMIT 1
    ) AS greatest
    LEFT JOIN LATERAL (
        SELECT sequence_number, row_hash, event_type FROM harness_event_log
        WHERE tenant_id = wanted.tenant AND chat_id = wanted.chat ORDER BY sequence_number DESC LIMIT 1
    ) AS last ON true
"""


def columns_of(keys: Collection[tuple[object, ...]]) -> list[list[object]]:
    """Tuples as the arrays that `unnest` takes."""
    return [list(column) for column in zip(*keys, strict=True)]


def events_by_key(connection: Connection, keys: Collection[EventKey]) -> dict[EventKey, Event]:
    found = fetch(connection, _ROWS_BY_KEY, columns_of(keys)) if keys else []
    return {event.key: event for event in (Row(*values).to_event() for values in found)}


def stored_heads(connection: Connection, chats: Collection[Chat]) -> dict[Chat, Head]:
    """A head for each chat; that of an unknown chat is the empty one."""
    heads = dict.fromkeys(chats, Head())
    if chats:
        for tenant_id, chat_id, *head in fetch(connection, _HEADS, columns_of(chats)):
            heads[tenant_id, chat_id] = Head(*head)
    return heads


def rows_between(database: Database, chat: Chat, after: int, until: int) -> Iterator[Row]:
    query = f"""
        SELECT {ROW_COLUMNS} FROM harness_event_log AS log
        WHERE (tenant_id, chat_id) = (%s, %s) AND sequence_number > %s AND sequence_number <= %s
        ORDER BY sequence_number
    """
    for start in range(after, until, PAGE_ROWS):
        yield from starmap(Row, database.fetch(query, [*chat, start, min(start + PAGE_ROWS, until)]))


def chat_lengths(connection: Connection, after: Chat, limit: int) -> dict[Chat, int]:
    """The next chats of all tenants, each with its last sequence number."""
    query = f"""
        WITH RECURSIVE chats (tenant, chat) AS (
            SELECT %s::text COLLATE "C", %s::text COLLATE "C"
            UNION ALL
            SELECT next.* FROM chats, LATERAL (
                SELECT tenant_id, {CHAT_KEY} FROM harness_event_log
                -- No id holds a NUL, so this is the least that follows, and the index can jump to it.
                WHERE (tenant_id, {CHAT_KEY}) >= (tenant, chat || chr(1)) ORDER BY 1, 2 LIMIT 1
            ) AS next
        )
        SELECT tenant, chat, (
            SELECT coalesce(max(sequence_number), 0) FROM harness_event_log WHERE tenant_id = tenant AND chat_id = chat
        ) FROM (SELECT * FROM chats OFFSET 1) AS found WHERE chat <> '' LIMIT %s
    """
    return {(tenant_id, chat_id): length for tenant_id, chat_id, length in fetch(connection, query, [*after, limit])}
