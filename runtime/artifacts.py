"""The artifact store, a folder or an S3-compatible bucket: large values, and checkpoints."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Self

import msgspec

from turnlog.runtime.files import write_durably
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas import Event, Row, TurnlogError
from turnlog.schemas.payloads.offloading import ArtifactError, checked, join, split
from turnlog.schemas.records.event import NO_CHAT, Chat

_IN_FLIGHT = timedelta(minutes=10)


class StoreUnavailableError(TurnlogError):
    pass


class ArtifactStore:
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
        return cls(url) if (url := settings.artifact_address()) else None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        if store := cls.if_any(settings):
            return store
        raise SettingsError("there is no artifact store; set TURNLOG_ARTIFACT_URL as the writers have it")

    def offload(self, event: Event) -> Event:
        """Store the event's large values, and return it with references in their place."""
        payload_json, offloaded, artifacts = split(event.payload_json)
        for digest, data in artifacts.items():
            self.write_file(_name((event.tenant_id, event.chat_id), digest), data)
        return msgspec.structs.replace(
            event, payload_json=payload_json, attributes=event.attributes | {"offloaded": offloaded}
        )

    def resolve(self, row: Row) -> Row:
        """The row with its payload as it was written. Its hash is still that of the stored one."""
        fetch = partial(self.get, (row.tenant_id, row.chat_id or NO_CHAT))
        return msgspec.structs.replace(
            row, payload_json=join(row.payload_json, row.offloaded or "", fetch), offloaded=None
        )

    def get(self, chat: Chat, digest: str) -> bytes:
        try:
            with _reaching_the_store():
                data = self._files.cat_file(self._path(_name(chat, digest)))
        except FileNotFoundError:
            raise ArtifactError(f"the artifact {digest} is missing from the store") from None
        return checked(data, digest)

    def size(self, chat: Chat, digest: str) -> int | None:
        with suppress(FileNotFoundError), _reaching_the_store():
            return int(self._files.size(self._path(_name(chat, digest))))
        return None

    def remove(self, chat: Chat, removed_at: datetime | None, digests: Collection[str]) -> None:
        """All of a closed chat's. Of an open one's, not those that an event on its way may have just stored."""
        for name in self.names_in(_name(chat, "")):
            path = self._path(_name(chat, name))
            with suppress(FileNotFoundError), _reaching_the_store():
                age = removed_at - self._files.modified(path) if removed_at else _IN_FLIGHT
                if age >= (timedelta(0) if name in digests else _IN_FLIGHT):
                    self._files.rm_file(path)

    def names_in(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), _reaching_the_store():
            self._files.invalidate_cache()
            return [path.rpartition("/")[2] for path in self._files.ls(self._path(folder), detail=False)]
        return []

    def read_files(self, names: list[str]) -> list[bytes]:
        """From a bucket, several at a time."""
        with _reaching_the_store():
            found = self._files.cat_ranges([self._path(name) for name in names], None, None)
            for failure in (each for each in found if isinstance(each, Exception)):
                raise StoreUnavailableError(str(failure))
            return list(found)

    def write_file(self, name: str, data: bytes | Iterable[bytes], *, replace: bool = True) -> None:
        """Unless `replace`, it raises FileExistsError."""
        with _reaching_the_store(FileExistsError if not replace else ()):
            if getattr(self._files, "local_file", False):
                write_durably(Path(self._path(name)), data, replace=replace)
            else:
                whole = data if isinstance(data, bytes) else b"".join(data)
                self._files.pipe_file(self._path(name), whole, mode="overwrite" if replace else "create")

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"


def _name(chat: Chat, digest: str) -> str:
    # Hashed, so that no id can name another tenant's folder.
    tenant, name = (sha256(part.encode()).hexdigest()[:32] for part in chat)
    return f"{tenant}/{name}/{digest}"


@contextmanager
def _reaching_the_store(expected: type[OSError] | tuple[()] = FileNotFoundError) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each backend has errors of its own
        if isinstance(error, expected):
            raise
        raise StoreUnavailableError(f"the artifact store: {error}") from error
