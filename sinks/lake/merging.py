"""Merging small files into large ones."""

from collections import defaultdict
from operator import attrgetter

import pyarrow as pa

from turnlog.runtime.lake.files import LARGE_BYTES, DataFile
from turnlog.schemas.limits import MIB
from turnlog.sinks.lake.change import Change

# Rewriting a file of this size costs less than keeping it apart.
_TINY_BYTES = 4 * MIB


def merges_of(files: list[DataFile]) -> list[list[DataFile]]:
    """Return the groups of files that are worth merging, at most one for each period.

    A file is rewritten only together with about as much again. So a row is rewritten a few times at most, and a period
    keeps a handful of small files.
    """
    small = defaultdict(list)
    for file in sorted(files, key=attrgetter("memory_bytes")):
        if file.kind == "rows" and file.memory_bytes < LARGE_BYTES:
            small[file.period].append(file)
    return [group for group in map(_smallest_of, small.values()) if len(group) > 1]


def _smallest_of(ascending: list[DataFile]) -> list[DataFile]:
    count = 0
    total_bytes = 0
    for place, file in enumerate(ascending):
        if file.memory_bytes <= max(_TINY_BYTES, total_bytes * 1.5):
            count = place + 1
        total_bytes += file.memory_bytes
        if total_bytes >= LARGE_BYTES:
            return ascending[: place + 1]
    return ascending[:count]


def merge(change: Change, group: list[DataFile]) -> None:
    """Replace the files with one. A streaming reader of the table does not get their rows again."""
    change.add(pa.concat_tables([change.take(file) for file in group]))
    change.commit(changes_rows=False)
