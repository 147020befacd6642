"""This module runs the path from records to Postgres in one thread, with a list in place of the stamped topic.

The stamper's rounds, the codec of blocks, the sink's writing and Postgres are all the real ones.
"""

from contextlib import contextmanager
from types import SimpleNamespace

from confluent_kafka import Message

from turnlog.processors.stamper.lookup import Lookup
from turnlog.processors.stamper.overlay import Overlay
from turnlog.processors.stamper.rounds import Rounds
from turnlog.runtime import migrate
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import Framing
from turnlog.runtime.postgres.tables.offsets import Progress
from turnlog.runtime.worker.step import Batch
from turnlog.schemas.avro.block_codec import decode_block, encode_block
from turnlog.schemas.limits import KIB, MAX_RECORD_BYTES, MIB
from turnlog.sinks.postgres.tables import write_dead_letters, write_rows

_EVENTS = Partition("events", 0)
_KAFKAS_FRAMING_BYTES = KIB


def create_tables(connection):
    """Give an empty database turnlog's tables, which takes no Kafka."""
    migrate.set_up_roles(connection)
    migrate._create_migrations_table(connection)
    migrate._apply_migrations(connection)


@contextmanager
def stamping_path(connection):
    """Yield a `StampingPath` over an empty log. What it stores is rolled back at the end."""
    with connection.transaction(force_rollback=True):
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")  # as the look-ups ask
        yield StampingPath(connection)


class _LookupWithoutOffsets(Lookup):
    def flushed_offsets(self):
        return {}


class StampingPath:
    """A log of one partition. `rows` and `letters` hold what has been stored."""

    def __init__(self, connection):
        self.overlay = Overlay(Progress(0, 0), MIB)
        self.rows = []
        self.letters = []
        self._connection = connection
        self._unflushed = []
        self._next_offset = 0
        overlays = {0: self.overlay}
        lookup = _LookupWithoutOffsets(SimpleNamespace(connection=connection), "stamped", overlays)
        self._rounds = Rounds(Framing(), lookup, self, overlays)

    def stamp(self, values, key=None):
        """Give the stamper one batch of records."""
        first_offset = self._next_offset
        self._next_offset += len(values)
        records = [Message("events", 0, offset, key, value) for offset, value in enumerate(values, first_offset)]
        self._rounds.stamp({_EVENTS: Batch(first_offset, self._next_offset, records)}, partition_count=1)

    def append(self, blocks):
        """Take a round's block, as Kafka would."""
        record = encode_block(blocks[0])
        assert len(record) + _KAFKAS_FRAMING_BYTES <= MAX_RECORD_BYTES
        self._unflushed.append(record)

    def flush(self):
        """Store the blocks so far, and let the stamper forget them."""
        for record in self._unflushed:
            block = decode_block(record, 0)
            if block.rows:
                write_rows(self._connection, block.rows)
            if block.letters:
                write_dead_letters(self._connection, block.letters)
            self.rows += block.rows.records()
            self.letters += block.letters
        self._unflushed = []
        self.overlay.release(self.overlay.end_offset)
