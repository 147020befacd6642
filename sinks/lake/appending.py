"""The sink that appends the rows from Kafka to the lake."""

import time
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from turnlog.runtime import metrics
from turnlog.runtime.lake.columns import SCHEMA, as_table
from turnlog.runtime.lake.files import LARGE_BYTES
from turnlog.runtime.lake.table import FILLED, Lake, offset_counter
from turnlog.schemas import Row
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.sinks.custom import Move

# The keeper waits for a commit after each page that it reads from Postgres.
_GATHER_WHILE_FILLING_S = 1
# With this margin, a file that is full when it is gathered is still large once it is sorted.
_FULL_BYTES = LARGE_BYTES * 1.1
_ARRIVALS_PER_VERSION = 2**24


class Appender:
    """An `ExactlyOnceSink` that commits a file of rows together with their offsets."""

    def __init__(self, lake: Lake, gather_s: float) -> None:
        self._lake = lake
        self._gather_s = gather_s
        self._begin()
        metrics.LAKE_ROWS.labels("kafka")

    def recover(self, partitions: list[int]) -> dict[int, int]:
        """Drop the gathered rows, and return the table's offsets."""
        self._lake.refresh()
        self._begin()
        return self._lake.offsets(partitions)

    def _begin(self) -> None:
        self._gathered: list[pa.Table] = []
        self._gathered_bytes = 0
        # Every earlier row of these partitions was gathered at an earlier version, so no clock is needed.
        self._arrival = (self._lake.version + 1) * _ARRIVALS_PER_VERSION
        gather_s = self._gather_s if self._lake.counter(FILLED) else min(self._gather_s, _GATHER_WHILE_FILLING_S)
        self._due_at = time.monotonic() + gather_s

    def write(self, rows: list[Row]) -> None:
        """Gather the rows in memory."""
        table = as_table(rows, self._arrival)
        self._arrival += len(rows)
        self._gathered.append(table)
        self._gathered_bytes += table.nbytes

    def commit(self, moves: Mapping[int, Move]) -> bool:
        """Commit the gathered rows once they fill a file or their time is up, and return whether it has."""
        if self._gathered_bytes < _FULL_BYTES and time.monotonic() < self._due_at:
            return False
        rows = pa.concat_tables(self._gathered or [SCHEMA.empty_table()])
        with metrics.COMMIT.labels("lake").time():
            self._lake.refresh()
            added = self._write_files(rows)
            self._lake.commit({offset_counter(number): move for number, move in moves.items()}, added)
        metrics.LAKE_ROWS.labels("kafka").inc(len(rows))
        self._begin()
        return True

    def _write_files(self, rows: pa.Table) -> list[AddAction]:
        """Tombstones get files of their own, by which the keeper knows that they are still to be carried out."""
        files = self._lake.files
        is_tombstone = pc.is_in(rows["event_type"], pa.array(sorted(TOMBSTONES)))
        if not pc.any(is_tombstone).as_py():
            return files.write(rows)
        return files.write(rows.filter(pc.invert(is_tombstone))) + files.write(rows.filter(is_tombstone), "removals")
