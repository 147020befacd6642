"""Files that must outlive a power cut."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path


def write_durably(file: Path, data: bytes | Iterable[bytes], *, replace: bool = True) -> None:
    """Whole or not at all, and private to the user. Unless `replace`, it raises FileExistsError."""
    make_private_folder(file.parent)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".")
    try:
        with open(descriptor, "wb") as output:  # noqa: PTH123
            output.writelines([data] if isinstance(data, bytes) else data)
            output.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)
    _sync(file.parent)


def make_private_folder(folder: Path, *, exist_ok: bool = True) -> None:
    """With the folders above it."""
    if not (exist_ok and folder.is_dir()):
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=exist_ok)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
