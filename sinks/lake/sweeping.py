"""Deleting the files that the table no longer has, or never had.

Delta's own vacuum counts in hours, and could delete a file that a frozen worker is about to commit.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from turnlog.runtime.lake.table import PURGES, SWEEPS, Lake

_LONG_GRACE_S = 3600


def sweep(lake: Lake, grace_s: float, go_on: Callable[[], None]) -> None:
    """Delete each file that has been unused for an hour, or for `grace_s` if it may hold removed rows.

    The times come from the table and the store, so a restart of the worker delays nothing.
    """
    lake.refresh()  # This reports a deleted table, which the listing would take for an outage.
    now = time.time()
    old_files = {path: at for path, at in lake.files.written_at().items() if at < now - grace_s}
    lake.refresh()
    unused = old_files.keys() - _paths_in(lake)
    if not unused:
        return
    uncommitted = unused - lake.removed_paths()
    kept_since, oldest_kept = _oldest_kept_version(lake.url, now, grace_s)
    due = {path for path in unused - _paths_in(oldest_kept) if old_files[path] < kept_since}
    if uncommitted:
        sweeps = lake.counter(SWEEPS)
        lake.commit({SWEEPS: (sweeps, sweeps + 1)})
        due = (due | uncommitted) - _paths_in(lake)
    for path in due:
        go_on()
        lake.files.delete(path)


def _oldest_kept_version(url: str, now: float, grace_s: float) -> tuple[float, Lake]:
    """Return the time from which on versions stay readable, and the version of that time."""
    short, long = (
        (at, Lake(url, datetime.fromtimestamp(at, UTC))) for at in (now - grace_s, now - max(grace_s, _LONG_GRACE_S))
    )
    has_purge_between = short[1].counter(PURGES) != long[1].counter(PURGES)
    return short if has_purge_between else long


def _paths_in(lake: Lake) -> set[str]:
    return {file.path for file in lake.data_files()}
