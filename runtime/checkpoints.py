"""Stores checkpoints and their keys.

Each partition of the stamped topic has a *series* of numbered checkpoint files in the artifact store.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from heapq import merge
from itertools import groupby
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from turnlog.integrity.checkpoint import CheckpointError, Loss, Signed
from turnlog.integrity.checkpoint_file import START_BYTES, Checkpoint, Draft, seal, unseal
from turnlog.integrity.signing import PublicKeys, SigningKey
from turnlog.integrity.stretches import Stretch, chat_of
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.files import write_durably
from turnlog.runtime.kafka import partition_for
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.event import Chat

FIRST_CHAT: Chat = ("", "")
"""No chat sorts before this one."""

_FILES_AT_ONCE = 200
_SCRATCH_IN_MEMORY_BYTES = 16 * MIB
_FILE_NAME = re.compile(r"(?:(?P<since>[0-9]{12})-)?(?P<number>[0-9]{12})\.json\.gz")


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
    number, count = partition_of(series)
    return partition_for(chat, count) == number


class File(NamedTuple):
    """The file of a checkpoint, or of a roll-up of the checkpoints from `since` to `number`."""

    series: str
    number: int
    since: int | None = None

    def __str__(self) -> str:
        if self.since is None:
            return f"checkpoint {self.number} of {self.series}"
        return f"the roll-up of checkpoints {self.since} to {self.number} of {self.series}"

    @property
    def first(self) -> int:
        """The number of the first checkpoint that it stands for."""
        return self.number if self.since is None else self.since

    @property
    def name(self) -> str:
        """Its name in the artifact store."""
        prefix = "" if self.since is None else f"{self.since:012}-"
        return f"checkpoints/{self.series}/{prefix}{self.number:012}.json.gz"


class CheckpointStore:
    """Lists, reads and adds checkpoint files. The constructor raises SettingsError if there is no artifact store."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = ArtifactStore.of(settings)

    def require_root(self) -> None:
        """Raise StoreUnavailableError unless the artifact store's folder or bucket exists."""
        self._store.require_root()

    def series(self) -> list[str]:
        """Return the names of all series that have this log's topic prefix, by partition and then by age."""
        pattern = re.compile(rf"{re.escape(self._settings.topic_prefix)}\.\d{{1,6}}-of-[1-9]\d{{0,5}}")
        return sorted(filter(pattern.fullmatch, self._store.names_in("checkpoints")), key=partition_of)

    def files(self, series: str) -> list[File]:
        """Return the series' files from the oldest to the newest, with each roll-up before all that it stands for."""
        files = []
        for name in self._store.names_in(f"checkpoints/{series}"):
            if match := _FILE_NAME.fullmatch(name):
                files.append(File(series, int(match["number"]), int(match["since"]) if match["since"] else None))
        return sorted(files, key=lambda file: (file.first, -file.number, file.since is None))

    def open(self, files: Sequence[File]) -> Iterator[Checkpoint]:
        """Read the files' headers, and yield their checkpoints in the order given.

        Raises CheckpointError for one that is gone or damaged, is not signed by a trusted key, or is a copy of another.
        """
        for place in range(0, len(files), _FILES_AT_ONCE):
            chunk = files[place : place + _FILES_AT_ONCE]
            keys = public_keys(self._settings)
            starts = self._store.read_ranges([file.name for file in chunk], 0, START_BYTES)
            for file, start in zip(chunk, starts, strict=True):
                with _naming(file):
                    checkpoint = unseal(start, partial(self._read, file), keys)
                    statement = checkpoint.statement
                    if File(statement.series, statement.number, statement.since) != file:
                        raise CheckpointError("it is a copy of another one")
                yield checkpoint

    def _read(self, file: File, start: int, end: int) -> bytes:
        [data] = self._store.read_ranges([file.name], start, end)
        return data

    def add(self, draft: Draft, stretches: Iterable[Stretch]) -> Signed:
        """Sign and store a checkpoint, whose stretches must be sorted by tenant and chat.

        Raises FileExistsError if another checkpointer has stored it first.
        """
        key = signing_key(self._settings)  # read each time, so that a new key is used without a restart
        with SpooledTemporaryFile(_SCRATCH_IN_MEMORY_BYTES) as scratch:
            signed, parts = seal(draft, stretches, key, scratch)
            self._store.write_file(File(draft.series, draft.number, draft.since).name, parts, replace=False)
        return signed

    def delete(self, files: Iterable[File]) -> None:
        """Delete files that a roll-up stands for."""
        for file in files:
            self._store.delete_file(file.name)


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{file}: {error}") from None


