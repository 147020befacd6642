"""Events on local disk, waiting for Kafka.

Each writer that spools has a numbered folder of numbered segments, and holds a lock on it while it lives.
Another writer takes over a folder whose lock is free. No order here depends on a clock.
"""

import fcntl
import gzip
import logging
import os
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from turnlog.runtime.files import make_private_folder, write_durably

_SUFFIX = ".v1.gz"

log = logging.getLogger(__name__)


class Segment(NamedTuple):
    """A gzipped MessagePack array of event records."""

    file: Path
    own_events: int
    """0 if another writer left it."""

    def read(self) -> list[bytes]:
        try:
            return msgspec.msgpack.decode(gzip.decompress(self.file.read_bytes()), type=list[bytes])
        except FileNotFoundError:
            log.error("the spool file %s was deleted before its events were sent", self.file)
            return []
        except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError) as error:
            kept = self.file.rename(self.file.parents[1] / f"{self.file.parent.name}-{self.file.name}.damaged")
            log.error("a spool file is damaged (%s), so its events cannot be sent; it is kept as %s", error, kept)
            return []


class Spool:
    """Not thread-safe."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self.segments: deque[Segment] = deque()
        """In the order in which they must be sent."""
        self._root, self._max_bytes = root, max_bytes
        self._locks: dict[Path, int] = {}
        self._own_folder: Path | None = None
        self._written = 0

    def adopt(self) -> None:
        """Take over what writers that have ended left behind."""
        with suppress(OSError):
            for folder in _numbered(self._root):
                if folder not in self._locks and self._lock(folder):
                    self.segments.extend(Segment(file, 0) for file in sorted(folder.glob(f"[0-9]*{_SUFFIX}")))
                    self._release_if_empty(folder)

    def append(self, records: list[bytes]) -> None:
        """Durably. Raises OSError if the disk or the spool is full."""
        data = gzip.compress(msgspec.msgpack.encode(records), compresslevel=1)
        if size_bytes(self._root) + len(data) > self._max_bytes:
            raise OSError(f"the spool in {self._root} is at its limit of {self._max_bytes:,} bytes")
        while self._own_folder is None:
            make_private_folder(self._root)
            last = max((int(folder.name) for folder in _numbered(self._root)), default=0)
            folder = self._root / f"{last + 1:012}"
            with suppress(FileExistsError):
                make_private_folder(folder, exist_ok=False)
                self._own_folder = folder if self._lock(folder) else None
        self._written += 1
        write_durably(file := self._own_folder / f"{self._written:012}{_SUFFIX}", data)
        self.segments.append(Segment(file, len(records)))

    def remove_first(self) -> None:
        file = self.segments.popleft().file
        with suppress(OSError):  # a file that stays is sent again, which is harmless
            file.unlink()
        if not self.segments or self.segments[0].file.parent != file.parent:
            self._release_if_empty(file.parent)

    def release(self) -> None:
        """In a forked child this leaves the parent's locks in place."""
        while self._locks:
            os.close(self._locks.popitem()[1])

    def _lock(self, folder: Path) -> bool:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            return False
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), folder.stat()):  # its last holder may have removed it
                self._locks[folder] = descriptor
                return True
        os.close(descriptor)
        return False

    def _release_if_empty(self, folder: Path) -> None:
        if any(segment.file.parent == folder for segment in self.segments):
            return
        with suppress(OSError):
            for draft in folder.glob(".*"):  # of a write that was killed
                draft.unlink()
            folder.rmdir()
        os.close(self._locks.pop(folder))
        if folder == self._own_folder:
            self._own_folder = None


def _numbered(root: Path) -> list[Path]:
    return sorted(folder for folder in root.iterdir() if folder.name.isdigit())


def size_bytes(root: Path) -> int:
    total = 0
    for folder in _numbered(root) if root.is_dir() else ():
        with suppress(FileNotFoundError):  # another writer is draining it
            total += sum(file.stat().st_size for file in folder.iterdir())
    return total
