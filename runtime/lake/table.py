"""The lake's Delta table: its versions, and changing it by compare-and-set.

Beside its files, the table holds *counters*, which are Delta's transaction identifiers. A commit moves some of them,
and is refused unless each still has the value that the writer expects. That makes each change happen once, however many
workers try it.
"""

import json
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import starmap
from pathlib import Path
from typing import Self

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from turnlog.runtime.files import make_private_folder
from turnlog.runtime.lake.columns import SCHEMA
from turnlog.runtime.lake.files import DataFile, Files, as_outage, now_ms
from turnlog.runtime.settings import SettingsError
from turnlog.runtime.worker.step import StaleStateError
from turnlog.schemas import TurnlogError

FILLED = "turnlog.filled"
"""This counter becomes 1 once the table has the rows that Postgres had before it."""
UPKEEP = "turnlog.upkeep"
"""Every change but an append from Kafka raises this counter, so that no two of them overlap."""
PURGES = "turnlog.purges"
"""This counts the commits that have carried out tombstones."""
SWEEPS = "turnlog.sweeps"
"""This counter rises before files that were never committed are deleted. A writer of such a file then gives up."""

STORAGE = {"allow_http": "true"}
"""The library's options. It uses plain HTTP only if AWS_ENDPOINT_URL asks for that."""

_FORMAT = "1"
_PROPERTIES = {
    "turnlog.format": _FORMAT,
    "delta.checkpointInterval": "20",
    "delta.deletedFileRetentionDuration": "interval 1 days",
    "delta.logRetentionDuration": "interval 1 days",
}
_FACTS = ("path", "partition.period", "size_bytes", "min.tenant_id", "max.tenant_id", "min.chat_id", "max.chat_id")
# Under this name, a commit's own information repeats the counters that it moves.
_MOVED = "turnlogCounters"
_MAX_FOLLOWED_COMMITS = 100
_COMMIT_TRIES = 50
_MAX_PAUSE_S = 0.1


def offset_counter(partition: int) -> str:
    """Return the name of the counter that holds the next offset of a partition of the stamped topic."""
    return f"turnlog.offset.{partition}"


