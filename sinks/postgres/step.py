"""What the sink's two steps share: each batch and the offsets that it reaches go into Postgres in one transaction."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import psycopg

from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection, Database
from turnlog.runtime.postgres.tables.offsets import recorded_topics, sink_offsets
from turnlog.runtime.worker.continuity import require_continuity
from turnlog.runtime.worker.step import Batch, PartitionStoppedError, StaleStateError

# Compare-and-set: a zombie, or a batch that is delivered again, finds the offset moved and writes nothing.
_ADVANCE = """
    UPDATE turnlog_sink_offsets AS stored
    SET next_offset = batch.next_offset, input_offset = coalesce(batch.input_offset, stored.input_offset)
    FROM unnest(%b::text[], %b::int[], %b::bigint[], %b::bigint[], %b::bigint[])
        AS batch (topic_id, partition, first_offset, next_offset, input_offset)
    WHERE (stored.topic_id, stored.partition, stored.next_offset)
        = (batch.topic_id, batch.partition, batch.first_offset)
"""
# A sink that froze in a transaction would hold its partitions' offsets locked for ever.
_END_FROZEN_SINKS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE (datname, usename, application_name) = (current_database(), current_user, 'turnlog sink')
        AND wait_event = 'ClientRead' AND xact_start < now() - interval '6 seconds'
"""
# The name is how _END_FROZEN_SINKS knows a sink's transaction.
_MARK_TRANSACTION = "SET LOCAL application_name = 'turnlog sink'; SET LOCAL lock_timeout = '2s'"
_OFFSETS_MOVED = "the offsets in Postgres are not the ones that this sink left"


class PostgresStep(ABC):
    """A step whose offsets are kept in Postgres, and move in the transaction that stores the records."""

    role = "sink"
    name: str
    pace_s: float
    lets_broker_gather = False

    def __init__(self, settings: Settings) -> None:
        self.topics: list[str] = []
        self.settings = settings
        self.database = Database(settings)
        self.framing = framing_of(settings)
        self._admin = kafka.admin(settings)
        self._recorded: dict[str, kafka.Topic] = {}

    @abstractmethod
    def reads(self, topic: str) -> bool:
        """Tell whether this step stores the topic, which is one that the database has offsets for."""

    @abstractmethod
    def store(self, batches: Mapping[Partition, Batch]) -> None:
        """Write the batches' records, inside `transaction`."""

    def recover(self, partitions: list[Partition]) -> dict[Partition, int]:
        """End the transactions of frozen sinks, and return the offset that Postgres has for each partition.

        Raises PartitionStoppedError if Kafka can no longer go on from one of those offsets.
        """
        self.database.connection.execute(_END_FROZEN_SINKS)
        stored = sink_offsets(self.database.connection)
        # Nothing is written to a partition that was added after set-up.
        positions = {partition: stored[partition] for partition in partitions if partition in stored}
        if positions:
            self._recorded = recorded_topics(self.database.connection, {partition.topic for partition in positions})
            require_continuity(self._admin, self._recorded, positions)
        return positions

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        """Store the batches and move their offsets in one transaction.

        If Postgres refuses a row, each batch is tried alone, and the one at fault raises PartitionStoppedError.
        Raises StaleStateError if the offsets in Postgres are not where the batches begin.
        """
        try:
            self.store(batches)
        except (psycopg.IntegrityError, psycopg.DataError) as error:
            if len(batches) == 1:
                [partition] = batches
                raise PartitionStoppedError(
                    partition.number,
                    f"Postgres refuses a row ({error.diag.message_primary}). Someone has changed the table's "
                    "columns or constraints; undo that change.",
                ) from None
            for partition, batch in batches.items():
                self.process({partition: batch})

    @contextmanager
    def transaction(
        self, batches: Mapping[Partition, Batch], input_offsets: Mapping[Partition, int | None] | None = None
    ) -> Iterator[Connection]:
        """Move the batches' offsets, and the `input_offsets` of their last blocks, in a new transaction."""
        connection = self.database.connection
        moves = [
            (
                self._recorded[partition.topic].topic_id,
                partition.number,
                batch.first_offset,
                batch.next_offset,
                input_offsets.get(partition) if input_offsets else None,
            )
            for partition, batch in batches.items()
        ]
        with metrics.COMMIT.labels(self.name).time(), connection.transaction():
            connection.execute(_MARK_TRANSACTION)
            if connection.execute(_ADVANCE, log_table.columns_of(moves)).rowcount != len(moves):
                raise StaleStateError(_OFFSETS_MOVED)
            yield connection

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        """Follow the topics as they come and go. No partition ever has to wait, so the result is empty.

        Raises StaleStateError if the offsets in Postgres are not the loop's positions, which is how even an idle sink
        notices a restored backup.
        """
        stored = sink_offsets(self.database.connection)
        self.topics = sorted(filter(self.reads, {partition.topic for partition in stored}))
        if any(stored.get(partition) != offset for partition, offset in positions.items()):
            raise StaleStateError(_OFFSETS_MOVED)
        return ()

    def close(self) -> None:
        """Close the connection to Postgres."""
        self.database.close()
