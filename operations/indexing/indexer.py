"""The indexer's loop, which gives each tenant that has stale chats a turn at each index."""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from turnlog.operations.indexing.index import Index
from turnlog.runtime import Settings, metrics
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table.reading.tenants import chat_ids_after, tenant_ids
from turnlog.runtime.postgres.sight import require_role
from turnlog.runtime.postgres.tables.stale_chats import (
    ENTRIES_PER_TURN,
    Entry,
    Queue,
    StaleChats,
    add_stale,
    add_turn,
    queues,
    take_entries,
    take_turn,
)
from turnlog.runtime.worker.health import HEALTH
from turnlog.schemas.records.event import NO_CHAT

_ROLE = "indexer"
# Changes gather meanwhile, so that a streamed message is not indexed again for each of its words.
_REST_S = 0.5
_RETRY_AFTER_S = 5
_LONG_TURN_S = 2
# A turn that fails slowly, as on a store that does not answer, may take a tenth of the indexer's time.
_PAUSE_PER_FAILED_S = 10
_SWEPT_CHATS_PER_TURN = 1000
# Indexing a row costs more than storing it, so a tenant's burst is stored first, unless it goes on for long.
_BURST_ROWS_PER_S = 1000
_MAX_BURST_S = 60

_REGISTER = """
    INSERT INTO turnlog_indexes AS known VALUES (%s, %s)
    ON CONFLICT (name) DO UPDATE SET version = excluded.version WHERE known.version <> excluded.version RETURNING name
"""
# A frozen indexer would keep its turn for ever, and another one would wait for it.
_LIMIT_WAITS = "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL lock_timeout = '5s'"

log = logging.getLogger(__name__)


class _Pause(NamedTuple):
    """The time until which a queue gets no turn, because its last one took long, or failed with a problem."""

    until: float
    problem: str | None = None


class Indexer:
    """Keeps the indexes up with the log. It needs no Kafka, and any number of indexers may share the work."""

    def __init__(self, settings: Settings, indexes: Iterable[Index]) -> None:
        self._database = Database(settings)
        self._indexes = {index.kind.name: index for index in indexes}
        self._is_registered = False
        self._pauses: dict[tuple[str, str], _Pause] = {}

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set, through any outage."""
        with closing(self):
            while not stop.is_set():
                try:
                    has_more = self.give_turns(stop)
                except Exception as error:
                    log.warning("the indexer waits for Postgres: %s", error)
                    HEALTH.beat(_ROLE, str(error))
                    stop.wait(_RETRY_AFTER_S)
                    continue
                self._beat()
                if not has_more:
                    stop.wait(_REST_S)

    def give_turns(self, stop: threading.Event | None = None) -> bool:
        """Give one turn to each stale tenant at each index, and return whether one of them has work left."""
        require_role(self._database, _ROLE)
        if not self._is_registered:
            self._register()
        waiting = {queue[:2]: queue for queue in queues(self._database) if queue.index_name in self._indexes}
        self._pauses = {name: pause for name, pause in self._pauses.items() if name in waiting}
        has_more = False
        for queue in waiting.values():
            if stop and stop.is_set():
                break
            if self._is_due(queue):
                is_alone = all(other.tenant_id == queue.tenant_id for other in waiting.values())
                has_more |= self._try_turn(queue, is_alone=is_alone)
                self._beat()
        return has_more

    def close(self) -> None:
        """Close the connection to Postgres."""
        self._database.close()

    def _beat(self) -> None:
        HEALTH.beat(_ROLE, next((pause.problem for pause in self._pauses.values() if pause.problem), None))

    def _register(self) -> None:
        """Queue every tenant's chats for each index that is new, or has a new version."""
        connection = self._database.connection
        # In one transaction, since an erasure waits for the removals only once they are registered.
        with connection.transaction():
            for _, index in sorted(self._indexes.items()):
                kind = index.kind
                if self._database.fetch(_REGISTER, [kind.name, kind.version]) and not kind.is_for_removals:
                    for tenant_id in tenant_ids(self._database):
                        add_stale(connection, kind, tenant_id, {NO_CHAT: 0}, sweep_after=NO_CHAT)
        self._is_registered = True
        log.info("indexer reads the queues of %s", ", ".join(self._indexes))

    def _is_due(self, queue: Queue) -> bool:
        pause = self._pauses.get((queue.index_name, queue.tenant_id))
        if pause and time.monotonic() < pause.until:
            return False
        is_in_a_burst = queue.rows_per_s > _BURST_ROWS_PER_S and queue.age_s < _MAX_BURST_S
        return not is_in_a_burst or self._indexes[queue.index_name].kind.is_for_removals

    def _try_turn(self, queue: Queue, *, is_alone: bool) -> bool:
        name = (queue.index_name, queue.tenant_id)
        started_at = time.monotonic()
        try:
            with metrics.BATCH.labels(_ROLE).time():
                has_more = self._turn(self._indexes[queue.index_name], queue.tenant_id)
        except Exception as error:
            problem = f"the {queue.index_name} index of tenant {queue.tenant_id!r} waits: {error}"
            log.warning("%s", problem)
            metrics.ABORTS.labels(_ROLE).inc()
            pause_s = max(_RETRY_AFTER_S, _PAUSE_PER_FAILED_S * (time.monotonic() - started_at))
            self._pauses[name] = _Pause(time.monotonic() + pause_s, problem)
            return False
        took_s = time.monotonic() - started_at
        # One very large value cannot be cut short, so the other tenants get as much time after it.
        pause_s = took_s if took_s > _LONG_TURN_S and not is_alone else 0
        self._pauses[name] = _Pause(time.monotonic() + pause_s)
        return has_more

    def _turn(self, index: Index, tenant_id: str) -> bool:
        add_turn(self._database, index.kind, tenant_id)
        connection = self._database.connection
        with connection.transaction():
            connection.execute(_LIMIT_WAITS, prepare=False)
            if not take_turn(self._database, index.kind, tenant_id):
                return False
            entries = take_entries(self._database, index.kind, tenant_id)
            stale = _chats_in(entries)
            sweep_after = min((each.sweep_after for each in entries if each.sweep_after is not None), default=None)
            if sweep_after is not None and len(stale) < _SWEPT_CHATS_PER_TURN:
                swept = chat_ids_after(self._database, tenant_id, sweep_after, _SWEPT_CHATS_PER_TURN)
                stale |= dict.fromkeys(swept, 0)
                sweep_after = swept[-1] if len(swept) == _SWEPT_CHATS_PER_TURN else None

            left = index.update(self._database, tenant_id, stale)
            is_unfinished = bool(left) or sweep_after is not None
            if is_unfinished:
                since = min((entry.queued_at for entry in entries), default=None)
                add_stale(connection, index.kind, tenant_id, left, sweep_after, since)
        return is_unfinished or len(entries) == ENTRIES_PER_TURN


def _chats_in(entries: list[Entry]) -> StaleChats:
    stale: StaleChats = {}
    for entry in entries:
        for chat_id, after in zip(entry.chat_ids, entry.afters, strict=True):
            stale[chat_id] = min(after, stale.get(chat_id, after))
    return stale
