"""The sink: each batch and the offsets that it reaches go into Postgres in one transaction."""

import logging
import time
from collections.abc import Collection, Mapping

import psycopg
from confluent_kafka import Message

from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.artifacts import ArtifactStore, StoreUnavailableError
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import ROWS_CHANNEL, Connection, Database
from turnlog.runtime.postgres.offsets import recorded_topics, sink_offsets
from turnlog.runtime.worker.continuity import require_continuity
from turnlog.runtime.worker.step import Assignment, Batch, PartitionStoppedError, StaleStateError
from turnlog.schemas.records.row import RowRecord
from turnlog.sinks.postgres.removals import clean_artifacts
from turnlog.sinks.postgres.tables import TableLoader, write_dead_letters, write_entities, write_rows
from turnlog.sinks.postgres.usage_metrics import UsageMetrics

# Compare-and-set: a zombie, or a batch that is delivered again, finds the offset moved and writes nothing.
_ADVANCE = """
    UPDATE turnlog_sink_offsets AS stored SET next_offset = batch.next_offset
    FROM unnest(%s::text[], %s::int[], %s::bigint[], %s::bigint[])
        AS batch (topic_id, partition, first_offset, next_offset)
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

_RETRY_STORE_AFTER_S = 30
# An idle sink still looks for artifacts that another sink has left undeleted.
_CLEAN_WHEN_IDLE_EVERY_S = 10

log = logging.getLogger(__name__)


class PostgresSink:
    """The step that stores the stamped topic, the dead letters and the projections' topics in their tables.

    Its offsets are kept in Postgres, and move in the transaction that stores the records, so each is stored once.
    """

    name = "sink"
    pace_s = 0.0

    def __init__(self, settings: Settings) -> None:
        self._loaders: dict[str, TableLoader] = {
            settings.stamped_topic: write_rows,
            settings.dead_letters_topic: write_dead_letters,
        }
        self.topics = sorted(self._loaders)
        self._database = Database(settings)
        self._framing = framing_of(settings)
        self._admin = kafka.admin(settings)
        self._store = ArtifactStore.if_any(settings)
        self._usage = UsageMetrics(settings)
        self._clean_at = 0.0
        self._retry_store_at = 0.0
        self._recorded: dict[str, kafka.Topic] = {}

    def recover(self, assignment: Assignment) -> dict[Partition, int]:
        """End the transactions of frozen sinks, and return the offset that Postgres has for each assigned partition.

        Raises PartitionStoppedError if Kafka can no longer go on from one of those offsets.
        """
        self._database.connection.execute(_END_FROZEN_SINKS)
        stored = sink_offsets(self._database.connection)
        self._recorded = recorded_topics(self._database.connection, {each.topic for each in stored})
        # Nothing is written to a partition that was added after set-up.
        positions = {partition: stored[partition] for partition in assignment.partitions if partition in stored}
        require_continuity(self._admin, self._recorded, positions)
        return positions

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        """Store the batches and move their offsets in one transaction.

        If Postgres refuses a row, each batch is tried alone, and the one at fault raises PartitionStoppedError.
        Raises StaleStateError if the offsets in Postgres are not where the batches begin.
        """
        try:
            self._commit(batches)
        except (psycopg.IntegrityError, psycopg.DataError) as error:
            if len(batches) == 1:
                [partition] = batches
                raise PartitionStoppedError(
                    partition.number,
                    f"Postgres refuses a row ({error.diag.message_primary}). Something other than the sink has "
                    "changed the table or its offsets; run `turnlog verify`, and undo that change.",
                ) from None
            for partition, batch in batches.items():
                self.process({partition: batch})

    def _commit(self, batches: Mapping[Partition, Batch]) -> None:
        connection = self._database.connection
        records = self._records_by_loader(batches)
        with metrics.COMMIT.labels(self.name).time(), connection.transaction():
            connection.execute(_MARK_TRANSACTION)
            self._advance_offsets(connection, batches)
            rows = self._load(connection, records)
            if write_rows in records or write_dead_letters in records:
                connection.execute(f"NOTIFY {ROWS_CHANNEL}")
                self._clean_at = 0  # a tombstone or a late letter may have left artifacts to delete
        size_bytes = sum(map(len, records.get(write_rows, ())))
        metrics.count("stored", len(rows), size_bytes)
        self._usage.note(rows)

    def _records_by_loader(self, batches: Mapping[Partition, Batch]) -> dict[TableLoader, list[Message]]:
        records: dict[TableLoader, list[Message]] = {}
        for partition, batch in batches.items():
            if batch.records:
                # Every other topic is a projection's.
                loader = self._loaders.get(partition.topic, write_entities)
                records.setdefault(loader, []).extend(batch.records)
        return records

    def _advance_offsets(self, connection: Connection, batches: Mapping[Partition, Batch]) -> None:
        moves = [
            (self._recorded[partition.topic].topic_id, partition.number, batch.first_offset, batch.next_offset)
            for partition, batch in batches.items()
        ]
        moved = connection.execute(_ADVANCE, log_table.columns_of(moves)).rowcount
        if moved != len(moves):
            raise StaleStateError(_OFFSETS_MOVED)

    def _load(self, connection: Connection, records: dict[TableLoader, list[Message]]) -> list[RowRecord]:
        """Write the records to their tables, and return the rows that were stored."""
        rows = []
        # Rows go first, because a tombstone takes exclusively the lock that the other loaders then share.
        if write_rows in records:
            rows = write_rows(connection, self._framing, records[write_rows])
        for loader, messages in records.items():
            if loader is not write_rows:
                loader(connection, self._framing, messages)
        return rows

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        """Follow the projections' topics as they come and go, and delete removed chats' artifacts.

        No partition ever has to wait, so the result is empty. Raises StaleStateError if the offsets in Postgres are
        not the loop's positions, which is how even an idle sink notices a restored backup.
        """
        stored = sink_offsets(self._database.connection)
        stored_topics = {partition.topic for partition in stored}
        self.topics = sorted(stored_topics.union(self._loaders))
        if any(stored.get(partition) != offset for partition, offset in positions.items()):
            raise StaleStateError(_OFFSETS_MOVED)
        self._clean_artifacts()
        return ()

    def _clean_artifacts(self) -> None:
        if not self._store:
            return
        if time.monotonic() < max(self._clean_at, self._retry_store_at):
            return
        try:
            had_work = clean_artifacts(self._database.connection, self._store)
        except StoreUnavailableError as error:
            log.warning("erased chats keep their artifacts for now: %s", error)
            self._retry_store_at = time.monotonic() + _RETRY_STORE_AFTER_S
            return
        if not had_work:
            self._clean_at = time.monotonic() + _CLEAN_WHEN_IDLE_EVERY_S

    def close(self) -> None:
        """Close the connection to Postgres."""
        self._database.close()
