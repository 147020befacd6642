"""One tenant's rows, selected from Postgres a page at a time."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap
from typing import Any, NamedTuple, TypedDict, TypeVar

from turnlog.runtime.postgres.connections import Queryable, microseconds
from turnlog.runtime.postgres.log_table import CHAT_KEY, EVENT_BY_KEY, PAGE_ROWS, ROW_COLUMNS
from turnlog.schemas import ActorType, Row, Severity
from turnlog.schemas.records.event import check_id, is_id
from turnlog.schemas.times import EARLIEST_US, LATEST_US, to_datetime, to_iso, to_microseconds

T = TypeVar("T")


class Filters(TypedDict, total=False):
    """A row must match every one that is not None."""

    chat_id: str | None
    session_id: str | None
    types: str | Collection[str] | None
    severity: Severity | None
    actor_type: ActorType | None
    actor_id: str | None
    tool_call_id: str | None
    subagent_id: str | None
    job_id: str | None
    checkpoint_id: str | None
    request_id: str | None
    domain: str | None
    kind: str | None
    since: datetime | None
    before: datetime | None


SessionCursor = tuple[str, str]
"""An event id and its chat, as two chats of a session may use the same id."""


class SessionPage(NamedTuple):
    rows: list[Row]
    cursor: SessionCursor | None
    """Pass it as `after` to go on."""


class ChatExtent(NamedTuple):
    chat_id: str
    rows: int
    first_at: str
    last_at: str
    status: str | None
    """From the live summary; None until the projector has seen the chat."""

    def as_json(self) -> dict[str, Any]:
        return dict(zip(("chatId", "events", "firstAt", "lastAt", "status"), self, strict=True))


# Steps from chat to chat through the index, so its cost does not depend on their lengths.
_CHATS = f"""
    WITH RECURSIVE chats (chat_id) AS (
        SELECT min(chat_id) FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id > %(after)s
        UNION ALL
        SELECT (SELECT min(chat_id) FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id > chats.chat_id)
        FROM chats WHERE chat_id IS NOT NULL
    )
    SELECT page.chat_id, last.sequence_number, {microseconds("first.created_at")}, {microseconds("last.created_at")},
        (SELECT status FROM turnlog_entities
            WHERE (tenant_id, projection, chat_id, key) = (%(tenant)s, 'summary', page.chat_id, ''))
    FROM (SELECT chat_id FROM chats LIMIT {PAGE_ROWS}) AS page,
    LATERAL (
        SELECT created_at FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = page.chat_id
        ORDER BY sequence_number LIMIT 1
    ) AS first,
    LATERAL (
        SELECT created_at, sequence_number FROM harness_event_log
        WHERE tenant_id = %(tenant)s AND chat_id = page.chat_id ORDER BY sequence_number DESC LIMIT 1
    ) AS last
    ORDER BY page.chat_id
