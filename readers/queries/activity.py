"""A tenant's chats, the latest first, from their live summaries."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from heapq import merge
from itertools import chain
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NamedTuple

from turnlog.projections.fields import State
from turnlog.readers.queries.chat_filters import ChatFilters, ChatQuery
from turnlog.readers.queries.selection import Selection
from turnlog.runtime.postgres.connections import microseconds
from turnlog.runtime.postgres.log_table.reading.chats import scan_chat
from turnlog.runtime.postgres.paging import Page, paged
from turnlog.schemas import InvalidEventError
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.periods import time_of
from turnlog.schemas.records.entity import DEFERRED_STATUS
from turnlog.schemas.records.event import check_id
from turnlog.schemas.times import EARLIEST_US, LATEST_US, to_iso, to_microseconds

Place = tuple[str, str]
"""A chat's `last_at` and its id, by which a list goes on after it."""

PAGE_CHATS = 100
"""One query fetches this many, each of which may have 64 KiB of tags."""

# Times may be compared as text, and this is later than any other in either form.
_AFTER_EVERY_CHAT = ("infinity", "")
_place = attrgetter("last_at", "chat_id")

_COLUMNS = f"""
    {microseconds("chat.last_at")}, {microseconds("chat.first_at")},
    chat.chat_id, chat.status, chat.events, chat.errors, chat.is_run, chat.user_id, chat.session_id, chat.tags
"""
# These are the summaries of release 0.1.0 that the projector has not folded again. They have no labels.
_NOT_LISTED = """
    (
        SELECT tenant_id, chat_id, user_id, session_id, '{}'::jsonb AS tags, status,
            (state->>'firstAt')::timestamptz AS first_at, last_at::timestamptz, last_at AS last_at_text,
            sequence_number AS events, (state->>'errors')::bigint AS errors,
            state->'byType'->'RunStarted' IS NOT NULL AS is_run
        FROM turnlog_entities WHERE last_at IS NOT NULL AND listed_at IS NULL
    ) AS chat
"""
_DEFERRED_CHATS = "SELECT chat_id FROM turnlog_chats WHERE tenant_id = %s AND status = %s"
_GIVEN_CHATS = """
    json_to_recordset(%(chats)s::json) AS chat (
        tenant_id text, chat_id text COLLATE "C", user_id text, session_id text, tags jsonb, status text,
        first_at timestamptz, last_at timestamptz, events bigint, errors bigint, is_run boolean
    )
"""


class Activity(NamedTuple):
    """What a chat's live summary says of it, for a list of chats."""

    last_at: str
    chat_id: str
    status: str
    events: int
    errors: int | None
    """None if the summary is deferred, as the status then says."""
    is_run: bool
    first_at: str | None = None
    """None if the summary is deferred."""
    user_id: str | None = None
    session_id: str | None = None
    tags: Mapping[str, str] = MappingProxyType({})

    def as_json(self) -> dict[str, Any]:
        """Return the fields under their JSON names."""
        return {
            "lastAt": self.last_at,
            "chatId": self.chat_id,
            "status": self.status,
            "events": self.events,
            "errors": self.errors,
            "isRun": self.is_run,
            "firstAt": self.first_at,
            "userId": self.user_id,
            "sessionId": self.session_id,
            "tags": dict(self.tags),
        }


class _Source(NamedTuple):
    """One of the three relations that together have each chat once."""

    relation: str
    """What follows FROM."""
    last_at: str
    """The column that has a chat's latest time."""
    ordered_by: str
    """The same time, in the column that an index orders."""


def find_chats(
    selection: Selection, filters: ChatFilters, after: Place | None, fold_summary: Callable[[str], State]
) -> Iterator[Activity]:
    """Yield the tenant's matching chats, the most recently active first.

    `fold_summary` gives a chat's summary from its rows. It is asked only for the labels of one that is deferred.
    """
    query = ChatQuery(selection, filters)
    start = start_of(query, after)
    sources, parameters = _sources(selection, query, filters, fold_summary)

    def pages(source: _Source) -> Iterator[Activity]:
        relation, last_at, ordered_by = source
        statement = f"""
            SELECT {_COLUMNS} FROM {relation}
            WHERE {query.where(last_at)} AND ({ordered_by}, chat.chat_id) < (%(last_at)s, %(chat)s)
                AND {ordered_by} <= %(last_at)s
            ORDER BY {ordered_by} DESC, chat.chat_id DESC LIMIT {PAGE_CHATS}
        """

        def fetch_after(last: Activity | None) -> Page[Activity]:
            time, chat_id = start if last is None else _place(last)
            found = selection.database.fetch(statement, parameters | {"last_at": time, "chat": chat_id})
            return Page([_activity(*values) for values in found], is_full=len(found) == PAGE_CHATS)

        return chain.from_iterable(paged(fetch_after))

    return merge(*map(pages, sources), key=_place, reverse=True)


