"""Deleting the files that the table no longer has, or never had."""

import time
from collections.abc import Callable, Iterable

from turnlog.runtime.lake.table import SWEEPS, Lake
from turnlog.sinks.lake.timing import Timing

_MERGED_FILES_STAY_S = 3600


class Sweeper:
    """Gives each unused file a time at which it goes, and deletes it then.

    Delta's own vacuum counts in hours, and could delete a file that a frozen worker is about to commit.
    """

    def __init__(self, lake: Lake, timing: Timing) -> None:
        self._lake = lake
        self._timing = timing
        self._due_at: dict[str, float] = {}
        self._list_at = 0.0

    def keep_merged(self, paths: Iterable[str]) -> None:
        """Let files that were only merged stay for an hour, so that long queries can finish."""
        due_at = time.monotonic() + max(_MERGED_FILES_STAY_S, self._timing.grace_s)
        self._due_at |= dict.fromkeys(paths, due_at)

    def hasten(self, months: Iterable[str]) -> None:
        """Have the unused files of these months go soon, because they may hold rows that have been removed."""
        folders = tuple(f"month={month}/" for month in months)
        due_at = time.monotonic() + self._timing.grace_s
        for path in self._due_at:
            if path.startswith(folders):
                self._due_at[path] = min(self._due_at[path], due_at)
        self._list_at = 0

    def forget(self) -> None:
        """Have all unused files go soon, because it is not known which removals have been carried out."""
        self._due_at = {path: at for path, at in self._due_at.items() if at < time.monotonic() + self._timing.grace_s}
        self._list_at = 0

    def sweep(self, go_on: Callable[[], None]) -> None:
        """Delete the files whose time has come. One that is seen for the first time gets the short grace."""
        now = time.monotonic()
        if now < min([self._list_at, *self._due_at.values()]):
            return
        lake = self._lake
        lake.refresh()
        unused = lake.unused_paths(with_uncommitted=True)
        self._due_at = {path: self._due_at.get(path, now + self._timing.grace_s) for path in unused}
        due = {path for path, due_at in self._due_at.items() if due_at <= now}
        if due and not due.issubset(lake.unused_paths(with_uncommitted=False)):
            sweeps = lake.counter(SWEEPS)
            lake.commit({SWEEPS: (sweeps, sweeps + 1)})
            due.difference_update(file.path for file in lake.data_files())
        for path in due:
            go_on()
            lake.files.delete(path)
            del self._due_at[path]
        self._list_at = now + self._timing.purge_s
