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
from turnlog.runtime.postgres.connections import ROWS_CHANNEL, Database
from turnlog.runtime.postgres.offsets import recorded_topics, sink_offsets
from turnlog.runtime.worker.continuity import require_continuity
from turnlog.runtime.worker.step import Assignment, Batch, PartitionStoppedError, StaleStateError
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
_RETRY_STORE_AFTER_S = 30
# For what another sink has left undone.
_CLEAN_WHEN_IDLE_EVERY_S = 10

log = logging.getLogger(__name__)


class PostgresSink:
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
        self._store, self._usage = ArtifactStore.if_any(settings), UsageMetrics(settings)
        self._clean_at = self._retry_store_at = 0.0
        self._recorded: dict[str, kafka.Topic] = {}

    def recover(self, assignment: Assignment) -> dict[Partition, int]:
        self._database.connection.execute(_END_FROZEN_SINKS)
        stored = sink_offsets(self._database.connection)
        self._recorded = recorded_topics(self._database.connection, {each.topic for each in stored})
        # Nothing is written to a partition that was added after set-up.
        positions = {partition: stored[partition] for partition in assignment.partitions if partition in stored}
        require_continuity(self._admin, self._recorded, positions)
        return positions

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        try:
            self._commit(batches)
        except (psycopg.IntegrityError, psycopg.DataError) as error:
            if len(batches) == 1:
                raise PartitionStoppedError(
                    next(iter(batches)).number,
                    f"Postgres refuses a row ({error.diag.message_primary}). Something other than the sink has "
                    "changed the table or its offsets; run `turnlog verify`, and undo that change.",
                ) from None
            for partition, batch in batches.items():  # to find the one at fault
                self.process({partition: batch})

    def _commit(self, batches: Mapping[Partition, Batch]) -> None:
        connection = self._database.connection
        moves = [
            (
                self._recorded[partition.topic].topic_id,
                partition.number,
                batch.first_offset,
                batch.next_offset,
            )
            for partition, batch in batches.items()
        ]
        rows = []
        with metrics.COMMIT.labels(self.name).time(), connection.transaction():
            connection.execute("SET LOCAL application_name = 'turnlog sink'; SET LOCAL lock_timeout = '2s'")
            if connection.execute(_ADVANCE, log_table.columns_of(moves)).rowcount != len(moves):
                raise StaleStateError("the offsets in Postgres are not the ones that this sink left")
            records: dict[TableLoader, list[Message]] = {}
            for partition, batch in batches.items():
                if batch.records:
                    records.setdefault(self._loaders.get(partition.topic, write_entities), []).extend(batch.records)
            # Rows first: a tombstone takes alone the lock that the others then share.
            for write in sorted(records, key=lambda write: write is not write_rows):
                rows += write(connection, self._framing, records[write]) or []
            if records.keys() - {write_entities}:
                connection.execute(f"NOTIFY {ROWS_CHANNEL}")
                self._clean_at = 0
        metrics.count("stored", len(rows), sum(map(len, records.get(write_rows, ()))))
        self._usage.note(rows)

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        # An idle sink must notice a restored backup too.
        stored = sink_offsets(self._database.connection)
        self.topics = sorted({*self._loaders, *(partition.topic for partition in stored)})  # projections come and go
        if any(stored.get(partition) != offset for partition, offset in positions.items()):
            raise StaleStateError("the offsets in Postgres are not the ones that this sink left")
        self._clean_artifacts()
        return ()

    def _clean_artifacts(self) -> None:
        if self._store and time.monotonic() >= max(self._clean_at, self._retry_store_at):
            try:
                if not clean_artifacts(self._database.connection, self._store):
                    self._clean_at = time.monotonic() + _CLEAN_WHEN_IDLE_EVERY_S
            except StoreUnavailableError as error:
                log.warning("erased chats keep their artifacts for now: %s", error)
                self._retry_store_at = time.monotonic() + _RETRY_STORE_AFTER_S

    def close(self) -> None:
        self._database.close()
