"""Finding rows by the keys of their events."""

from collections.abc import Collection, Iterator
from itertools import starmap
from typing import Any

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.fragments import EVENT_BY_KEY, ROW_COLUMNS, WANTED_DELIVERIES, columns_of
from turnlog.schemas import Event, Row
from turnlog.schemas.limits import KIB, MIB
from turnlog.schemas.records.event import EventKey
from turnlog.schemas.records.resends import Earlier, Fingerprint

# The first query of a look-up brings the contents up to this size, and only measures the others.
_SMALL_BYTES = 2 * KIB
_PAGE_BYTES = 8 * MIB  # No event is larger.

_ROW_BY_KEY = f"SELECT {ROW_COLUMNS} FROM (VALUES (%s, %s, %s)) AS wanted (tenant, chat, id), {EVENT_BY_KEY}"

_ROWS_BY_KEY = f"""
    SELECT {ROW_COLUMNS}
    FROM unnest(%b::text[], %b::text[], %b::text[]) AS wanted (tenant, chat, id), {EVENT_BY_KEY}
"""

# OFFSET keeps the payload from being decompressed for each of its uses. A row with a fingerprint is not unpacked.
_CONTENTS_BY_KEY = f"""
    SELECT place, size_bytes, event_type, fingerprint, offloaded IS NOT NULL,
        CASE WHEN size_bytes <= max_bytes THEN offloaded END, CASE WHEN size_bytes <= max_bytes THEN text END
    FROM (VALUES (%s::int)) AS bound (max_bytes),
        unnest(%b::text[], %b::text[], %b::text[]) WITH ORDINALITY AS wanted (tenant, chat, id, place), {EVENT_BY_KEY},
        LATERAL (
            SELECT CASE WHEN fingerprint IS NULL THEN coalesce(payload_exact, payload::text) END AS text OFFSET 0
        ) AS exact,
        LATERAL (SELECT octet_length(text) + coalesce(octet_length(offloaded), 0) AS size_bytes) AS measured
"""

_ROWS_OF_DELIVERIES = f"""
    SELECT place, coalesce(sequence_number, 0), delivery_id IS NOT DISTINCT FROM delivery
    FROM {WANTED_DELIVERIES}, {EVENT_BY_KEY}
"""

_DELIVERED_ROWS = f"""
    SELECT place, (
        SELECT count(*) FROM harness_event_log AS near
        WHERE near.tenant_id = wanted.tenant AND near.chat_id = wanted.chat
            AND near.sequence_number BETWEEN log.sequence_number - wanted.length + 1 AND log.sequence_number
            AND starts_with(near.delivery_id, %s)
    )
    FROM unnest(%b::text[], %b::text[], %b::text[], %b::bigint[])
        WITH ORDINALITY AS wanted (tenant, chat, id, length, place), {EVENT_BY_KEY}
"""


def row_by_key(database: Queryable, key: EventKey) -> Row | None:
    """Return the row of one event, or None if it is not stored."""
    found = database.fetch(_ROW_BY_KEY, key)
    return next(starmap(Row, found), None)


def rows_by_key(database: Queryable, keys: Collection[EventKey]) -> list[Row]:
    """Return the row of each of the keys that has one."""
    if not keys:
        return []
    return list(starmap(Row, database.fetch(_ROWS_BY_KEY, columns_of(keys))))


def contents_by_key(database: Queryable, keys: Collection[EventKey]) -> Iterator[tuple[EventKey, Earlier]]:
    """Yield each of the keys that has a row, with the row's stored fingerprint or else its event.

    An event has only the fields by which a resend is told: its key, its type, its payload and `offloaded`. Large events
    are measured first, and then fetched a few megabytes at a time, so a caller that keeps none of them needs no more
    memory than that.
    """
    large: dict[EventKey, int] = {}
    for key, size_bytes, earlier in _contents(database, list(keys), _SMALL_BYTES):
        if earlier:
            yield key, earlier
        else:
            large[key] = size_bytes
    for page in _pages(large):
        yield from ((key, earlier) for key, _, earlier in _contents(database, page, _PAGE_BYTES) if earlier)


def _contents(
    database: Queryable, keys: list[EventKey], max_bytes: int
) -> Iterator[tuple[EventKey, int, Earlier | None]]:
    """Yield the key and the size of each event that is stored, and the event unless it is larger than `max_bytes`.

    An event that has a stored fingerprint comes as that, with the size 0.
    """
    if not keys:
        return
    found = database.fetch(_CONTENTS_BY_KEY, [max_bytes, *columns_of(keys)])
    for place, size_bytes, event_type, digest, is_offloaded, offloaded, payload_json in found:
        key = keys[place - 1]
        if digest:
            yield key, 0, Fingerprint(event_type, is_offloaded, digest)
            continue
        event = None
        if payload_json is not None:
            attributes = {"offloaded": offloaded} if offloaded else {}
            tenant_id, chat_id, event_id = key
            event = Event(tenant_id, chat_id, event_id, event_type, 0, "info", "system", attributes, payload_json)
        yield key, size_bytes, event


def _pages(sizes: dict[EventKey, int]) -> Iterator[list[EventKey]]:
    page: list[EventKey] = []
    page_bytes = 0
    for key, size_bytes in sizes.items():
        if page_bytes + size_bytes > _PAGE_BYTES:
            yield page
            page = []
            page_bytes = 0
        page.append(key)
        page_bytes += size_bytes
    yield page


def rows_of_deliveries(database: Queryable, deliveries: Collection[tuple[str, str, str, str]]) -> list[tuple[Any, ...]]:
    """Find the row, if any, of each delivery, which is an event's key followed by its delivery id.

    Each result holds the delivery's place in `deliveries`, from 1, the row's sequence number, and whether this very
    delivery stored the row.
    """
    if not deliveries:
        return []
    return database.fetch(_ROWS_OF_DELIVERIES, columns_of(deliveries))


def count_delivered_rows(
    database: Queryable, groups: Collection[tuple[str, str, str, int]], delivery_prefix: str
) -> list[tuple[Any, ...]]:
    """Count, in each group of consecutive rows of a chat, the rows whose delivery id has the prefix.

    A group is the key of its last row, followed by its number of rows. Each result holds the group's place in
    `groups`, from 1, and the count. A group whose last row is not stored has no result.
    """
    if not groups:
        return []
    return database.fetch(_DELIVERED_ROWS, [delivery_prefix, *columns_of(groups)])
