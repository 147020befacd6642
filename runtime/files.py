"""Writes files and folders that must outlive a power cut."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

_OWNER_ONLY = 0o700


def write_durably(file: Path, data: bytes | Iterable[bytes], *, replace: bool = True) -> None:
    """Write a file whole or not at all, sync it to disk, and make it private to the user.

    Missing folders are created. If the file exists and `replace` is False, this raises FileExistsError.
    """
    make_private_folder(file.parent)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".")
    try:
        with open(descriptor, "wb") as output:  # noqa: PTH123
            output.writelines([data] if isinstance(data, bytes) else data)
            output.flush()
            os.fsync(descriptor)
        if replace:
            Path(draft).replace(file)
        else:
            os.link(draft, file)  # unlike a rename, a link fails if the name is taken
    finally:
        Path(draft).unlink(missing_ok=True)
    _sync(file.parent)


def make_private_folder(folder: Path, *, exist_ok: bool = True) -> None:
    """Create a folder and any missing ones above it, private to the user and synced to disk.

    If the folder exists and `exist_ok` is False, this raises FileExistsError.
    """
    if exist_ok and folder.is_dir():
        return
    make_private_folder(folder.parent)
    folder.mkdir(mode=_OWNER_ONLY, exist_ok=exist_ok)
    _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
