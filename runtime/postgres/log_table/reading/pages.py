"""Reading rows in order, a page at a time. Each page starts after the key at which the one before it ended."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY, EVENT_BY_KEY, ROWS
from turnlog.runtime.postgres.log_table.reading.filters import Filters, where_clause
from turnlog.runtime.postgres.paging import USUAL_SIZE, Page, PageSize, Shape, fetch_page, paged
from turnlog.schemas import Row
from turnlog.schemas.limits import MAX_SEQUENCE_NUMBER
from turnlog.schemas.records.event import Chat

T = TypeVar("T")


_OF_IDS = f"""
    SELECT log.* FROM (SELECT %s::text, %s::text, unnest(%b::text[])) AS wanted (tenant, chat, id), {EVENT_BY_KEY}
"""


def rows_between(database: Queryable, chat: Chat, after: int, until: int) -> Iterator[Row]:
    """Yield the chat's rows whose sequence numbers are above `after` and at most `until`."""

    def fetch_after(last: Row | None) -> Page[Row]:
        start = after if last is None else last.sequence_number
        if start >= until:
            return Page([], is_full=False)
        return chat_page(database, chat, {}, start, until, shape=ROWS)

    return chain.from_iterable(paged(fetch_after))


def chat_page(
    database: Queryable,
    chat: Chat,
    filters: Filters,
    after: int,
    until: int | None,
    *,
    shape: Shape[T],
    size: PageSize = USUAL_SIZE,
) -> Page[T]:
    """Return the chat's next matching rows after sequence number `after`, and up to `until` if given."""
    tenant_id, chat_id = chat
    if until is None:
        until = MAX_SEQUENCE_NUMBER
    between = "sequence_number > %s AND sequence_number <= %s ORDER BY sequence_number"
    candidates, parameters = _candidates(tenant_id, filters | {"chat_id": chat_id}, between, [after, until])
    return fetch_page(database, shape, candidates, parameters, size)


def chat_page_back(database: Queryable, chat: Chat, filters: Filters, before: int | None, limit: int) -> Page[Row]:
    """Return up to `limit` of the chat's matching rows, newest first, and below sequence number `before` if given."""
    tenant_id, chat_id = chat
    preceding = "sequence_number < %s ORDER BY sequence_number DESC"
    start = MAX_SEQUENCE_NUMBER if before is None else before
    candidates, parameters = _candidates(tenant_id, filters | {"chat_id": chat_id}, preceding, [start])
    return fetch_page(database, ROWS, candidates, parameters, PageSize(limit))


def chat_page_by_id(database: Queryable, chat: Chat, start: str, stop: str, limit: int) -> Page[Row]:
    """Return up to `limit` of the chat's rows whose event ids are at least `start` and below `stop`, greatest first."""
    tenant_id, chat_id = chat
    between = f"{CHAT_KEY} = %s AND id >= %s AND id < %s ORDER BY id DESC"
    candidates, parameters = _candidates(tenant_id, {}, between, [chat_id, start, stop])
    return fetch_page(database, ROWS, candidates, parameters, PageSize(limit))


def chat_page_of_ids(database: Queryable, chat: Chat, event_ids: Sequence[str]) -> Page[Row]:
    """Return the first of the chat's rows that have these event ids, in the order of `event_ids`."""
    return fetch_page(database, ROWS, _OF_IDS, [*chat, list(event_ids)])


def page_across_chats(database: Queryable, tenant_id: str, filters: Filters, last: Row | None) -> Page[Row]:
    """Return the matching rows that follow `last` by chat id and sequence number, or the first ones for None."""
    start = ["", 0] if last is None else [last.chat_id, last.sequence_number]
    following = "(chat_id, sequence_number) > (%s, %s) ORDER BY chat_id, sequence_number"
    return fetch_page(database, ROWS, *_candidates(tenant_id, filters, following, start))


def chatless_page(database: Queryable, tenant_id: str, filters: Filters, last: Row | None) -> Page[Row]:
    """Return the matching rows of no chat that follow `last` by event id, or the first ones for None."""
    start = "" if last is None else last.id
    following = f"{CHAT_KEY} = '' AND id > %s ORDER BY id"
    return fetch_page(database, ROWS, *_candidates(tenant_id, filters, following, [start]))


def page_across_tenants(database: Queryable, after: Sequence[str], size: PageSize) -> Page[Row]:
    """Return the rows that follow a tenant, a chat and an event id, in that order. No chat is the chat ''."""
    key = f"tenant_id, {CHAT_KEY}, id"
    candidates = f"SELECT * FROM harness_event_log WHERE ({key}) > (%s, %s, %s) ORDER BY {key}"
    return fetch_page(database, ROWS, candidates, after, size)


def session_page(database: Queryable, tenant_id: str, session_id: str, after: tuple[str, str], limit: int) -> Page[Row]:
    """Return up to `limit` of a session's rows, ordered by event id and chat id. `after` is such a pair."""
    following = f"(id, {CHAT_KEY}) > (%s, %s) ORDER BY id, {CHAT_KEY}"
    candidates, parameters = _candidates(tenant_id, {"session_id": session_id}, following, list(after))
    return fetch_page(database, ROWS, candidates, parameters, PageSize(limit))


def _candidates(tenant_id: str, filters: Filters, following: str, start: list[Any]) -> tuple[str, list[Any]]:
    """Return a query and its parameters. `following` is a condition with its ORDER BY, and `start` its parameters."""
    where, parameters = where_clause(tenant_id, filters)
    return f"SELECT * FROM harness_event_log WHERE {where} AND {following}", [*parameters, *start]