"""


def paged(fetch_after: Callable[[T | None], list[T]], size: int = PAGE_ROWS) -> Iterator[list[T]]:
    """Pages up to the first that is short. `fetch_after` gets the last item so far."""
    page = fetch_after(None)
    while page:
        last = page[-1]
        yield page
        page = fetch_after(last) if len(page) == size else []


@dataclass(frozen=True)
class Selection:
    database: Queryable
    tenant_id: str

    def chat_page(
        self, chat_id: str, after: int, filters: Filters, until: int | None = None, columns: str = ROW_COLUMNS
    ) -> list[tuple[Any, ...]]:
        check_id("chat_id", chat_id)
        where, parameters = self._where(filters | {"chat_id": chat_id})
        query = f"""
            SELECT {columns} FROM harness_event_log AS log
            WHERE {where} AND sequence_number > %s AND sequence_number <= %s ORDER BY sequence_number LIMIT {PAGE_ROWS}
        """
        return self.database.fetch(query, [*parameters, after, 2**63 - 1 if until is None else until])

    def chat_pages(self, chat_id: str, after: int, filters: Filters, until: int | None = None) -> Iterator[list[Row]]:
        return paged(
            lambda last: _rows(self.chat_page(chat_id, last.sequence_number if last else after, filters, until))
        )

    def query_pages(self, filters: Filters) -> Iterator[list[Row]]:
        """By chat and sequence number; then the events that belong to no chat, by id."""
        if (chat_id := filters.get("chat_id")) is not None:
            yield from self.chat_pages(chat_id, 0, filters)
            return
        yield from paged(
            lambda last: self._select(
                filters,
                "(chat_id, sequence_number) > (%s, %s) ORDER BY chat_id, sequence_number",
                [last.chat_id, last.sequence_number] if last else ["", 0],
            )
        )
        yield from paged(
            lambda last: self._select(filters, f"{CHAT_KEY} = '' AND id > %s ORDER BY id", [last.id if last else ""])
        )

    def session_page(self, session_id: str, after: SessionCursor | None, limit: int) -> SessionPage:
        order = f"id, {CHAT_KEY}"
        rows = self._select(
            {"session_id": session_id},
            f"({order}) > (%s, %s) ORDER BY {order}",
            [*(after or ("", ""))],
            limit,
        )
        return SessionPage(rows, (rows[-1].id, rows[-1].chat_id or "") if rows else after)

    def event(self, chat_id: str, event_id: str) -> Row | None:
        query = f"SELECT {ROW_COLUMNS} FROM (VALUES (%s, %s, %s)) AS wanted (tenant, chat, id), {EVENT_BY_KEY}"
        return next(iter(_rows(self.database.fetch(query, [self.tenant_id, chat_id, event_id]))), None)

    def first_sequence_number(self, chat_id: str) -> int:
        return self._end_of(chat_id, "min")

    def last_sequence_number(self, chat_id: str) -> int:
        return self._end_of(chat_id, "max")

    def _end_of(self, chat_id: str, end: str) -> int:
        where, parameters = self._where({"chat_id": chat_id})
        [(number,)] = self.database.fetch(
            f"SELECT {end}(sequence_number) FROM harness_event_log WHERE {where}", parameters
        )
        return int(number or 0)

    def count_by_type(self, filters: Filters) -> dict[str, int]:
        where, parameters = self._where(filters)
        query = f"SELECT event_type, count(*) FROM harness_event_log WHERE {where} GROUP BY 1 ORDER BY 1"
        return dict(self.database.fetch(query, parameters))

    def session_chats(self, session_id: str) -> list[str]:
        where, parameters = self._where({"session_id": session_id})
        query = f"""
            SELECT chat_id FROM harness_event_log WHERE {where} AND chat_id IS NOT NULL
            GROUP BY 1 ORDER BY min(created_at), 1
        """
        return [chat_id for (chat_id,) in self.database.fetch(query, parameters)]

    def chats(self, after: str | None = None) -> Iterator[list[ChatExtent]]:
        if after:
            check_id("after", after)

        def fetch_after(last: ChatExtent | None) -> list[ChatExtent]:
            found = self.database.fetch(
                _CHATS, {"tenant": self.tenant_id, "after": last.chat_id if last else after or ""}
            )
            return [
                ChatExtent(chat_id, rows, to_iso(start), to_iso(end), status)
                for chat_id, rows, start, end, status in found
            ]

        return paged(fetch_after)

    def _select(self, filters: Filters, rest: str, rest_parameters: list[Any], limit: int = PAGE_ROWS) -> list[Row]:
        where, parameters = self._where(filters)
        query = f"SELECT {ROW_COLUMNS} FROM harness_event_log AS log WHERE {where} AND {rest} LIMIT %s"
        return _rows(self.database.fetch(query, [*parameters, *rest_parameters, limit]))

    def _where(self, filters: Filters) -> tuple[str, list[Any]]:
        conditions: dict[str, Any] = {"tenant_id = %s": self.tenant_id}
        value: Any
        for name, value in filters.items():
            if name not in Filters.__annotations__:
                raise TypeError(f"there is no filter {name!r}; use {', '.join(Filters.__annotations__)}")
            if value is None:
                continue
            if name == "types":
                conditions["event_type = ANY(%s)"] = list(filter(is_id, [value] if isinstance(value, str) else value))
            elif name in ("since", "before"):
                conditions[f"created_at {'>=' if name == 'since' else '<'} %s"] = to_datetime(
                    min(max(to_microseconds(value), EARLIEST_US), LATEST_US)
                )
            else:
                check_id(name, value)
                conditions[f"{name} = %s"] = value
        return " AND ".join(conditions), list(conditions.values())


def _rows(found: list[tuple[Any, ...]]) -> list[Row]:
    return list(starmap(Row, found))
