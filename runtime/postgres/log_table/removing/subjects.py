"""Finding the rows that may name a user or a session, by going through all of a tenant's rows."""

import re
from collections.abc import Iterator
from itertools import chain

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY, ROWS
from turnlog.runtime.postgres.paging import Page, fetch_page, paged
from turnlog.schemas import Row
from turnlog.schemas.labels import LABELLED
from turnlog.schemas.meanings.spans import SPAN

REMINDER = "turnlog.erasure.incomplete"
"""The type of an event of no chat that lists what a subject's erasure has left, since the labels go with the chats."""

_Key = tuple[str, str]

_ROWS_PER_QUERY = 20_000
_PLAIN_TEXT = re.compile(r"[A-Za-z0-9._@-]+")

_KEY = f"({CHAT_KEY}, id)"
_FOLLOWING = f"FROM harness_event_log WHERE tenant_id = %s AND {_KEY} > (%s, %s)"
_ORDER = f"ORDER BY {CHAT_KEY}, id"
_END_OF_WINDOW = f"""
    SELECT * FROM (SELECT {CHAT_KEY} AS chat, id {_FOLLOWING} {_ORDER} LIMIT %s) AS window_of_rows
    ORDER BY chat DESC, id DESC LIMIT 1
"""
# JSON may spell even a plain letter as an escape.
_SUSPECTS = rf"""
    SELECT * {_FOLLOWING} AND {_KEY} <= (%s, %s) AND (
        %s IN (session_id, actor_id) OR event_type = '{REMINDER}' OR event_type IN ('{LABELLED}', '{SPAN}') AND (
            offloaded IS NOT NULL OR strpos(payload::text, %s) > 0 OR payload::text ~ '\\u00[2-7]'
        )
    ) {_ORDER}
"""


def plain_part(text: str) -> str:
    """Return the longest part of the text that JSON encoders leave as it is. It may be empty."""
    return max(_PLAIN_TEXT.findall(text), key=len, default="")


def rows_that_may_name(database: Queryable, tenant_id: str, subject_id: str) -> Iterator[Row]:
    """Yield the rows that have the id as their session or actor, and the labels and spans that may hold it.

    Those of no chat are among them, and so is every reminder. Each query passes a bounded number of rows, however few
    it finds.
    """
    start = ("", "")
    while ends := database.fetch(_END_OF_WINDOW, [tenant_id, *start, _ROWS_PER_QUERY]):
        [end] = ends
        yield from _suspects_between(database, tenant_id, subject_id, start, end)
        start = end


def _suspects_between(database: Queryable, tenant_id: str, subject_id: str, start: _Key, end: _Key) -> Iterator[Row]:
    def fetch_after(last: Row | None) -> Page[Row]:
        after = start if last is None else (last.chat_id or "", last.id)
        return fetch_page(database, ROWS, _SUSPECTS, [tenant_id, *after, *end, subject_id, plain_part(subject_id)])

    return chain.from_iterable(paged(fetch_after))
