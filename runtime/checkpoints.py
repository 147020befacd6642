"""Stores checkpoints and their keys.

Each partition of the stamped topic has a *series* of numbered checkpoint files in the artifact store.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from confluent_kafka import murmur2

from turnlog.integrity.checkpoint import Checkpoint, CheckpointError, unseal
from turnlog.integrity.signing import PublicKeys, SigningKey
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.files import write_durably
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas.records.event import Chat, record_key

_FILES_AT_ONCE = 200
_FILE_NAME = re.compile(r"(?P<number>[0-9]{12})\.json\.gz")


def series_name(topic_prefix: str, partition: int, partition_count: int) -> str:
    """Return the name of a partition's series. It holds the count, since chats move when partitions are added."""
    return f"{topic_prefix}.{partition}-of-{partition_count}"


def partition_of(series: str) -> tuple[int, int]:
    """Return the partition's number and the count of partitions that a series' name holds."""
    _, _, place = series.rpartition(".")
    number, _, count = place.partition("-of-")
    return int(number), int(count)


def holds(series: str, chat: Chat) -> bool:
    """Return whether the chat belongs to the partition that the series covers."""
    tenant_id, chat_id = chat
    number, count = partition_of(series)
    return bool(murmur2(record_key(tenant_id, chat_id), count) == number)


class CheckpointStore:
    """Lists, reads and adds checkpoint files. The constructor raises SettingsError if there is no artifact store."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = ArtifactStore.of(settings)

    def series(self) -> list[str]:
        """Return the sorted names of all series that have this log's topic prefix."""
        pattern = re.compile(rf"{re.escape(self._settings.topic_prefix)}\.\d{{1,6}}-of-[1-9]\d{{0,5}}")
        return sorted(name for name in self._store.names_in("checkpoints") if pattern.fullmatch(name))

    def numbers(self, series: str) -> list[int]:
        """Return the numbers of the series' checkpoints, from the oldest to the newest."""
        matches = (_FILE_NAME.fullmatch(name) for name in self._store.names_in(f"checkpoints/{series}"))
        return sorted(int(match["number"]) for match in matches if match)

    def read(self, series: str, numbers: Sequence[int], keys: PublicKeys) -> Iterator[Checkpoint]:
        """Yield the series' checkpoints that have these numbers, in the order given.

        Raises CheckpointError for one that is damaged, is not signed by one of the `keys`, or is a copy of another.
        """
        for start in range(0, len(numbers), _FILES_AT_ONCE):
            chunk = numbers[start : start + _FILES_AT_ONCE]
            contents = self._store.read_files([_name(series, number) for number in chunk])
            for number, data in zip(chunk, contents, strict=True):
                yield _unseal_as(series, number, data, keys)

    def add(self, series: str, number: int, data: bytes) -> None:
        """Store a sealed checkpoint. Raises FileExistsError if another checkpointer has taken the number."""
        self._store.write_file(_name(series, number), data, replace=False)


def _name(series: str, number: int) -> str:
    return f"checkpoints/{series}/{number:012}.json.gz"


def _unseal_as(series: str, number: int, data: bytes, keys: PublicKeys) -> Checkpoint:
    try:
        checkpoint = unseal(data, keys)
        if checkpoint.statement.series != series or checkpoint.statement.number != number:
            raise CheckpointError("it is a copy of another one")
    except CheckpointError as error:
        raise CheckpointError(f"checkpoint {number} of {series}: {error}") from None
    return checkpoint


def signing_key_file(settings: Settings) -> Path:
    """Return the path of the private key that signs checkpoints, whether or not the file exists."""
    return Path(settings.signing_key or settings.home / "signing-key.pem").expanduser()


def public_keys_file(settings: Settings) -> Path:
    """Return the path of the trusted public keys, whether or not the file exists."""
    return Path(settings.public_keys or settings.home / "public-keys.pem").expanduser()


def signing_key(settings: Settings) -> SigningKey:
    """Read the private key that signs checkpoints. Raises SettingsError if its file is missing."""
    return SigningKey(_read_key(signing_key_file(settings), "TURNLOG_SIGNING_KEY"))


def public_keys(settings: Settings) -> PublicKeys:
    """Read the trusted public keys. Raises SettingsError if their file is missing."""
    return PublicKeys(_read_key(public_keys_file(settings), "TURNLOG_PUBLIC_KEYS"))


def _read_key(file: Path, variable: str) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        raise SettingsError(f"there is no {file}; set {variable}, or run `turnlog checkpoints new-key`") from None


def new_signing_key(settings: Settings) -> str:
    """Replace the signing key by a new one, add its public half to the trusted keys, and return its id."""
    key = SigningKey()
    trusted_file = public_keys_file(settings)
    earlier_keys = b""
    if trusted_file.exists():
        earlier_keys = trusted_file.read_bytes() + b"\n"
    # The public half goes first, so that no checkpoint is ever signed by a key that is not trusted yet.
    write_durably(trusted_file, earlier_keys + key.public_pem)
    write_durably(signing_key_file(settings), key.private_pem)
    return key.id
