"""Putting off the batch of a tombstone that covers much, while a thread deletes that in pieces.

Only the tombstone's own partition waits. Its offset does not move meanwhile, so after a crash the tombstone is read
again, and the next sink goes on where this one was.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from queue import SimpleQueue

from turnlog.integrity.stamping import through_first_tombstones
from turnlog.runtime import Settings
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection, Database
from turnlog.runtime.postgres.log_table import Removal
from turnlog.runtime.postgres.tables import held_rows
from turnlog.runtime.postgres.tables.offsets import hold_offset
from turnlog.runtime.worker.step import Batch, StaleStateError
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.schemas.records.row import RowRecord
from turnlog.sinks.postgres.removals import removal_of

# A piece that Postgres loses in a crash is deleted again, and the tombstone's commit waits for all before it.
# A sink that froze in a piece would hold its partition's offset locked.
_BEGIN_PIECE = "SET LOCAL synchronous_commit = off; SET LOCAL idle_in_transaction_session_timeout = '6s'"


def large_removals(connection: Connection, rows: list[RowRecord]) -> list[Removal]:
    """Return what the tombstones among one partition's rows must have deleted in pieces, before they are stored."""
    early = list(through_first_tombstones(rows))
    first_removals: dict[tuple[Chat, bool], Removal] = {}
    for row in early:
        if row.event.event_type in TOMBSTONES:
            removal = removal_of(row)
            first_removals.setdefault(((removal.tenant_id, removal.chat_id), removal.is_partial), removal)
    large = [removal for removal in first_removals.values() if log_table.is_large(connection, removal)]
    if not large:
        return []
    # The tombstone of such a chat will be held, and the chat stays as it is until it has been mended.
    set_aside = held_rows.chats_set_aside(connection) | log_table.chats_in_the_way(connection, early)
    return [removal for removal in large if (removal.tenant_id, removal.chat_id) not in set_aside]


@dataclass
class _Job:
    partition: Partition
    removals: list[Removal]
    batches: list[Batch]
    """The batch with the tombstones, and those that came before the loop had stopped reading the partition."""
    error: Exception | None = None
    is_over: threading.Event = field(default_factory=threading.Event)


class PutOffBatches:
    """The partitions that wait for pieces. They take turns in one thread, which has a connection of its own."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings)
        self._jobs: dict[Partition, _Job] = {}
        self._turns: SimpleQueue[_Job | None] = SimpleQueue()
        threading.Thread(target=self._run, name="turnlog-pieces", daemon=True).start()

    @property
    def offsets(self) -> dict[Partition, int]:
        """The offset that Postgres has for each partition that waits."""
        return {partition: job.batches[0].first_offset for partition, job in self._jobs.items()}

    def put_off(self, partition: Partition, batch: Batch, removals: list[Removal]) -> None:
        """Keep the batch until the removals are no longer large."""
        self._jobs[partition] = _Job(partition, removals, [batch])
        self._turns.put(self._jobs[partition])

    def pass_others(self, batches: Mapping[Partition, Batch]) -> dict[Partition, Batch]:
        """Keep the batches of the partitions that wait, and return the others."""
        for partition in self._jobs.keys() & batches.keys():
            kept = self._jobs[partition].batches
            if batches[partition] is not kept[-1]:  # When Postgres refuses a row, the step tries each batch again.
                kept.append(batches[partition])
        return {partition: batch for partition, batch in batches.items() if partition not in self._jobs}

    def take_ready(self) -> Iterator[tuple[Partition, Batch]]:
        """Yield, in order, the batches that need wait no longer. An error that a piece has met is raised here."""
        for job in [job for job in self._jobs.values() if job.is_over.is_set()]:
            del self._jobs[job.partition]
            if job.error:
                raise job.error
            yield from ((job.partition, batch) for batch in job.batches)

    def forget(self) -> None:
        """Drop every batch, and begin no further piece for it."""
        for job in self._jobs.values():
            job.is_over.set()
        self._jobs = {}

    def close(self) -> None:
        """Tell the thread to stop after the piece that it is at."""
        self.forget()
        self._turns.put(None)

    def _run(self) -> None:
        with closing(self._database):
            for job in iter(self._turns.get, None):
                try:
                    if job.removals and not job.is_over.is_set():
                        self._take_turn(job)
                        self._turns.put(job)
                        continue
                except Exception as error:
                    job.error = error
                job.is_over.set()

    def _take_turn(self, job: _Job) -> None:
        connection = self._database.connection
        with connection.transaction():
            connection.execute(_BEGIN_PIECE)
            # Once another sink has stored the tombstone, the chat may have new rows.
            if not hold_offset(connection, job.partition, job.batches[0].first_offset):
                raise StaleStateError("another sink has stored a tombstone for which this one was deleting")
            if not log_table.delete_piece(connection, job.removals[-1]):
                job.removals.pop()
