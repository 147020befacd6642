"""Reading the new rows of many chats in one query."""

from collections.abc import Mapping

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.fragments import ROWS, columns_of
from turnlog.runtime.postgres.paging import Page, PageSize, fetch_page
from turnlog.schemas import Row
from turnlog.schemas.records.event import NO_CHAT, Chat

_ROWS_AFTER = "SELECT * FROM turnlog_rows_after(%b, %b, %b::bigint[], %b::integer)"
_CHATS_WITH_ROWS_AFTER = "SELECT tenant_id, chat_id FROM turnlog_rows_after(%b, %b, %b::bigint[], 1)"


def rows_after(
    database: Queryable, positions: Mapping[Chat, int], rows_per_chat: int, max_bytes: int
) -> dict[Chat, Page[Row]]:
    """Return, in order, up to `rows_per_chat` rows of each chat that follow the sequence number given for it.

    A chat without such rows is left out. All the chats together get about `max_bytes`, and one for which that leaves no
    room gets a full page without any rows.

    The chats may belong to several tenants: the SQL function names each tenant in turn, so row-level security holds
    under the server's role as it does under an analyst's.
    """
    whole = fetch_page(database, ROWS, _ROWS_AFTER, [*_wanted(positions), rows_per_chat], PageSize(None, max_bytes))
    found: dict[Chat, list[Row]] = {}
    for row in whole.items:
        found.setdefault((row.tenant_id, row.chat_id or NO_CHAT), []).append(row)
    pages = {chat: Page(rows, is_full=len(rows) == rows_per_chat) for chat, rows in found.items()}
    if whole.is_full:
        reached = {**positions, **{chat: rows[-1].sequence_number for chat, rows in found.items()}}
        for chat in database.fetch(_CHATS_WITH_ROWS_AFTER, _wanted(reached)):
            pages[chat] = Page(found.get(chat, []), is_full=True)
    return pages


def _wanted(positions: Mapping[Chat, int]) -> list[list[object]]:
    return columns_of([(tenant_id, chat_id, after) for (tenant_id, chat_id), after in positions.items()])
