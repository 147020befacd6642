"""The reads of the log that fill the search index, and that show its hits."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from turnlog.runtime.postgres.connections import Queryable, microseconds
from turnlog.runtime.postgres.log_table.fragments import ROW_COLUMNS, ROW_SIZE, ROWS
from turnlog.runtime.postgres.paging import Page, PageSize, Shape, fetch_page
from turnlog.schemas import Row
from turnlog.schemas.indexes import TextKind

_ROWS_PER_PAGE = 5000

# OFFSET keeps Postgres from reordering the join, so the rows come chat by chat.
_NEW_ROWS = """
    SELECT log.* FROM unnest(%b::text[], %b::bigint[]) AS wanted (chat, after), LATERAL (
        SELECT * FROM harness_event_log
        WHERE tenant_id = %s AND chat_id = wanted.chat AND sequence_number > wanted.after AND event_type = ANY (%s)
        ORDER BY sequence_number OFFSET 0
    ) AS log
"""
_MATCHES = f"""
    SELECT log.*, hit.part, hit.sequence_number AS first_number, {microseconds("hit.created_at")} AS hit_us,
        hit.kind AS hit_kind, hit.role, text.state
    FROM turnlog_search(%s, %s, %s, %s, %s::integer, %s, %s, %s::bigint, %s::integer) AS hit, LATERAL (
        SELECT tenant_id, last_number, state FROM turnlog_search_texts
        WHERE (tenant_id, chat_id, key, piece) = (%s, hit.chat_id COLLATE "C", hit.key COLLATE "C", 0) LIMIT 1
    ) AS text, LATERAL (
        SELECT * FROM harness_event_log
        WHERE (tenant_id, chat_id, sequence_number) = (text.tenant_id, hit.chat_id COLLATE "C", text.last_number)
        LIMIT 1
    ) AS log
"""


class Match(NamedTuple):
    """A text that has a phrase, as the table `turnlog_search_texts` describes it."""

    created_at_us: int
    sequence_number: int
    part: int
    kind: TextKind
    role: str | None
    state: bytes | None
    row: Row
    """The last row that has changed the text."""


_OWN_COLUMNS = ("hit_us", "first_number", "part", "hit_kind", "role", "state")


def _match(*values: Any) -> Match:
    return Match._make([*values[: len(_OWN_COLUMNS)], Row(*values[len(_OWN_COLUMNS) :])])


_MATCH = Shape(", ".join([*_OWN_COLUMNS, ROW_COLUMNS]), f"coalesce(octet_length(state), 0) + {ROW_SIZE}", _match)


def new_rows(database: Queryable, tenant_id: str, afters: Mapping[str, int], types: Collection[str]) -> Page[Row]:
    """Return the rows of these types after each chat's sequence number, chat by chat, until the page is full."""
    parameters = [list(afters), list(afters.values()), tenant_id, list(types)]
    return fetch_page(database, ROWS, _NEW_ROWS, parameters, PageSize(_ROWS_PER_PAGE))


def matches(
    database: Queryable,
    tenant_id: str,
    phrase: str,
    period: tuple[datetime | None, datetime | None],
    after: tuple[datetime, str, int, int] | None,
    limit: int,
) -> Page[Match]:
    """Return the newest texts of the period that have the phrase. `after` is a time, a chat, a row and a part."""
    parameters = [tenant_id, phrase, *period, limit, *(after or (None, "", 0, 0)), tenant_id]
    return fetch_page(database, _MATCH, _MATCHES, parameters, PageSize(limit))
