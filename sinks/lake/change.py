"""One change that the keeper makes to the table."""

from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from turnlog.runtime.lake.files import DataFile
from turnlog.runtime.lake.table import UPKEEP, Lake


class Change:
    """Begins at the table's newest version, and commits only if no other keeper has changed the table since.

    `go_on` is called before each file. It raises to end the change, as when the worker is to stop.
    """

    def __init__(self, lake: Lake, go_on: Callable[[], None]) -> None:
        lake.refresh()
        self.lake = lake
        self.go_on = go_on
        self._removed: list[DataFile] = []
        self._added: list[AddAction] = []
        self._turn = lake.counter(UPKEEP)

    def read(self, file: DataFile, columns: list[str] | None = None, where: pc.Expression = None) -> pa.Table:
        """Return the file's rows that match, with all or some of their columns."""
        self.go_on()
        return self.lake.files.read(file, columns, where)

    def take(self, file: DataFile) -> pa.Table:
        """Return the file's rows, and have the commit remove it."""
        self._removed.append(file)
        return self.read(file)

    def add(self, rows: pa.Table) -> None:
        """Write the rows, for the commit to add. The lake must not be refreshed from here on."""
        self.go_on()
        self._added += self.lake.files.write(rows)

    def commit(self, counters: Mapping[str, tuple[int, int]] = {}, *, changes_rows: bool = True) -> None:
        """Commit as `Lake.commit` does."""
        all_counters = {**counters, UPKEEP: (self._turn, self._turn + 1)}
        self.lake.commit(all_counters, self._added, self._removed, changes_rows=changes_rows)
