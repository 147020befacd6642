"""The artifact store keeps large values and checkpoints, in a folder or an S3-compatible bucket."""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Self

import msgspec

from turnlog.runtime.files import write_durably
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas import Event, Row, TurnlogError
from turnlog.schemas.payloads.offloading import ArtifactError, checked, join, split
from turnlog.schemas.records.event import NO_CHAT, Chat

# A writer stores an artifact before it sends the event, which is taken to arrive within this time.
_IN_FLIGHT = timedelta(minutes=10)
_FOLDER_NAME_CHARS = 32


class StoreUnavailableError(TurnlogError):
    """The artifact store cannot be reached, or has refused a request. The caller may try again later."""


class ArtifactStore:
    """Reads and writes the files under a folder or a bucket's URL.

    An artifact is a large value of a payload. It is kept in its chat's folder, and named by its digest. The
    constructor raises SettingsError for a URL that it cannot use, and the methods raise StoreUnavailableError if the
    store fails.
    """

    def __init__(self, url: str) -> None:
        import fsspec  # readers need it only once they meet a reference

        try:
            self._files, self._root = fsspec.url_to_fs(url)
        except ImportError:
            raise SettingsError("an S3 artifact store needs the `s3` extra: pip install '.[s3]'") from None
        except ValueError as error:
            raise SettingsError(f"TURNLOG_ARTIFACT_URL: {error}") from None

    @classmethod
    def if_any(cls, settings: Settings) -> Self | None:
        """Return the store that the settings name, or None if they name none."""
        if url := settings.artifact_address():
            return cls(url)
        return None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the store that the settings name. Raises SettingsError if they name none."""
        if store := cls.if_any(settings):
            return store
        raise SettingsError("there is no artifact store; set TURNLOG_ARTIFACT_URL as the writers have it")

    def offload(self, event: Event) -> Event:
        """Store the event's large values, and return it with references in their place."""
        rest, artifacts = split_event(event)
        for name, data in artifacts.items():
            self.write_file(name, data)
        return rest

    def resolve(self, row: Row) -> Row:
        """Return the row with its payload as it was written. Its hash is still that of the stored row.

        Raises ArtifactError if an artifact is missing or damaged.
        """
        chat = (row.tenant_id, row.chat_id or NO_CHAT)
        payload_json = join(row.payload_json, row.offloaded or "", partial(self.get, chat))
        return msgspec.structs.replace(row, payload_json=payload_json, offloaded=None)

    def get(self, chat: Chat, digest: str) -> bytes:
        """Return an artifact's bytes. Raises ArtifactError if it is missing, or does not match its digest."""
        try:
            with _reaching_the_store():
                data = self._files.cat_file(self._path(_name(chat, digest)))
        except FileNotFoundError:
            raise ArtifactError(f"the artifact {digest} is missing from the store") from None
        return checked(data, digest)

    def size(self, chat: Chat, digest: str) -> int | None:
        """Return an artifact's size in bytes, or None if it is missing."""
        with suppress(FileNotFoundError), _reaching_the_store():
            return int(self._files.size(self._path(_name(chat, digest))))
        return None

    def require_root(self) -> None:
        """Raise StoreUnavailableError unless the store's folder or bucket exists. A mistyped one would look empty."""
        is_local = getattr(self._files, "local_file", False)
        # A bucket has no folders, so a path in it need not exist before its first file.
        root = self._root if is_local else self._root.lstrip("/").partition("/")[0]
        try:
            with _reaching_the_store():
                self._files.invalidate_cache()
                is_there = self._files.info(root)["type"] != "file"
        except FileNotFoundError:
            is_there = False
        if not is_there:
            noun = "folder" if is_local else "bucket"
            raise StoreUnavailableError(
                f"the artifact store: there is no {noun} {root!r}; correct its URL, or create it"
            )

    def remove(
        self, chat: Chat, removed_at: datetime | None, digests: Collection[str], needed: Collection[str] = ()
    ) -> None:
        """Delete the artifacts of a chat whose rows have been removed, but none that is `needed` by a row that stays.

        For a closed chat `removed_at` is None, and all of them go. An open chat may have new events, so it loses only
        the removed rows' `digests` that were not stored again after `removed_at`, and any other artifact that was
        then too old to belong to an event on its way.
        """
        self.require_root()
        for digest in self.names_in(_folder(chat)):
            if digest in needed:
                continue
            path = self._path(_name(chat, digest))
            min_age = timedelta(0) if digest in digests else _IN_FLIGHT
            with suppress(FileNotFoundError), _reaching_the_store():
                if removed_at is None or removed_at - self._files.modified(path) >= min_age:
                    self._files.rm_file(path)

    def delete_file(self, name: str) -> None:
        """Delete a file, if it exists."""
        with suppress(FileNotFoundError), _reaching_the_store():
            self._files.rm_file(self._path(name))

    def names_in(self, folder: str) -> list[str]:
        """Return the names of the files and folders directly in a folder. A missing folder has none."""
        with suppress(FileNotFoundError), _reaching_the_store():
            self._files.invalidate_cache()
            paths = self._files.ls(self._path(folder), detail=False)
            return [posixpath.basename(path) for path in paths]
        return []

    def read_ranges(self, names: list[str], start: int, end: int) -> list[bytes]:
        """Return each named file's bytes from `start` up to `end`. From a bucket, several are fetched at a time.

        A file that ends sooner gives fewer bytes, and a missing one gives none.
        """
        paths = [self._path(name) for name in names]
        with _reaching_the_store():
            # fsspec returns a failure in place of the file.
            return list(map(_bytes_of, self._files.cat_ranges(paths, starts=start, ends=end)))

    def write_file(self, name: str, data: bytes | Iterable[bytes], *, replace: bool = True) -> None:
        """Write a file whole or not at all. If it exists and `replace` is False, this raises FileExistsError."""
        path = self._path(name)
        with _reaching_the_store(expected=() if replace else FileExistsError):
            if getattr(self._files, "local_file", False):
                write_durably(Path(path), data, replace=replace)
            else:
                whole = data if isinstance(data, bytes) else b"".join(data)
                self._files.pipe_file(path, whole, mode="overwrite" if replace else "create")

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"