def without_rolled_up(files: Iterable[File]) -> list[File]:
    """Return those of a series' files, as the store lists them, that no roll-up among them stands for."""
    kept: list[File] = []
    for file in files:
        if file.number > (kept[-1].number if kept else 0):
            kept.append(file)
    return kept


def losses_between(earlier: Checkpoint | None, checkpoint: Checkpoint) -> list[Loss]:
    """Return the losses that a checkpoint tells of. Raises CheckpointError unless it follows the earlier one."""
    statement = checkpoint.statement
    expected = earlier.statement.number + 1 if earlier else 1
    if checkpoint.since > expected:
        raise CheckpointError(f"checkpoint {expected} of {statement.series} is missing")
    # Two checkpointers can make roll-ups that overlap, and each has then checked the links within its own.
    if checkpoint.since == expected and statement.previous != (earlier.digest if earlier else ""):
        raise CheckpointError(f"checkpoint {expected} of {statement.series} does not follow the one before")
    return checkpoint.losses_after(earlier.position if earlier else None)


def stretches_in(checkpoints: Iterable[Checkpoint], low: Chat, high: Chat | None) -> Iterator[Stretch]:
    """Yield the stretches that the checkpoints have of the chats from `low` to `high`, sorted by tenant and chat."""

    def read(checkpoint: Checkpoint) -> Iterator[Stretch]:
        statement = checkpoint.statement
        with _naming(File(statement.series, statement.number, statement.since)):
            yield from checkpoint.stretches(low, high)

    return merge(*map(read, checkpoints), key=chat_of)


class Series:
    """A series as far as it is whole. Roll-ups may replace its files at any time, and it then moves on to them.

    Damage raises nothing: `problem` names it, and `checkpoints` ends before it.
    """

    def __init__(self, store: CheckpointStore, name: str, earlier: "Series | None" = None) -> None:
        """Read the series. What an `earlier` reading has opened is not opened again, and must not have gone."""
        self.name = name
        self.partition, self.partition_count = partition_of(name)
        self.checkpoints: list[Checkpoint] = []
        self.losses: list[tuple[Loss, Checkpoint]] = []
        """Each loss comes with the checkpoint that tells of it."""
        self.problem: str | None = None
        self._store = store
        self._opened: dict[File, Checkpoint] = dict(earlier._opened) if earlier else {}
        self._highest_number: int = earlier._highest_number if earlier else 0
        self._files = without_rolled_up(store.files(name))
        self._read()

    @property
    def number(self) -> int:
        """The number of its newest checkpoint, or 0 if it has none."""
        return self.checkpoints[-1].statement.number if self.checkpoints else 0

    def _read(self) -> None:
        while True:
            try:
                return self._open_files()
            except CheckpointError as error:
                if not self._list_again(error):
                    return None

    def _open_files(self) -> None:
        known = self._opened
        self._opened = {}
        self.checkpoints = []
        self.losses = []
        fresh = self._store.open([file for file in self._files if file not in known])
        for file in self._files:
            checkpoint = known.get(file) or next(fresh)
            earlier = self.checkpoints[-1] if self.checkpoints else None
            self.losses += [(loss, checkpoint) for loss in losses_between(earlier, checkpoint)]
            self.checkpoints.append(checkpoint)
            self._opened[file] = checkpoint
        if self.number < self._highest_number:
            raise CheckpointError(f"checkpoint {self.number + 1} of {self.name} is missing")
        self._highest_number = self.number

    def _list_again(self, error: CheckpointError) -> bool:
        """Tell whether a roll-up has changed the files, which may explain the error. If not, it is the problem."""
        files = without_rolled_up(self._store.files(self.name))
        has_changed = files != self._files
        self._files = files
        if not has_changed:
            self.problem = str(error)
            self._opened = {}  # so that a file which is restored is read anew
        return has_changed

    def chats(self, low: Chat, high: Chat) -> Iterator[tuple[str, list[Stretch]]]:
        """Yield the id and the stretches of each of one tenant's chats from `low` to `high`, in order."""
        while True:
            try:
                for (tenant_id, chat_id), group in groupby(stretches_in(self.checkpoints, low, high), chat_of):
                    yield chat_id, list(group)
                    low = (tenant_id, f"{chat_id}\0")
                return
            except CheckpointError as error:
                if not self._list_again(error):
                    return
                self._read()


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
