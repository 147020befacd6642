"""The stamper's step reads events, and writes blocks of numbered and chained rows."""

from collections.abc import Collection, Mapping

from turnlog.processors.stamper.lookup import Lookup
from turnlog.processors.stamper.overlay import Overlay
from turnlog.processors.stamper.recovery import events_after, heads_after
from turnlog.processors.stamper.rounds import Rounds
from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.offsets import recorded_topics, stored_progress
from turnlog.runtime.worker.blocks import BlockWriter, blocks_in
from turnlog.runtime.worker.continuity import require_offsets, require_topics, require_whole_partitions
from turnlog.runtime.worker.groups import group_of, group_offsets
from turnlog.runtime.worker.health import HEALTH
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.runtime.worker.step import Batch
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.block import Block


class Stamper:
    """This step turns each event into a row or a dead letter, or drops it as a duplicate.

    It has no store of its own. What it knows of a chat is what Postgres holds, under an overlay of the rows that the
    sink has not flushed. Once the overlays hold more than `max_unflushed_bytes`, the fullest partitions wait for the
    sink. `max_cache_bytes` bounds the caches of heads, ids and fingerprints, over all partitions.
    """

    role = name = "stamper"
    pace_s = 0.003
    lets_broker_gather = False

    def __init__(
        self, settings: Settings, *, max_unflushed_bytes: int = 64 * MIB, max_cache_bytes: int = 128 * MIB
    ) -> None:
        self.topics = [settings.events_topic]
        self._settings = settings
        self._framing = framing_of(settings)
        self._max_unflushed_bytes = max_unflushed_bytes
        self._max_cache_bytes = max_cache_bytes
        self._database = Database(settings)
        self._admin = kafka.admin(settings)
        self._writer = BlockWriter(settings)
        # By partition number. The look-up and the rounds share this dict, so it is changed only in place.
        self._overlays: dict[int, Overlay] = {}
        self._lookup = Lookup(self._database, settings.stamped_topic, self._overlays)
        self._rounds = Rounds(self._framing, self._lookup, self._writer, self._overlays)
        self._partition_count = 0

    def recover(self, partitions: list[Partition]) -> dict[Partition, int]:
        """Rebuild the overlays from the blocks that the sink has not flushed, and go on after the last that counts.

        Raises PartitionStoppedError if Kafka has lost records, or holds a block that is unreadable.
        """
        settings = self._settings
        self._overlays.clear()
        topics = recorded_topics(self._database.connection, settings.log_topics)
        self._partition_count = topics[settings.events_topic].partitions

        stored = stored_progress(self._database.connection, settings.stamped_topic)
        numbers = [partition.number for partition in partitions if partition.number in stored]
        starts = {Partition(settings.stamped_topic, number): stored[number].next_offset for number in numbers}
        require_topics(self._admin, topics, partitions)
        require_offsets(self._admin, starts)
        for number in numbers:
            self._overlays[number] = Overlay(stored[number], self._max_cache_bytes // len(numbers))
        for stamped, batch in read_ranges(settings, self.role, starts, kafka.end_offsets(self._admin, starts)):
            self._replay(stamped.number, blocks_in(self._framing, stamped, batch), batch.next_offset)
            HEALTH.stay_alive(self.name)

        positions = self._input_offsets(partitions)
        require_offsets(self._admin, positions)
        return positions

    def _replay(self, number: int, blocks: list[Block], end_offset: int) -> None:
        overlay = self._overlays[number]
        rows = [row for block in blocks for row in block.rows.records()]
        heads = self._lookup.heads({(row.event.tenant_id, row.event.chat_id): overlay for row in rows}, in_replay=True)
        overlay.add(heads_after(rows, heads), events_after(rows), end_offset)
        if blocks:
            overlay.input_offset = blocks[-1].input_offset
        self._release_flushed()

    def _input_offsets(self, partitions: list[Partition]) -> dict[Partition, int]:
        """Return where each partition goes on.

        The consumer group decides only where no block does: in a log that 0.1.0 has left, and in a partition that was
        added after set-up, which only forwards its records.
        """
        known = {number: each.input_offset for number, each in self._overlays.items() if each.input_offset is not None}
        others = [partition for partition in partitions if partition.number not in known]
        group = group_of(self._settings, self.role)
        committed = group_offsets(self._admin, group, others)
        require_whole_partitions(self._admin, group, [partition for partition in others if partition not in committed])
        return {partition: known.get(partition.number, committed.get(partition, 0)) for partition in partitions}

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        """Stamp the batches, and return once Kafka has confirmed their blocks."""
        self._rounds.stamp(batches, self._partition_count)

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        """Release what the sink has flushed. If the overlays are still too large, return those above their share.

        Raises StaleStateError if Postgres has gone back in time.
        """
        if not positions:
            self._overlays.clear()  # without partitions, the loop never calls `recover`
        self._release_flushed()
        unflushed_bytes = sum(overlay.size_bytes for overlay in self._overlays.values())
        if unflushed_bytes <= self._max_unflushed_bytes:
            return ()
        share_bytes = self._max_unflushed_bytes // len(self._overlays)
        return [
            Partition(self._settings.events_topic, number)
            for number, overlay in self._overlays.items()
            if overlay.size_bytes > share_bytes
        ]

    def _release_flushed(self) -> None:
        for number, flushed_offset in self._lookup.flushed_offsets().items():
            self._overlays[number].release(flushed_offset)

    def close(self) -> None:
        """Drop the producer, and close the connection to Postgres."""
        self._writer.close()
        self._database.close()
