"""The artifact store: large values by tenant, chat and digest, in a folder or an S3-compatible bucket."""

from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Self

import msgspec

from ..schemas import Event, Row, TurnlogError
from ..schemas.event import NO_CHAT, Chat
from ..schemas.offloading import ArtifactError, checked, join, split
from .files import write_durably
from .settings import Settings, SettingsError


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
    def of(cls, settings: Settings) -> Self:
        if url := settings.artifact_address():
            return cls(url)
        raise SettingsError("there is no artifact store; set TURNLOG_ARTIFACT_URL as the writers have it")

    def offload(self, event: Event) -> Event:
        """Store the event's large values, and return it with references in their place."""
        payload_json, offloaded, artifacts = split(event.payload_json)
        for digest, data in artifacts.items():
            self._put(self._path((event.tenant_id, event.chat_id), digest), data)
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
            data = self._files.cat_file(self._path(chat, digest))
        except FileNotFoundError:
            raise ArtifactError(f"the artifact {digest} is missing from the store") from None
        except Exception as error:  # each backend has errors of its own
            raise StoreUnavailableError(f"the artifact store: {error}") from error
        return checked(data, digest)

    def size(self, chat: Chat, digest: str) -> int | None:
        try:
            return int(self._files.size(self._path(chat, digest)))
        except FileNotFoundError:
            return None

    def _put(self, path: str, data: bytes) -> None:
        try:
            if getattr(self._files, "local_file", False):
                write_durably(Path(path), data)
            else:
                self._files.pipe_file(path, data)
        except Exception as error:
            raise StoreUnavailableError(f"the artifact store: {error}") from error

    def _path(self, chat: Chat, digest: str) -> str:
        # Hashed, so that no id can name another tenant's folder.
        tenant, name = (sha256(part.encode()).hexdigest()[:32] for part in chat)
        return f"{self._root.rstrip('/')}/{tenant}/{name}/{digest}"
