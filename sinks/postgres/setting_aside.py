"""Sets aside a chat that has been tampered with, so that the other chats of its partition go on."""

import logging

from turnlog.integrity.stamping import through_first_tombstones
from turnlog.runtime import metrics
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.postgres.tables import held_rows
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.row import RowRecord

log = logging.getLogger(__name__)


class ChatsSetAside:
    """Knows the chats whose rows are held back. A chat that has been mended since may still be among them."""

    def __init__(self) -> None:
        self.chats: set[Chat] = set()

    def refresh(self, connection: Connection) -> None:
        """Read which chats are set aside, and tell the operator of those that are new."""
        chats = held_rows.chats_set_aside(connection)
        for tenant_id, chat_id in chats - self.chats:
            log.error(
                "chat %r of tenant %r is set aside, because the log has a row of it that the sink did not store. "
                "Its new rows are held until you run `turnlog mend`.",
                chat_id,
                tenant_id,
            )
        self.chats = chats
        metrics.CHATS_SET_ASIDE.labels("sink").set(len(chats))

    def divert(self, connection: Connection, rows: RowColumns, *, search: bool) -> RowColumns:
        """Hold the rows of the chats that are set aside, and return the others.

        With `search`, every chat of the batch that has a stored row in its way is set aside first.
        """
        if not search and (not self.chats or self.chats.isdisjoint(zip(rows.tenant_ids, rows.chat_ids, strict=True))):
            return rows
        records = rows.records()
        held_rows.lock(connection, "ROW EXCLUSIVE")  # No chat is mended between the next line and the commit.
        chats = held_rows.chats_set_aside(connection)
        if search:
            chats |= log_table.chats_in_the_way(connection, list(through_first_tombstones(records)))
        held_rows.hold(connection, [row for row in records if _chat_of(row) in chats])
        return RowColumns.of([row for row in records if _chat_of(row) not in chats])


def _chat_of(row: RowRecord) -> Chat:
    return row.event.tenant_id, row.event.chat_id