class Lake:
    """One version of the table, until `refresh` or `commit` moves on. Only one thread may use it.

    It raises StoreUnavailableError if the store fails, and SettingsError if the address holds no table of turnlog's.
    """

    def __init__(self, url: str, as_of: datetime | None = None) -> None:
        """Open the newest version, or the one that was the newest at some time."""
        self.url = url
        self.files = Files(url)
        with as_outage():
            if not DeltaTable.is_deltatable(url, STORAGE):
                raise SettingsError(f"there is no lake at {url}; `turnlog run lake` makes one")
            self._table = DeltaTable(url, storage_options=STORAGE)
            if as_of:
                self._table.load_as_version(as_of)
        metadata = self._table.metadata()
        if metadata.configuration.get("turnlog.format") != _FORMAT:
            raise SettingsError(f"the table at {url} is not a lake of this turnlog's; set TURNLOG_LAKE_URL elsewhere")
        self.id = str(metadata.id)
        self.topic_id = metadata.configuration["turnlog.topicId"]
        """The id of the stamped topic to which the offsets belong."""
        starts = json.loads(metadata.configuration["turnlog.startOffsets"])
        self._starts = {offset_counter(number): offset for number, offset in enumerate(starts)}
        self._counters: dict[str, int] = {}

    @classmethod
    def open_or_create(cls, url: str, topic_id: str, start_offsets: Sequence[int]) -> Self:
        """Open the table. If there is none, make one that takes each partition's rows from its given offset on."""
        properties = _PROPERTIES | {"turnlog.topicId": topic_id, "turnlog.startOffsets": json.dumps(start_offsets)}
        with as_outage():
            if not url.startswith("s3://"):
                make_private_folder(Path(url))
            if not DeltaTable.is_deltatable(url, STORAGE):
                # Old files would outlast every erasure, and others would be deleted as uncommitted.
                if stranger := Files(url).any_stranger():
                    raise SettingsError(f"TURNLOG_LAKE_URL must name an empty place, but {stranger} is in it")
                DeltaTable.create(
                    url,
                    SCHEMA,
                    mode="ignore",
                    partition_by=["period"],
                    configuration=properties,
                    storage_options=STORAGE,
                    commit_properties=CommitProperties(max_commit_retries=0),
                    raise_if_key_not_exists=False,
                )
        return cls(url)

    @property
    def version(self) -> int:
        """The number of the version."""
        return self._table.version()

    def refresh(self) -> None:
        """Move on to the newest version. Raises TurnlogError if the table has been deleted."""
        known, self._counters = self._counters, {}
        before = self.version
        with as_outage():
            self._table.update_incremental()
            # The library reads the log again for each counter, which takes many requests on S3.
            count = self.version - before
            commits = list(self._table.history(count)) if 0 < count <= _MAX_FOLLOWED_COMMITS else []
        if [commit["version"] for commit in reversed(commits)] == list(range(before + 1, self.version + 1)):
            for commit in reversed(commits):
                known |= commit.get(_MOVED, {})
            self._counters = known
        # The library would not notice, and would add a commit to a log that has no beginning.
        if not self.files.exists(f"_delta_log/{self.version:020}.json"):
            raise TurnlogError(f"the table at {self.url} has been deleted; start the lake again, which fills a new one")

    def counter(self, name: str) -> int:
        """Return a counter's value."""
        if name not in self._counters:
            with as_outage():
                value = self._table.transaction_version(name)
            self._counters[name] = self._starts.get(name, 0) if value is None else value
        return self._counters[name]

    def offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        """Return the offset before which the table has each partition's rows."""
        return {number: self.counter(offset_counter(number)) for number in partitions}

    def data_files(self) -> list[DataFile]:
        """Return the version's files."""
        with as_outage():
            actions = pa.table(self._table.get_add_actions(flatten=True))
        return [
            DataFile(path, month, size_bytes, (bounds[0], bounds[1]), (bounds[2], bounds[3]))
            for path, month, size_bytes, *bounds in zip(*(actions[name].to_pylist() for name in _FACTS), strict=True)
        ]

    def removed_paths(self) -> set[str]:
        """Return the files that commits of the last day have removed, whether or not they still exist."""
        with as_outage():
            return set(self._table.vacuum(0, dry_run=True, enforce_retention_duration=False))

    def commit(
        self,
        counters: Mapping[str, tuple[int, int]],
        added: Sequence[AddAction] = (),
        removed: Sequence[DataFile] = (),
        *,
        changes_rows: bool = True,
    ) -> None:
        """Add and remove files, and move each counter from its first value to its second, all or nothing.

        The added files must have been written since the last `refresh`. Raises StaleStateError if a counter has
        another value, or if a file may be gone.
        """
        expected = {SWEEPS: self.counter(SWEEPS)} | {name: old for name, (old, _) in counters.items()}
        actions: list[AddAction | RemoveAction] = [replace(each, data_change=changes_rows) for each in added]
        for file in removed:
            actions.append(RemoveAction(file.path, changes_rows, now_ms(), file.size_bytes, {"period": file.period}))
        moved = {name: new for name, (_, new) in counters.items()}
        for _ in range(_COMMIT_TRIES):
            self.refresh()
            self._require(expected, removed)
            if self._commit_as_next_version(actions, moved):
                self.refresh()
                return
            time.sleep(random.uniform(0, _MAX_PAUSE_S))
        raise StaleStateError(f"other workers have overtaken a commit to the lake {_COMMIT_TRIES} times")

    def _require(self, counters: Mapping[str, int], files: Sequence[DataFile]) -> None:
        for name, value in counters.items():
            if self.counter(name) != value:
                raise StaleStateError(f"another worker has moved {name} in the lake")
        if files and not set(files).issubset(self.data_files()):
            raise StaleStateError("another program has rewritten a file of the lake")

    def _commit_as_next_version(self, actions: list[AddAction | RemoveAction], moved: dict[str, int]) -> bool:
        """Return False if another commit has come first. The library must not try again, for it checks no counter."""
        transactions = list(starmap(Transaction, moved.items()))
        properties = CommitProperties({_MOVED: moved}, max_commit_retries=0, app_transactions=transactions)
        with as_outage():
            try:
                self._table.create_write_transaction(
                    actions, "append", SCHEMA, ["period"], commit_properties=properties
                )
            except CommitFailedError:
                return False
        return True
