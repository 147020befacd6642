"""Files that must outlive a power cut."""

import os
import tempfile
from pathlib import Path


def write_durably(file: Path, data: bytes) -> None:
    """Whole or not at all, and private to the user."""
    new_folders = [folder for folder in file.parents if not folder.exists()]
    for folder in reversed(new_folders):
        folder.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".")
    try:
        with open(descriptor, "wb") as output:  # noqa: PTH123
            output.write(data)
            output.flush()
            os.fsync(descriptor)
        Path(draft).replace(file)
    finally:
        Path(draft).unlink(missing_ok=True)
    for entry in (file, *new_folders):
        descriptor = os.open(entry.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
