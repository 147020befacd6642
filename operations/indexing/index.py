"""What the indexer asks of an index."""

from typing import Protocol

from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.stale_chats import StaleChats
from turnlog.schemas.indexes import IndexKind


class Index(Protocol):
    """A table that follows from the stored rows."""

    kind: IndexKind

    def update(self, database: Database, tenant_id: str, stale: StaleChats) -> StaleChats:
        """Bring the tenant's stale chats up to date, and return those that are left for a later turn.

        It runs in a transaction, beside which no other indexer works on this tenant's part of this index. It should
        return within about a second, so that no tenant starves another. It may be given rows that it has had before.
        An error undoes the turn, which is tried again, so no row's content may cause one.
        """