def find_chat_ids(selection: Selection, filters: ChatFilters, fold_summary: Callable[[str], State]) -> list[str]:
    """Return the ids of the chats that `find_chats` yields. One statement reads them, so no chat moves meanwhile."""
    query = ChatQuery(selection, filters)
    sources, parameters = _sources(selection, query, filters, fold_summary)
    matching = " UNION ALL ".join(
        f"SELECT chat.chat_id, {source.last_at} AS last_at FROM {source.relation} WHERE {query.where(source.last_at)}"
        for source in sources
    )
    statement = f"SELECT chat_id FROM ({matching}) AS chat WHERE last_at IS NOT NULL ORDER BY last_at DESC, 1 DESC"
    return [chat_id for (chat_id,) in selection.database.fetch(statement, parameters)]


def _sources(
    selection: Selection, query: ChatQuery, filters: ChatFilters, fold_summary: Callable[[str], State]
) -> tuple[list[_Source], dict[str, Any]]:
    """Return the relations that may have a matching chat, and the parameters of a query on them."""
    sources = [_Source(query.source, query.last_at, query.last_at)]
    parameters = dict(query.parameters)
    if not query.labels:
        sources.append(_Source(_NOT_LISTED, "chat.last_at", "chat.last_at_text"))
    if filters.get("status") in (None, DEFERRED_STATUS) and (deferred := _deferred(selection, query, fold_summary)):
        sources.append(_Source(_GIVEN_CHATS, "chat.last_at", "chat.last_at"))
        parameters["chats"] = to_json(deferred)
    return sources, parameters


def start_of(query: ChatQuery, after: Place | None) -> Place:
    """Return the place after which a list begins. It raises InvalidEventError if `after` is none."""
    place = _checked_place(after)
    before = query.parameters.get("before")
    if not isinstance(before, datetime) or not EARLIEST_US <= to_microseconds(before) <= LATEST_US:
        return place
    # Postgres begins its scan at the place, and would pass over every chat between that and `before`.
    return min(place, (to_iso(to_microseconds(before)), ""))


def _checked_place(after: Place | None) -> Place:
    if after is None:
        return _AFTER_EVERY_CHAT
    last_at, chat_id = after
    check_id("after", chat_id)
    time = time_of(last_at)
    if time is None or not EARLIEST_US <= to_microseconds(time) <= LATEST_US:
        raise InvalidEventError(f"after: {last_at!r} is no time in the years 1 to 9999")
    return to_iso(to_microseconds(time)), chat_id


def _activity(last_us: int, first_us: int | None, *values: Any) -> Activity:
    chat_id, status, events, errors, is_run, *labels = values
    first_at = None if first_us is None else to_iso(first_us)
    return Activity(to_iso(last_us), chat_id, status, events, errors, is_run, first_at, *labels)


def _deferred(selection: Selection, query: ChatQuery, fold_summary: Callable[[str], State]) -> list[dict[str, Any]]:
    """Return the chats with the wanted tags whose summaries are deferred, as rows of `turnlog_chats`."""
    chats = []
    for (chat_id,) in selection.database.fetch(_DEFERRED_CHATS, [selection.tenant_id, DEFERRED_STATUS]):
        summary = fold_summary(chat_id) if query.labels else {}
        tags = summary.get("tags", {})
        if not query.labels.tags.items() <= tags.items():
            continue
        for last_us, events, is_run in scan_chat(selection.database, selection.tenant_id, chat_id):
            chat = {"tenant_id": selection.tenant_id, "chat_id": chat_id, "status": DEFERRED_STATUS}
            chat |= {"user_id": summary.get("userId"), "session_id": summary.get("sessionId"), "tags": tags}
            chats.append(chat | {"last_at": to_iso(last_us), "events": events, "is_run": is_run})
    return chats
