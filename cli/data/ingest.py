"""The `turnlog ingest` command."""

import gc
import io
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from turnlog.cli.output import count, note, print_json, printable
from turnlog.operations.ingest import IngestCounts, Ingestion
from turnlog.producers.importers import ImportOptions
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import LazyStore
from turnlog.schemas.records.event import Chat, check_id

_STDIN = "-"
# The events in flight are many and hold no cycles, so frequent garbage collection would only cost time.
_GC_THRESHOLD = 200_000


class _TrackedFile(io.FileIO):
    """A file that advances a progress bar as it is read."""

    progress: "tqdm[Any]"

    def readinto(self, buffer: Any) -> int:
        """Read into the buffer, and add the number of bytes to the progress bar."""
        size = super().readinto(buffer) or 0
        self.progress.update(size)
        return size


def ingest(arguments: Namespace) -> int:
    """Store the events of the given files, wait for their outcomes, and print the counts.

    Each rejected line is named on standard error, and makes the exit status 1.
    """
    names = arguments.files or [_STDIN]
    if arguments.tenant is not None:
        check_id("--tenant", arguments.tenant)
    if arguments.chat is not None:
        check_id("--chat", arguments.chat)
    settings = Settings.load()
    options = _import_options(arguments, settings)
    # A mistyped name fails here, before anything is stored.
    total_bytes = _total_bytes(names)
    gc.set_threshold(_GC_THRESHOLD)
    with (
        Ingestion(settings, _report, arguments.timeout) as ingestion,
        # `disable=None` hides the bar unless standard error is a terminal.
        tqdm(total=total_bytes, unit="B", unit_scale=True, leave=False, disable=None) as progress,
    ):
        for name in names:
            with _open(name) as file:
                file.progress = progress
                shown_name = "stdin" if name == _STDIN else name
                ingestion.add(io.BufferedReader(file), shown_name, replace(options, warn=partial(_report, shown_name)))
        counts = ingestion.finish()
    _print_counts(counts, as_json=arguments.json)
    return 1 if counts.rejected else 0


def _import_options(arguments: Namespace, settings: Settings) -> ImportOptions:
    store = LazyStore(settings)

    def fetch_artifact(chat: Chat, digest: str) -> bytes:
        return store.opened.get(chat, digest)

    return ImportOptions(
        tenant_id=arguments.tenant, chat_id=arguments.chat, timezone=arguments.timezone, fetch_artifact=fetch_artifact
    )


def _total_bytes(names: list[str]) -> int | None:
    """Return the size of all the input, or None if some of it, such as a pipe, shows no size."""
    sizes = [0 if name == _STDIN else Path(name).stat().st_size for name in names]
    return sum(sizes) if all(sizes) else None


def _open(name: str) -> _TrackedFile:
    if name == _STDIN:
        return _TrackedFile(sys.stdin.fileno(), closefd=False)
    return _TrackedFile(name)


def _print_counts(counts: IngestCounts, *, as_json: bool) -> None:
    if counts.stored + counts.duplicates + counts.rejected == 0:
        note("the input holds no events")
    if counts.without_chat:
        note(f"{count(counts.without_chat, 'event')} named no chat, so no chat shows them; --chat ID gives them one")
    if as_json:
        print_json({"stored": counts.stored, "duplicates": counts.duplicates, "rejected": counts.rejected})
    else:
        print(f"stored {counts.stored}, duplicates {counts.duplicates}, rejected {counts.rejected}")


def _report(file_name: str, line: int, reason: str) -> None:
    tqdm.write(printable(f"{file_name}: line {line}: {reason}"), file=sys.stderr)
