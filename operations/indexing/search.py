"""Keeping the search index up with the log."""

import logging
import time
from contextlib import closing

from turnlog.operations.indexing.search_batch import SearchBatch
from turnlog.projections.search.words import alphabet
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import LazyStore
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table.reading.search import new_rows
from turnlog.runtime.postgres.tables.search_table import Position, SearchTable
from turnlog.runtime.postgres.tables.stale_chats import StaleChats
from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.indexes import SEARCH
from turnlog.schemas.limits import MIB
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.schemas.records.event import NO_CHAT

_TURN_S = 0.5
_CHATS_PER_BATCH = 500
_BATCH_CHARS = 2 * MIB
_SETTLE_EVERY_S = 10

log = logging.getLogger(__name__)


class SearchIndex:
    """Reads each stale chat on from where the index has got to, and adds its texts."""

    kind = SEARCH

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = LazyStore(settings)
        self._settled_at = time.monotonic()

    def update(self, database: Database, tenant_id: str, stale: StaleChats) -> StaleChats:
        """Index the chats' new rows, and return the chats that are left for a later turn."""
        table = SearchTable(database, tenant_id)
        if not table.has_alphabet():
            # Within the turn, it would make other tenants' indexers wait for the turn's end.
            with closing(Database(self._settings)) as outside:
                SearchTable(outside, tenant_id).add_alphabet(alphabet())
        waiting = [chat_id for chat_id in stale if chat_id != NO_CHAT]
        deadline = time.monotonic() + _TURN_S
        while waiting and time.monotonic() < deadline:
            untouched, unfinished = self._index_some(table, waiting[:_CHATS_PER_BATCH])
            # A long chat goes to the back, so that the tenant's other chats do not wait for its end.
            waiting = list(dict.fromkeys(untouched + waiting[_CHATS_PER_BATCH:] + unfinished))
        if not waiting and time.monotonic() > self._settled_at + _SETTLE_EVERY_S:
            table.settle()
            self._settled_at = time.monotonic()
        return dict.fromkeys(waiting, 0)

    def _index_some(self, table: SearchTable, chat_ids: list[str]) -> tuple[list[str], list[str]]:
        """Index one page of rows. Return the chats that it has not reached, and those that need another reading."""
        positions = table.positions(chat_ids)
        outdated = [
            chat_id for chat_id, position in positions.items() if position.version not in (None, SEARCH.version)
        ]
        if outdated:
            return chat_ids, table.forget(outdated)
        afters = {chat_id: positions[chat_id].indexed_until for chat_id in chat_ids}
        page = new_rows(table.database, table.tenant_id, afters, SEARCH.types)
        rows = self._first_resolved(page.items)
        joined = _note_sessions(rows, positions)
        table.forget(joined)

        batch = SearchBatch(table, positions, self._resolve)
        batch.index([row for row in rows if row.chat_id not in joined])
        ends = {row.chat_id or NO_CHAT: row.sequence_number for row in rows} | dict.fromkeys(joined, 0)
        table.save({chat: Position(SEARCH.version, end, positions[chat].session_id) for chat, end in ends.items()})
        if not page.is_full and len(rows) == len(page.items):
            return [], joined
        last = rows[-1].chat_id or NO_CHAT
        return chat_ids[chat_ids.index(last) + 1 :], [last, *joined]

    def _first_resolved(self, rows: list[Row]) -> list[Row]:
        """Return as many of the rows as fit a batch once their offloaded values are back in place."""
        resolved = []
        size = 0
        for row in rows:
            resolved.append(self._resolve(row))
            size += len(resolved[-1].payload_json)
            if size >= _BATCH_CHARS:
                break
        return resolved

    def _resolve(self, row: Row) -> Row:
        try:
            return self._store.resolve(row)
        except (ArtifactError, InvalidEventError, ValueError) as error:
            self._store.opened.require_root()  # A store that is not mounted would look as if it had lost everything.
            log.warning("row %d of chat %r is indexed in part: %s", row.sequence_number, row.chat_id, error)
            return row


def _note_sessions(rows: list[Row], positions: dict[str, Position]) -> list[str]:
    """Give each chat the first session that it names, and return the chats that were indexed before they named one.

    Often only a trace's root span names the session, and that span comes last.
    """
    joined = []
    for row in rows:
        position = positions[row.chat_id or NO_CHAT]
        if row.session_id and position.session_id is None:
            position.session_id = row.session_id
            if position.version is not None:
                joined.append(row.chat_id or NO_CHAT)
    return joined
