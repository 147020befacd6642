"""Listing chats, and finding where each begins and ends."""

from collections.abc import Collection
from typing import Any, Literal

from turnlog.integrity.stamping import Head
from turnlog.runtime.postgres.connections import Connection, Queryable, fetch, microseconds
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY, columns_of
from turnlog.runtime.postgres.log_table.names import LOG
from turnlog.runtime.postgres.log_table.reading.filters import where_clause
from turnlog.runtime.postgres.log_table.sight import require_every_tenant
from turnlog.runtime.postgres.paging import PAGE_ROWS
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.removal import ERASED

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
        WHERE tenant_id = wanted.tenant AND chat_id = wanted.chat
            -- An inserted row can have a number or a hash on which no row can be built.
            AND sequence_number BETWEEN 1 AND {2**62} AND length(row_hash) = 32
        ORDER BY sequence_number DESC LIMIT 1
    ) AS last ON true
"""

# The next two queries step from chat to chat through an index, so their cost does not depend on the chats' lengths.
_LENGTHS = f"""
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

_EXTENTS = f"""
    WITH RECURSIVE chats (chat_id) AS (
        SELECT min(chat_id) FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id > %(after)s
        UNION ALL
        SELECT (SELECT min(chat_id) FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id > chats.chat_id)
        FROM chats WHERE chat_id IS NOT NULL
    )
    SELECT page.chat_id, last.sequence_number,
        {microseconds("least(first.created_at, last.created_at, summary.first_at, scanned.first_at)")},
        {microseconds("greatest(first.created_at, last.created_at, summary.last_at, scanned.last_at)")},
        summary.status
    FROM (SELECT chat_id FROM chats LIMIT {PAGE_ROWS}) AS page
    CROSS JOIN LATERAL (
        SELECT created_at, sequence_number FROM harness_event_log
        WHERE tenant_id = %(tenant)s AND chat_id = page.chat_id ORDER BY sequence_number LIMIT 1
    ) AS first
    CROSS JOIN LATERAL (
        SELECT created_at, sequence_number FROM harness_event_log
        WHERE tenant_id = %(tenant)s AND chat_id = page.chat_id ORDER BY sequence_number DESC LIMIT 1
    ) AS last
    LEFT JOIN LATERAL (
        SELECT status, deferred, (state->>'firstAt')::timestamptz AS first_at, last_at::timestamptz
        FROM turnlog_entities WHERE (tenant_id, projection, chat_id, key) = (%(tenant)s, 'summary', page.chat_id, '')
            -- A summary that has not reached the first row is one of rows that have been removed.
            AND sequence_number >= first.sequence_number
        LIMIT 1
    ) AS summary ON true
    CROSS JOIN LATERAL (
        SELECT min(created_at) AS first_at, max(created_at) AS last_at FROM harness_event_log
        WHERE summary.deferred IS NOT NULL AND tenant_id = %(tenant)s AND chat_id = page.chat_id
    ) AS scanned
    ORDER BY page.chat_id
"""

_SCANNED = f"""
    SELECT {microseconds("max(created_at)")}, max(sequence_number), bool_or(event_type = 'RunStarted')
    FROM harness_event_log WHERE tenant_id = %s AND chat_id = %s HAVING count(*) > 0
"""


def stored_heads(connection: Connection, chats: Collection[Chat]) -> dict[Chat, Head]:
    """Return the head of each chat. A chat with no rows gets the empty head."""
    if not chats:
        return {}
    heads = dict.fromkeys(chats, Head())
    found = fetch(connection, _HEADS, columns_of(chats))
    for tenant_id, chat_id, sequence_number, row_hash, greatest_id, is_closed in found:
        heads[tenant_id, chat_id] = Head(sequence_number, row_hash, greatest_id, is_closed)
    return heads


def chat_lengths(connection: Connection, after: Chat, limit: int) -> dict[Chat, int]:
    """Return up to `limit` chats that follow `after`, across all tenants, each with its last sequence number."""
    found = fetch(connection, _LENGTHS, [*after, limit])
    require_every_tenant(connection, LOG)
    return {(tenant_id, chat_id): length for tenant_id, chat_id, length in found}


def chat_extents(database: Queryable, tenant_id: str, after: str) -> list[tuple[Any, ...]]:
    """Return a page of the tenant's chats whose ids follow `after`, in order.

    Each result holds the chat's id, its last sequence number, its earliest and latest time in microseconds, and the
    status of its live summary, if any. The times are the summary's, widened by those of the first and the last row,
    which the projector may not have reached. Only a chat whose summary is deferred has all its rows read.
    """
    return database.fetch(_EXTENTS, {"tenant": tenant_id, "after": after})


def scan_chat(database: Queryable, tenant_id: str, chat_id: str) -> list[tuple[Any, ...]]:
    """Read all of a chat's rows for its latest time in microseconds, its last sequence number and whether it is a run.

    There is one result, or none if the chat has no rows.
    """
    return database.fetch(_SCANNED, [tenant_id, chat_id])


def session_chats(database: Queryable, tenant_id: str, session_id: str) -> list[str]:
    """Return the ids of the chats that have a row of the session, ordered by the time of the earliest such row."""
    where, parameters = where_clause(tenant_id, {"session_id": session_id})
    query = f"""
        SELECT chat_id FROM harness_event_log WHERE {where} AND chat_id IS NOT NULL
        GROUP BY 1 ORDER BY min(created_at), 1
    """
    return [chat_id for (chat_id,) in database.fetch(query, parameters)]


def first_sequence_number(database: Queryable, tenant_id: str, chat_id: str) -> int:
    """Return the sequence number of the chat's first stored row, or 0 if it has no rows."""
    return _end_of_chat(database, tenant_id, chat_id, "min")


def last_sequence_number(database: Queryable, tenant_id: str, chat_id: str) -> int:
    """Return the sequence number of the chat's head, or 0 if it has no rows."""
    return _end_of_chat(database, tenant_id, chat_id, "max")


def _end_of_chat(database: Queryable, tenant_id: str, chat_id: str, aggregate: Literal["min", "max"]) -> int:
    where, parameters = where_clause(tenant_id, {"chat_id": chat_id})
    query = f"SELECT {aggregate}(sequence_number) FROM harness_event_log WHERE {where}"
    [(number,)] = database.fetch(query, parameters)
    return int(number or 0)
