"""Rebuilding: a walk over every chat in Postgres, a few at a time between batches."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from turnlog.processors.projector.live import LiveState
from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.tables import generations
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.schemas.records.event import Chat

_CHATS_PER_STEP = 200

log = logging.getLogger(__name__)


@dataclass
class _Walk:
    """A walk under way, which brings some partitions up to these generations."""

    generations: dict[str, int]
    ends: dict[Partition, int]
    """Rows that were folded before the walk began lie below these offsets, and it must see them all."""
    after: Chat = ("", "")
    """The last chat that the walk has passed."""
    marked: dict[str, int] | None = None
    """The generations that were last marked as swept, while the walk waits for a projection that is behind."""


class Sweeper:
    """Folds the chats of the partitions that are behind a projection's generation, and marks them as swept."""

    def __init__(self, settings: Settings, live: LiveState, partition_count: int) -> None:
        self._settings = settings
        self._live = live
        self._partition_count = partition_count
        self._admin = kafka.admin(settings)
        self._walk: _Walk | None = None

    def plan(self, owned: Collection[int]) -> None:
        """Learn the current generations, and begin a walk if an owned partition is behind them."""
        connection = self._live.database.connection
        projections = self._live.projections
        known = generations.registrations(connection)
        if unknown := projections.keys() - known.keys():  # lost with a restored backup
            generations.register(connection, {name: projections[name].version for name in unknown})
            known = generations.registrations(connection)
        running = {
            name: known[name].generation for name, each in projections.items() if each.version == known[name].version
        }
        # Another projector may know a projection or a version that this one does not. It will have to catch up.
        missed = [name for name, each in known.items() if name not in running and each.swept.intersection(owned)]
        if missed:
            generations.unmark_swept(connection, missed, owned)
        self._live.generations = running
        unswept = {number for number in owned for name in running if number not in known[name].swept}
        behind = {Partition(self._settings.stamped_topic, number) for number in unswept}
        if not behind:
            self._walk = None
        elif not self._walk or self._walk.generations != running or set(self._walk.ends) != behind:
            self._walk = _Walk(running, kafka.end_offsets(self._admin, behind))

    def forget(self) -> None:
        """Drop the walk under way, since another owner may have had the partitions meanwhile."""
        self._walk = None

    def step(self) -> bool:
        """Bring the walk's next page of chats up to date, and return whether there is more to do at once."""
        walk = self._walk
        if walk is None:
            return False
        connection = self._live.database.connection
        flushed = sink_offsets(connection, self._settings.stamped_topic)
        if any(flushed[partition] < end for partition, end in walk.ends.items()):
            return False
        page = log_table.chat_lengths(connection, walk.after, _CHATS_PER_STEP)
        by_partition: dict[int, dict[Chat, int]] = defaultdict(dict)
        for chat, length in page.items():
            number = kafka.partition_for(chat, self._partition_count)
            by_partition[number][chat] = length
        numbers = [partition.number for partition in walk.ends]
        for number in by_partition.keys() & numbers:
            self._live.refresh(number, by_partition[number])
        if page:
            walk.after = max(page)
            walk.marked = None
        else:
            self._finish(walk, numbers)
        return bool(page)

    def _finish(self, walk: _Walk, numbers: list[int]) -> None:
        """Mark the projections that are level as swept. The walk ends once all of them are."""
        level = {name: number for name, number in walk.generations.items() if not self._live.arrears.has_overdue(name)}
        if level != walk.marked:
            generations.mark_swept(self._live.database.connection, level, numbers)
            walk.marked = level
        if level == walk.generations:
            log.info("every chat of partitions %s is up to date", sorted(numbers))
            self._walk = None
