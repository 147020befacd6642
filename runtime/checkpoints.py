"""Where checkpoints and their keys are kept. Each partition has a series of numbered files in the artifact store."""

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


def series_name(topic_prefix: str, partition: int, partition_count: int) -> str:
    return f"{topic_prefix}.{partition}-of-{partition_count}"


def partition_of(series: str) -> tuple[int, int]:
    number, _, count = series.rpartition(".")[2].partition("-of-")
    return int(number), int(count)


def holds(series: str, chat: Chat) -> bool:
    number, count = partition_of(series)
    return bool(murmur2(record_key(*chat), count) == number)


class CheckpointStore:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._store = settings, ArtifactStore.of(settings)

    def series(self) -> list[str]:
        pattern = re.compile(rf"{re.escape(self._settings.topic_prefix)}\.\d{{1,6}}-of-[1-9]\d{{0,5}}")
        return sorted(filter(pattern.fullmatch, self._store.names_in("checkpoints")))

    def numbers(self, series: str) -> list[int]:
        names = self._store.names_in(f"checkpoints/{series}")
        return sorted(int(name[:12]) for name in names if re.fullmatch(r"[0-9]{12}\.json\.gz", name))

    def read(self, series: str, numbers: Sequence[int], keys: PublicKeys) -> Iterator[Checkpoint]:
        for start in range(0, len(numbers), _FILES_AT_ONCE):
            some = numbers[start : start + _FILES_AT_ONCE]
            for number, data in zip(some, self._store.read_files([_name(series, n) for n in some]), strict=True):
                try:
                    checkpoint = unseal(data, keys)
                    if (checkpoint.statement.series, checkpoint.statement.number) != (series, number):
                        raise CheckpointError("it is a copy of another one")
                except CheckpointError as error:
                    raise CheckpointError(f"checkpoint {number} of {series}: {error}") from None
                yield checkpoint

    def add(self, series: str, number: int, data: bytes) -> None:
        """Raises FileExistsError if another checkpointer was first."""
        self._store.write_file(_name(series, number), data, replace=False)


def _name(series: str, number: int) -> str:
    return f"checkpoints/{series}/{number:012}.json.gz"


def signing_key_file(settings: Settings) -> Path:
    return Path(settings.signing_key or settings.home / "signing-key.pem").expanduser()


def public_keys_file(settings: Settings) -> Path:
    return Path(settings.public_keys or settings.home / "public-keys.pem").expanduser()


def signing_key(settings: Settings) -> SigningKey:
    return SigningKey(_read_key(signing_key_file(settings), "TURNLOG_SIGNING_KEY"))


def public_keys(settings: Settings) -> PublicKeys:
    return PublicKeys(_read_key(public_keys_file(settings), "TURNLOG_PUBLIC_KEYS"))


def _read_key(file: Path, variable: str) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        raise SettingsError(f"there is no {file}; set {variable}, or run `turnlog checkpoints new-key`") from None


def new_signing_key(settings: Settings) -> str:
    """Its public half is trusted first, beside the earlier ones, so that no checkpoint is ever without its key."""
    key, trusted = SigningKey(), public_keys_file(settings)
    write_durably(trusted, (trusted.read_bytes() + b"\n" if trusted.exists() else b"") + key.public_pem)
    write_durably(signing_key_file(settings), key.private_pem)
    return key.id
