"""A log on real Kafka and Postgres whose workers a test steps by hand, in the order that it chooses."""

import itertools
from contextlib import closing, suppress

from confluent_kafka import KafkaException

from support.samples import event
from support.stacks import eventually
from turnlog.integrity.stamping import stamp
from turnlog.operations.cluster import growth
from turnlog.readers import EventLog
from turnlog.runtime import kafka
from turnlog.runtime.checkpoints import CheckpointStore, new_signing_key
from turnlog.runtime.kafka import Partition, partition_for
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.worker.blocks import BlockWriter
from turnlog.runtime.worker.step import split_into_batches
from turnlog.schemas.records.block import Block, RowColumns
from turnlog.schemas.times import now_us, to_datetime
from turnlog.sinks.checkpointer import Checkpointer
from turnlog.sinks.postgres.rows import RowSink

_FORGE = """
    INSERT INTO harness_event_log (
        sequence_number, created_at, chat_id, id, prev_hash, row_hash,
        tenant_id, event_type, severity, actor_type, payload
    ) VALUES (%s, %s, %s, %s, %s, %s, 'acme', 'note', 'info', 'system', '{}')
"""


class SteppedLog:
    """It stamps as a stamper that has just started does, with the heads that Postgres has."""

    def __init__(self, cluster, url=None):
        self.cluster = cluster
        cluster.environment["TURNLOG_ARTIFACT_URL"] = url = url or str(cluster.home / "store")
        self.settings = cluster.settings.override(artifact_url=url)
        new_signing_key(self.settings)
        self.keys = (cluster.home / "public-keys.pem").read_bytes()
        self.store = CheckpointStore(self.settings)
        self.admin = kafka.admin(self.settings)
        self.log = EventLog("acme", settings=self.settings)
        self._connection = connect(self.settings)
        self._writer = BlockWriter(self.settings)
        self._ids = itertools.count()

    def close(self):
        self.log.close()
        self._connection.close()
        self._writer.close()

    def partitions(self):
        return [Partition(self.settings.stamped_topic, number) for number in range(self.topic().partitions)]

    def topic(self):
        return kafka.describe_topics(self.admin, [self.settings.stamped_topic])[self.settings.stamped_topic]

    def _rows(self, chat_ids, changes):
        changes = {"created_at_us": now_us()} | changes
        events = [event(f"e{next(self._ids):06}", chat_id=chat_id, **changes) for chat_id in chat_ids]
        heads = log_table.stored_heads(self._connection, {("acme", chat_id) for chat_id in chat_ids})
        return stamp(heads, {}, events).verdicts

    def write(self, *chat_ids, stored=True, **changes):
        """Send one row of each chat through Kafka, and have the sink store it."""
        partitions = self.partitions()
        ends = kafka.end_offsets(self.admin, partitions)
        rows = self._rows(chat_ids, changes)
        blocks = {}
        for partition in partitions:
            own = [row for row in rows if partition_for(("acme", row.event.chat_id), len(ends)) == partition.number]
            if own:
                blocks[partition.number] = Block(
                    expected_offset=ends[partition], input_offset=0, rows=RowColumns.of(own)
                )
        self._writer.append(blocks)
        if stored:
            self.step(RowSink(self.settings))

    def forge(self, *chat_ids, **changes):
        """Put one row of each chat straight into Postgres, with a good hash."""
        for row in self._rows(chat_ids, changes):
            forged = row.event
            values = [row.sequence_number, to_datetime(forged.created_at_us), forged.chat_id, forged.id]
            self._connection.execute(_FORGE, [*values, row.prev_hash, row.row_hash])

    def sign(self, partitions=None):
        """Start a checkpointer, let it read all that Kafka has, and stop it."""
        self.step(Checkpointer(self.settings), partitions)

    def step(self, step, partitions=None):
        with closing(step):
            positions = step.recover(partitions or self.partitions())
            ends = kafka.end_offsets(self.admin, positions)
            with closing(kafka.consumer(self.settings, "by hand", {"fetch.wait.max.ms": 10})) as consumer:
                consumer.assign([partition.at(offset) for partition, offset in positions.items()])
                while any(positions[partition] < end for partition, end in ends.items()):
                    if batches := split_into_batches(consumer.consume(100, 0.02), positions):
                        step.process(batches)
                        positions |= {partition: batch.next_offset for partition, batch in batches.items()}

    def grow(self, count):
        list(growth.grow(self.settings, count))
        self.reconnect()

    def reconnect(self):
        """Drop the producers, which know only the topic as it was, and wait until each partition has a leader."""
        self._writer.close()

        def have_leaders():
            with suppress(KafkaException):
                return bool(kafka.end_offsets(self.admin, self.partitions()))
            return False

        eventually(have_leaders)

    def empty_kafka(self):
        """Delete every block, as retention does."""
        ends = kafka.end_offsets(self.admin, self.partitions())
        for deleted in self.admin.delete_records([partition.at(end) for partition, end in ends.items()]).values():
            deleted.result()

    def delete_rows(self, chat_id, after=0):
        statement = "DELETE FROM harness_event_log WHERE chat_id = %s AND sequence_number > %s"
        self.cluster.sql(statement, chat_id, after, unguarded=True)
