"""The sink's step for the stamped topic, which stores the blocks' rows and dead letters."""

from collections.abc import Collection, Mapping

import psycopg

from turnlog.runtime import Settings, metrics
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres.log_table import Removal
from turnlog.runtime.postgres.sight import require_role
from turnlog.runtime.postgres.tables.offsets import stored_progress
from turnlog.runtime.postgres.wakeups import Notifier
from turnlog.runtime.worker.blocks import blocks_in
from turnlog.runtime.worker.step import Batch
from turnlog.schemas.records.block import Block, RowColumns
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.sinks.postgres.cleaner import Cleaner
from turnlog.sinks.postgres.pieces import PutOffBatches, large_removals
from turnlog.sinks.postgres.setting_aside import ChatsSetAside
from turnlog.sinks.postgres.step import PostgresStep
from turnlog.sinks.postgres.tables import write_dead_letters, write_rows
from turnlog.sinks.postgres.usage_metrics import UsageMetrics


class RowSink(PostgresStep):
    """Stores each block that counts once, wakes the readers, and has the artifacts of removed chats deleted."""

    name = "sink"
    pace_s = 0.005

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._notifier = Notifier(settings)
        self._usage = UsageMetrics(settings)
        self._cleaner = Cleaner(settings, ArtifactStore.if_any(settings))
        self._set_aside = ChatsSetAside()
        self._put_off = PutOffBatches(settings)

    def reads(self, topic: str) -> bool:
        """Tell whether the topic holds rows or dead letters."""
        return topic in (self.settings.stamped_topic, self.settings.dead_letters_topic)

    def recover(self, partitions: list[Partition]) -> dict[Partition, int]:
        """Return the stored offsets. Raises NotMigratedError if the database has no place for input offsets yet."""
        self._put_off.forget()
        require_role(self.database, "sink")
        stored_progress(self.database.connection, self.settings.stamped_topic)  # only to see that it can be read
        self._set_aside.refresh(self.database.connection)
        return super().recover(partitions)

    def store(self, batches: Mapping[Partition, Batch]) -> None:
        """Write the rows and the dead letters and move the offsets, in one transaction.

        A chat in which a stored row is in the way of a new one is set aside. A batch with a large removal is put
        off, and a later `check` stores it.
        """
        batches = self._put_off.pass_others(batches)
        by_partition = {partition: blocks_in(self.framing, partition, batch) for partition, batch in batches.items()}
        for partition, blocks in list(by_partition.items()):
            if removals := self._large_removals(blocks):
                self._put_off.put_off(partition, batches.pop(partition), removals)
                del by_partition[partition]
        if not batches:
            return
        try:
            self._store(batches, by_partition, search=False)
        except (psycopg.errors.UniqueViolation, psycopg.errors.RaiseException):
            # The second comes from the table's guard, when a tombstone finds rows with later numbers than its own.
            self._store(batches, by_partition, search=True)
            self._set_aside.refresh(self.database.connection)

    def _large_removals(self, blocks: list[Block]) -> list[Removal]:
        if all(TOMBSTONES.isdisjoint(block.rows.event_types) for block in blocks):
            return []
        return large_removals(self.database.connection, RowColumns.joined(block.rows for block in blocks).records())

    def _store(
        self, batches: Mapping[Partition, Batch], by_partition: Mapping[Partition, list[Block]], *, search: bool
    ) -> None:
        input_offsets = {partition: blocks[-1].input_offset for partition, blocks in by_partition.items() if blocks}
        blocks = [block for each in by_partition.values() for block in each]
        rows = RowColumns.joined(block.rows for block in blocks)
        letters = [letter for block in blocks for letter in block.letters]
        has_tombstone = not TOMBSTONES.isdisjoint(rows.event_types)
        with self.transaction(batches, input_offsets) as connection:
            rows = self._set_aside.divert(connection, rows, search=search)
            # Rows go first, because a tombstone takes exclusively the lock that the letters then share.
            if rows:
                rows = write_rows(connection, rows)
            if letters:
                write_dead_letters(connection, letters)
        self._notifier.notify()
        if has_tombstone or letters:  # a late letter may have left artifacts to delete
            self._cleaner.wake()
        metrics.count("stored", len(rows), sum(len(record) for batch in batches.values() for record in batch.records))
        self._usage.note(rows)

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        """Store the batches whose pieces are deleted, check the offsets, and return the partitions that still wait.

        It also notices the chats that have been mended.
        """
        if not positions:
            self._put_off.forget()
        for partition, batch in self._put_off.take_ready():
            self.process({partition: batch})
        if self._set_aside.chats:
            self._set_aside.refresh(self.database.connection)
        waiting = self._put_off.offsets
        super().check({**positions, **waiting})
        return waiting.keys()

    def close(self) -> None:
        """Stop the threads, and close the connections to Postgres."""
        self._put_off.close()
        self._cleaner.close()
        self._notifier.close()
        super().close()
