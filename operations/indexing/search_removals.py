"""Taking erased and expired chats out of the search index."""

import time

from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.search_table import SearchTable
from turnlog.runtime.postgres.tables.stale_chats import StaleChats, add_stale, take_turn
from turnlog.schemas.indexes import SEARCH, SEARCH_REMOVALS

_TURN_S = 0.5
_CHATS_AT_ONCE = 100
_PIECES_AT_ONCE = 2000


class SearchRemovals:
    """Forgets each chat that has a new tombstone."""

    kind = SEARCH_REMOVALS

    def update(self, database: Database, tenant_id: str, stale: StaleChats) -> StaleChats:
        """Forget the chats, and return those that are left for a later turn."""
        # Another indexer may have read the rows before they went. It has committed their words once this returns.
        if not take_turn(database, SEARCH, tenant_id, wait=True):
            return {}
        table = SearchTable(database, tenant_id)
        waiting = list(stale)
        deadline = time.monotonic() + _TURN_S
        while waiting and time.monotonic() < deadline:
            removed = waiting[:_CHATS_AT_ONCE]
            if table.delete_pieces(removed, _PIECES_AT_ONCE) == _PIECES_AT_ONCE:
                continue
            waiting = waiting[_CHATS_AT_ONCE:]
            # A chat that has expired may have rows after its tombstone.
            to_read_again = removed + table.forget(removed)
            add_stale(database.connection, SEARCH, tenant_id, dict.fromkeys(to_read_again, 0))
        return dict.fromkeys(waiting, 0)