class LazyStore:
    """The settings' artifact store, for a reader that needs none until it meets an offloaded value."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def opened(self) -> ArtifactStore:
        """The store, which the first use opens. Raises SettingsError if the settings name none."""
        return ArtifactStore.of(self._settings)

    def resolve(self, row: Row) -> Row:
        """Do as `ArtifactStore.resolve` does, but return a row without offloaded values as it is."""
        return self.opened.resolve(row) if row.offloaded else row


def split_event(event: Event) -> tuple[Event, dict[str, bytes]]:
    """Return the event with references in place of its large values, and those values by their names in the store."""
    payload_json, offloaded, artifacts = split(event.payload_json)
    chat = (event.tenant_id, event.chat_id)
    attributes = event.attributes | {"offloaded": offloaded}
    rest = msgspec.structs.replace(event, payload_json=payload_json, attributes=attributes)
    return rest, {_name(chat, digest): data for digest, data in artifacts.items()}


def _bytes_of(content: bytes | Exception) -> bytes:
    if isinstance(content, bytes):
        return content
    # S3 refuses a range that begins beyond the end of its file.
    if isinstance(content, FileNotFoundError) or "(InvalidRange)" in str(content.__cause__):
        return b""
    raise content


def _folder(chat: Chat) -> str:
    # Hashed, so that no id can name another tenant's folder.
    tenant_folder, chat_folder = (sha256(part.encode()).hexdigest()[:_FOLDER_NAME_CHARS] for part in chat)
    return f"{tenant_folder}/{chat_folder}/"


def _name(chat: Chat, digest: str) -> str:
    return _folder(chat) + digest


@contextmanager
def _reaching_the_store(expected: type[OSError] | tuple[()] = FileNotFoundError) -> Iterator[None]:
    """Raise every error but the `expected` one as StoreUnavailableError."""
    try:
        yield
    except Exception as error:  # each backend has errors of its own
        if isinstance(error, expected):
            raise
        raise StoreUnavailableError(f"the artifact store: {error}") from error
