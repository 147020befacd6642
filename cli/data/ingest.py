"""`turnlog ingest`."""

import gc
import io
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from turnlog.cli.output import count, note, print_json, printable
from turnlog.operations.ingest import Ingestion
from turnlog.producers.importers import ImportOptions
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.schemas.records.event import check_id


class _TrackedFile(io.FileIO):
    progress: "tqdm[Any]"

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        self.progress.update(size)
        return size


def ingest(arguments: Namespace) -> int:
    names = arguments.files or ["-"]
    for option in ("tenant", "chat"):
        if (value := getattr(arguments, option)) is not None:
            check_id(f"--{option}", value)
    settings = Settings.load()
    options = ImportOptions(
        arguments.tenant, arguments.chat, arguments.timezone, lambda *address: ArtifactStore.of(settings).get(*address)
    )
    # A mistyped name fails here, before anything is stored.
    sizes = [0 if name == "-" else Path(name).stat().st_size for name in names]
    gc.set_threshold(200_000)  # the events in flight are many, and hold no cycles
    with (
        Ingestion(settings, _report, arguments.timeout) as ingestion,
        tqdm(
            total=sum(sizes) if all(sizes) else None, unit="B", unit_scale=True, leave=False, disable=None
        ) as progress,
    ):
        for name in names:
            with _TrackedFile(sys.stdin.fileno(), closefd=False) if name == "-" else _TrackedFile(name) as file:
                file.progress = progress
                ingestion.add(io.BufferedReader(file), "stdin" if name == "-" else name, options)
        counts = ingestion.finish()
    if not counts.stored + counts.duplicates + counts.rejected:
        note("the input holds no events")
    if counts.without_chat:
        note(f"{count(counts.without_chat, 'event')} named no chat, so no chat shows them; --chat ID gives them one")
    if arguments.json:
        print_json({"stored": counts.stored, "duplicates": counts.duplicates, "rejected": counts.rejected})
    else:
        print(f"stored {counts.stored}, duplicates {counts.duplicates}, rejected {counts.rejected}")
    return 1 if counts.rejected else 0


def _report(file_name: str, line: int, reason: str) -> None:
    tqdm.write(printable(f"{file_name}: line {line}: {reason}"), file=sys.stderr)
