"""The queue of chats in which an index is behind the log. The sink adds to it, and the indexer works it off."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from itertools import chain, compress
from typing import NamedTuple

from psycopg.errors import UndefinedFunction

from turnlog.runtime.postgres.connections import Connection, Database, Queryable
from turnlog.schemas.indexes import INDEX_KINDS, IndexKind
from turnlog.schemas.records.block import RowColumns

StaleChats = dict[str, int]
"""One tenant's chats, each with the sequence number after which it has changed. The chat "" has the rows of no chat."""

ENTRIES_PER_TURN = 200
"""A turn takes at most this many of the queue's entries."""

# One statement with flat arrays costs the sink far less than one for each tenant and index.
_ADD_MANY = """
    INSERT INTO turnlog_stale_chats (index_name, tenant_id, new_rows, chat_ids, afters)
    SELECT name, tenant, new_rows, (%b::text[])[first:last], (%b::bigint[])[first:last]
    FROM unnest(%b::text[], %b::text[], %b::integer[], %b::integer[], %b::integer[])
        AS entry (name, tenant, new_rows, first, last)
"""
_ADD = """
    INSERT INTO turnlog_stale_chats (index_name, tenant_id, chat_ids, afters, sweep_after, queued_at)
    VALUES (%s, %s, %b::text[], %b::bigint[], %s, coalesce(%s, now()))
"""
_OF_QUEUE = "(index_name, tenant_id) = (%(name)s, %(tenant)s)"
_IS_CURRENT = f"""
    SELECT FROM turnlog_indexes WHERE (name, version) = (%(name)s, %(version)s)
        AND NOT EXISTS (SELECT FROM turnlog_stale_chats WHERE {_OF_QUEUE})
"""
_IS_QUEUED = f"""
    SELECT FROM turnlog_indexes WHERE name = %(name)s
        AND EXISTS (SELECT FROM turnlog_stale_chats WHERE {_OF_QUEUE} AND %(chat)s = ANY (chat_ids))
"""
# This steps from queue to queue, so its cost does not depend on their lengths.
_QUEUES = f"""
    WITH RECURSIVE queues AS (
        (SELECT index_name, tenant_id, queued_at FROM turnlog_stale_chats ORDER BY index_name, tenant_id, place LIMIT 1)
        UNION ALL
        SELECT next.* FROM queues, LATERAL (
            SELECT index_name, tenant_id, queued_at FROM turnlog_stale_chats
            WHERE (index_name, tenant_id) > (queues.index_name, queues.tenant_id)
            ORDER BY index_name, tenant_id, place LIMIT 1
        ) AS next
    )
    SELECT index_name, tenant_id, date_part('epoch', now() - least(queued_at, oldest)), rate FROM queues, LATERAL (
        SELECT min(queued_at) AS oldest,
            coalesce(sum(new_rows) FILTER (WHERE queued_at > now() - interval '1s'), 0) AS rate
        FROM (
            SELECT queued_at, new_rows FROM turnlog_stale_chats
            WHERE (index_name, tenant_id) = (queues.index_name, queues.tenant_id)
            ORDER BY place DESC LIMIT {ENTRIES_PER_TURN}
        ) AS latest
    ) AS recent
"""
_ADD_TURN = f"""
    INSERT INTO turnlog_index_turns SELECT %(name)s, %(tenant)s
    WHERE NOT EXISTS (SELECT FROM turnlog_index_turns WHERE {_OF_QUEUE}) ON CONFLICT DO NOTHING
"""
_TAKE_TURN = f"SELECT FROM turnlog_index_turns WHERE {_OF_QUEUE} FOR UPDATE"
_TAKE_ENTRIES = f"""
    DELETE FROM turnlog_stale_chats WHERE {_OF_QUEUE} AND place = ANY (ARRAY(
        SELECT place FROM turnlog_stale_chats WHERE {_OF_QUEUE} ORDER BY place LIMIT {ENTRIES_PER_TURN}
    )) RETURNING chat_ids, afters, sweep_after, queued_at
"""


class Queue(NamedTuple):
    """One tenant's entries for one index."""

    index_name: str
    tenant_id: str
    age_s: float
    """How long the oldest has waited."""
    rows_per_s: int
    """How many of the tenant's rows came with the entries of the last second."""


