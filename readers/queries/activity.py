"""A tenant's chats, the latest first, from their live summaries."""

from collections.abc import Iterator
from itertools import chain, starmap
from typing import Any, NamedTuple

from turnlog.readers.queries.selection import Selection, paged
from turnlog.schemas.records.event import check_id

_PAGE_CHATS = 100


class Activity(NamedTuple):
    last_at: str
    chat_id: str
    status: str
    events: int
    errors: int
    is_run: bool

    def as_json(self) -> dict[str, Any]:
        return dict(zip(("lastAt", "chatId", "status", "events", "errors", "isRun"), self, strict=True))


def latest_chats(
    selection: Selection, search: str | None, status: str | None, only_runs: bool, before: tuple[str, str] | None
) -> Iterator[Activity]:
    is_run = "state->'byType'->'RunStarted' IS NOT NULL"
    filters = {
        "tenant_id = %s": selection.tenant_id,
        "status = %s": status,
        'strpos(lower(chat_id), lower(%s COLLATE "C")) > 0': search,
    }
    given = {condition: value for condition, value in filters.items() if value}
    for value in (*given.values(), *(before or ())):
        check_id("a filter", value)
    query = f"""
        SELECT last_at, chat_id, status, sequence_number, (state->>'errors')::bigint, {is_run} FROM turnlog_entities
        WHERE {" AND ".join(given)} AND {is_run if only_runs else "true"}
            AND last_at IS NOT NULL AND (last_at, chat_id) < (%s, %s)
        ORDER BY last_at DESC, chat_id DESC LIMIT {_PAGE_CHATS}
    """

    def fetch_after(last: Activity | None) -> list[Activity]:
        start = last[:2] if last else before or ("~", "")
        return list(starmap(Activity, selection.database.fetch(query, [*given.values(), *start])))

    return chain.from_iterable(paged(fetch_after, _PAGE_CHATS))
