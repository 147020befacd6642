"""Reading the new rows of many chats in one query."""

from collections.abc import Mapping
from itertools import starmap

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.fragments import ROW_COLUMNS, columns_of
from turnlog.schemas import Row
from turnlog.schemas.records.event import NO_CHAT, Chat

_ROWS_AFTER = f"SELECT {ROW_COLUMNS} FROM turnlog_rows_after(%b, %b, %b::bigint[], %b::integer) AS log"


def rows_after(database: Queryable, positions: Mapping[Chat, int], rows_per_chat: int) -> dict[Chat, list[Row]]:
    """Return, in order, up to `rows_per_chat` rows of each chat that follow the sequence number given for it.

    A chat without such rows is left out. The chats may belong to several tenants: the SQL function names each tenant
    in turn, so row-level security holds under the server's role as it does under an analyst's.
    """
    wanted = [(tenant_id, chat_id, after) for (tenant_id, chat_id), after in positions.items()]
    found: dict[Chat, list[Row]] = {}
    for row in starmap(Row, database.fetch(_ROWS_AFTER, [*columns_of(wanted), rows_per_chat])):
        found.setdefault((row.tenant_id, row.chat_id or NO_CHAT), []).append(row)
    return found
