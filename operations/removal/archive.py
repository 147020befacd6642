"""The folder or bucket to which retention exports what is about to expire.

A tenant's folder holds its exports. The folder beside it holds each export's `Ties` as `<export>.json`, and an empty
file `<export>.<digest>` for each of their keys. So an erasure lists that folder, and reads only what concerns it.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from hashlib import sha256
from urllib.parse import quote

import msgspec

from turnlog.operations.removal.ties import Key, Ties
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.postgres.connections import Queryable
from turnlog.schemas import TurnlogError
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.event import NO_CHAT

BY_RETENTION = "retention"
"""Who has removed a chat, as the tombstones of retention say."""

_FILE_NAME_ID_CHARS = 80
_FILE_NAME_DIGEST_CHARS = 16
_MAX_TIES_BYTES = 64 * MIB

_URLS = "SELECT unnest(earlier_export_urls || export_url) FROM turnlog_tenants WHERE tenant_id = %s"


class Archive:
    """One tenant's exports in one place. Its methods raise what those of `ArtifactStore` raise.

    It lists the ties once, so make a new one for each search.
    """

    def __init__(self, url: str, tenant_id: str) -> None:
        self._url = url
        self._folder = _file_name(tenant_id)
        self._ties_folder = f"{self._folder}.ties"

    def add(self, number: int, lines: Iterable[bytes], ties: Ties) -> None:
        """Write an export of a chat, or of events without one. `number` tells it from the chat's other exports."""
        name = f"{_file_name(ties.chat_id)}.{number}.jsonl"
        # The ties go first and are deleted last, so that no export is ever without them.
        if keys := ties.lookup_keys():
            self._store.write_file(f"{self._ties_folder}/{name}.json", msgspec.json.encode(ties))
        for key in keys:
            self._store.write_file(f"{self._ties_folder}/{name}.{_digest(*key)}", b"")
        self._store.write_file(f"{self._folder}/{name}", lines)

    def is_searchable(self) -> bool:
        """Return whether the folder or bucket exists and can be listed."""
        try:
            return self._suffixes_by_name is not None
        except TurnlogError:
            return False

    def ties(self, key: Key) -> dict[str, Ties]:
        """Return the ties of each export that has the key, by the export's name."""
        found = {}
        for name in self._names_by_suffix.get(_digest(*key), ()):
            path = f"{self._ties_folder}/{name}.json"
            [data] = self._store.read_ranges([path], 0, _MAX_TIES_BYTES)
            try:
                if data:  # Otherwise another erasure has just deleted it.
                    found[name] = msgspec.json.decode(data, type=Ties)
            except msgspec.MsgspecError:
                raise TurnlogError(f"the file {path} of the archive is damaged") from None
        return found

    def files(self, chat_ids: Collection[str] | None) -> dict[str, str | None]:
        """Return the name of each export of the chats, with its chat's id. For None, return all, without ids."""
        names = {*self._suffixes_by_name, *self._store.names_in(self._folder)}
        if chat_ids is None:
            return dict.fromkeys(names)
        by_stem = {_file_name(chat_id): chat_id for chat_id in chat_ids}
        return {name: by_stem[stem] for name in names if (stem := name.partition(".")[0]) in by_stem}

    def delete(self, name: str) -> None:
        """Delete one of the `files`, and its ties."""
        self._store.delete_file(f"{self._folder}/{name}")
        for suffix in self._suffixes_by_name.get(name, ()):
            self._store.delete_file(f"{self._ties_folder}/{name}.{suffix}")

    @cached_property
    def _store(self) -> ArtifactStore:
        return ArtifactStore(self._url)

    @cached_property
    def _suffixes_by_name(self) -> dict[str, list[str]]:
        self._store.require_root()
        suffixes: dict[str, list[str]] = {}
        for file in sorted(self._store.names_in(self._ties_folder)):
            name, _, suffix = file.rpartition(".")
            if name.endswith(".jsonl"):
                suffixes.setdefault(name, []).append(suffix)
        return suffixes

    @cached_property
    def _names_by_suffix(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, suffixes in self._suffixes_by_name.items():
            for suffix in suffixes:
                names.setdefault(suffix, []).append(name)
        return names


class Archives:
    """Every place to which a tenant's retention has exported. One that fails does not hide the others."""

    def __init__(self, database: Queryable, tenant_id: str) -> None:
        urls = [url for (url,) in database.fetch(_URLS, [tenant_id]) if url]
        self.places = [Archive(url, tenant_id) for url in urls]
        self._searchable = [archive for archive in self.places if archive.is_searchable()]
        self.has_failed = self._searchable != self.places
        """Whether `ties` has to leave a place out."""

    def ties(self, key: Key) -> list[Ties]:
        """Return the ties of the exports that have the key."""
        return [ties for archive in self._searchable for ties in archive.ties(key).values()]


def _digest(*texts: str) -> str:
    return sha256("\0".join(texts).encode()).hexdigest()[:_FILE_NAME_DIGEST_CHARS]


def _file_name(text: str) -> str:
    """Return a name for an id that is readable, but never a path, and never the same for two ids."""
    if text == NO_CHAT:
        return "no-chat"
    escaped = quote(text, safe="").replace(".", "%2E")
    return f"{escaped[:_FILE_NAME_ID_CHARS]}-{_digest(text)}"
