"""Verifying the lake's chains against the signed checkpoints, in as many processes as an engine has."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

from turnlog.integrity.chain_walk import ChainWalk, Verification
from turnlog.integrity.stretches import Stretch
from turnlog.readers.verification.anchors import Coverage, SinkOffsets
from turnlog.readers.verification.chat_check import check_chat
from turnlog.readers.verification.stored_chats import StoredRow
from turnlog.runtime import Settings
from turnlog.runtime.checkpoints import CheckpointStore, Series, partition_of, stretches_in
from turnlog.runtime.lake.columns import as_batch, as_tuples
from turnlog.runtime.lake.table import FILLED, Lake
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import Chat

_RESULTS_PER_BATCH = 10_000
_RESULT_TYPES = {
    "tenant_id": "string",
    "chat_id": "string",
    "rows": "int64",
    "anchored_rows": "int64",
    "damage": "string",
    "message": "string",
}

_chat_of = itemgetter(0, 1)
_number_of = itemgetter(2)


class LakeAudit:
    """An audit of the lake's newest version. It can be pickled, and needs neither Kafka nor Postgres.

    Have an engine read that `version`, add a row for each of the `signed_chats`, and hand `check` the rows of whole
    chats, sorted by chat and sequence number. Raises TurnlogError while the lake is being filled, or if there are no
    checkpoints.
    """

    RESULT = "tenant_id string, chat_id string, rows long, anchored_rows long, damage string, message string"
    """The columns of `check`'s batches, as Spark spells them."""

    def __init__(self, *, settings: Settings | None = None) -> None:
        settings = settings or Settings.load()
        # An engine sends this object to its workers, so it keeps no password.
        self._settings = Settings(
            home=settings.home,
            topic_prefix=settings.topic_prefix,
            artifact_url=settings.artifact_address(),
            public_keys=settings.public_keys,
        )
        lake = Lake(settings.lake_address())
        if not lake.counter(FILLED):
            raise TurnlogError("the lake is still being filled from Postgres, so its chains are not whole yet")
        names = CheckpointStore(self._settings).series()
        if not names:
            raise TurnlogError("the artifact store has no checkpoints of this log")
        self.url = lake.url
        """The address of the lake's table."""
        self.version = lake.version
        """The version to read."""
        offsets = lake.offsets(range(max(partition_of(name)[1] for name in names)))
        self._offsets = {(lake.topic_id, partition): offset for partition, offset in offsets.items()}

    def signed_chats(self) -> Iterator[Chat]:
        """Yield the tenant and the id of each chat that a checkpoint has, so that one without rows is checked too."""
        for series in self._read_series():
            stretches = stretches_in(series.checkpoints, ("", ""), None)
            yield from (chat for chat, _ in groupby((each.tenant_id, each.chat_id) for each in stretches))

    def check(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Take Arrow batches of the lake's rows, and yield batches with a result for each chat.

        `damage` is null for an intact chat. Events without a chat are skipped, and artifacts and manifests are not
        looked up.
        """
        results = self._results(chain.from_iterable(map(as_tuples, batches)))
        while some := list(islice(results, _RESULTS_PER_BATCH)):
            yield as_batch(some, _RESULT_TYPES)

    def _results(self, rows: Iterable[StoredRow]) -> Iterator[tuple[object, ...]]:
        series = self._read_series()
        for tenant_id, of_tenant in groupby(rows, itemgetter(0)):
            coverage = Coverage(tenant_id, series, is_whole=True)
            signed = _SignedChats(coverage)
            for (_, chat_id), of_chat in groupby(of_tenant, _chat_of):
                if chat_id is None:
                    continue
                result = _check(chat_id, of_chat, signed.stretches_of(chat_id), coverage, self._offsets)
                damage = (result.damage.kind, result.damage.message) if result.damage else (None, None)
                yield tenant_id, chat_id, result.rows, result.anchored_rows, *damage

    def _read_series(self) -> list[Series]:
        store = CheckpointStore(self._settings)
        return [Series(store, name, None) for name in store.series()]


class _SignedChats:
    """Finds chats in one pass over the checkpoints, since a lookup of its own would unpack a block of every file."""

    def __init__(self, coverage: Coverage) -> None:
        self._coverage = coverage
        self._asked_id: str | None = None
        self._following: Iterator[tuple[str, list[Stretch]]] = iter(())
        self._current: tuple[str, list[Stretch]] | None = None

    def stretches_of(self, chat_id: str) -> list[Stretch]:
        # An engine may sort text in another order than the checkpoints do.
        if self._asked_id is None or chat_id < self._asked_id:
            self._following = self._coverage.chats(chat_id)
            self._current = next(self._following, None)
        self._asked_id = chat_id
        while self._current and self._current[0] < chat_id:
            self._current = next(self._following, None)
        return self._current[1] if self._current and self._current[0] == chat_id else []


class _Reading:
    """One chat's rows as `check_chat` wants them. A version of the lake has one set of offsets."""

    def __init__(self, offsets: SinkOffsets) -> None:
        self.sink_before = offsets
        self.sink_after = offsets
        self.unnumbered: dict[str, str] = {}

    def numbered(self, chat_id: str, rows: Iterable[StoredRow]) -> Iterator[StoredRow]:
        for row in rows:
            if _number_of(row) > 0:
                yield row
            elif any(row[2:]):  # The row that stands for a signed chat has only its ids.
                self.unnumbered[chat_id] = row[5]


def _check(
    chat_id: str, rows: Iterable[StoredRow], stretches: list[Stretch], coverage: Coverage, offsets: SinkOffsets
) -> Verification:
    reading = _Reading(offsets)
    walk = ChainWalk(chat_id, resolve=lambda row: row, has_manifest=lambda _: True)
    return check_chat(walk, reading.numbered(chat_id, rows), stretches, reading, coverage, None).result