class Entry(NamedTuple):
    """One entry of a queue, as the table `turnlog_stale_chats` describes it."""

    chat_ids: list[str]
    afters: list[int]
    sweep_after: str | None
    queued_at: datetime


def note_new_rows(connection: Connection, rows: RowColumns) -> None:
    """Queue the chats of the rows for each index that reads one of them, in the transaction that stores the rows."""
    counts = Counter(rows.tenant_ids)
    chat_ids: list[str] = []
    afters: list[int] = []
    entries = []
    for kind in INDEX_KINDS:
        for tenant_id, chats in _stale_by_tenant(kind, rows).items():
            entries.append((kind.name, tenant_id, counts[tenant_id], len(afters) + 1, len(afters) + len(chats)))
            chat_ids += chats
            afters += chats.values()
    if entries:
        columns = map(list, zip(*entries, strict=True))
        connection.execute(_ADD_MANY, list(chain([chat_ids, afters], columns)), prepare=False)


def _stale_by_tenant(kind: IndexKind, rows: RowColumns) -> dict[str, StaleChats]:
    is_read = list(map(kind.types.__contains__, rows.event_types))
    chats = list(compress(zip(rows.tenant_ids, rows.chat_ids, strict=True), is_read))
    numbers = list(compress(rows.sequence_numbers, is_read))
    # Going backwards leaves each chat's first number, with no Python step for each row.
    firsts = dict(zip(reversed(chats), reversed(numbers), strict=True))
    stale: dict[str, StaleChats] = {}
    for (tenant_id, chat_id), number in firsts.items():
        stale.setdefault(tenant_id, {})[chat_id] = max(number - 1, 0)
    return stale


def add_stale(
    connection: Connection,
    kind: IndexKind,
    tenant_id: str,
    chats: Mapping[str, int],
    sweep_after: str | None = None,
    since: datetime | None = None,
) -> None:
    """Queue the chats, and with `sweep_after` all those of the tenant that have a greater id too.

    `since` is when they became stale, if that was before now.
    """
    entry = [kind.name, tenant_id, list(chats), list(chats.values()), sweep_after, since]
    connection.execute(_ADD, entry, prepare=False)


def is_current(database: Queryable, kind: IndexKind, tenant_id: str) -> bool:
    """Tell whether the index covers every row that the tenant has in the log."""
    return bool(database.fetch(_IS_CURRENT, {"name": kind.name, "version": kind.version, "tenant": tenant_id}))


def is_queued(database: Queryable, kind: IndexKind, tenant_id: str, chat_id: str) -> bool:
    """Tell whether an indexer has still to deal with the chat. An index that none has ever begun has nothing to do."""
    return bool(database.fetch(_IS_QUEUED, {"name": kind.name, "tenant": tenant_id, "chat": chat_id}))


def queues(database: Queryable) -> list[Queue]:
    """Return every queue that has an entry."""
    return [Queue(*values) for values in database.fetch(_QUEUES)]


def index_lag(connection: Connection) -> tuple[int, float] | None:
    """Return about how many rows wait for the indexer and for how many seconds, or None if none has ever run."""
    try:
        return connection.execute("SELECT * FROM turnlog_index_lag()", prepare=False).fetchone()
    except UndefinedFunction:  # The log is still to be migrated.
        return None


def add_turn(database: Database, kind: IndexKind, tenant_id: str) -> None:
    """Make the row that `take_turn` locks. Do so outside the turn, or another indexer would wait to make it too."""
    database.connection.execute(_ADD_TURN, {"name": kind.name, "tenant": tenant_id}, prepare=False)


def take_turn(database: Database, kind: IndexKind, tenant_id: str, *, wait: bool = False) -> bool:
    """Keep other indexers from the tenant's part of the index until this transaction ends.

    It returns False if the tenant has never had a turn, or if another indexer has it and this one is not to `wait`.
    """
    turn = {"name": kind.name, "tenant": tenant_id}
    return bool(database.fetch(_TAKE_TURN if wait else f"{_TAKE_TURN} SKIP LOCKED", turn))


def take_entries(database: Database, kind: IndexKind, tenant_id: str) -> list[Entry]:
    """Delete the oldest entries of the tenant's queue, and return them."""
    return [Entry(*values) for values in database.fetch(_TAKE_ENTRIES, {"name": kind.name, "tenant": tenant_id})]
