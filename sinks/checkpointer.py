"""The checkpointer: it signs the heads that it has seen in the stamped topic. It takes no row from Postgres."""

import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from confluent_kafka import Message

from turnlog.integrity.checkpoint import CheckpointError, Details, Leaf, seal
from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.checkpoints import CheckpointStore, public_keys, series_name, signing_key
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import Framing, framing_of
from turnlog.runtime.postgres.connections import NotMigratedError
from turnlog.runtime.settings import SettingsError
from turnlog.runtime.worker.continuity import decode_or_stop
from turnlog.runtime.worker.step import Assignment, Batch, PartitionStoppedError, StaleStateError
from turnlog.schemas import TurnlogError
from turnlog.schemas.avro.codec import ROWS
from turnlog.schemas.records.removal import TOMBSTONES

_EVERY_S = 10
_MAX_LEAVES = 50_000
_IN_EVERY_TOMBSTONE = b"turnlog.e"

log = logging.getLogger(__name__)


@dataclass
class _Series:
    name: str
    number: int
    previous: str
    first_offset: int
    next_offset: int
    heads: dict[bytes | None, Leaf] = field(default_factory=dict)
    tombstones: list[Leaf] = field(default_factory=list)
    """Each is anchored itself, and at once, since it is what tells an erasure from a deletion."""
    due_at: float = 0
    waiting_since: float | None = None


class Checkpointer:
    name = "checkpointer"
    pace_s = 0.0

    def __init__(self, settings: Settings) -> None:
        self.topics = [settings.stamped_topic]
        self._settings, self._store, self._admin = settings, CheckpointStore(settings), kafka.admin(settings)
        if signing_key(settings).id not in public_keys(settings):
            raise SettingsError("TURNLOG_PUBLIC_KEYS lacks the public half of the signing key")
        self._series: dict[Partition, _Series] = {}
        self._topic_id = ""
        self._framing = framing_of(settings)

    def recover(self, assignment: Assignment) -> dict[Partition, int]:
        """The last checkpoint is the only record of how far it has read."""
        earlier, self._series = self._series, {}
        if not (topic := kafka.describe_topics(self._admin, self.topics).get(self.topics[0])):
            raise NotMigratedError
        self._topic_id = topic.topic_id
        first, end = (read(self._admin, assignment.partitions) for read in (kafka.first_offsets, kafka.end_offsets))
        for partition in assignment.partitions:
            name = series_name(self._settings.topic_prefix, partition.number, topic.partitions)
            self._series[partition] = self._resume(name, partition, range(first[partition], end[partition] + 1))
            if partition in earlier:  # a store that keeps refusing must show as a rising age
                self._series[partition].waiting_since = earlier[partition].waiting_since
        return {partition: series.next_offset for partition, series in self._series.items()}

    def _resume(self, name: str, partition: Partition, held: range) -> _Series:
        try:
            found = list(self._store.read(name, self._store.numbers(name)[-1:], public_keys(self._settings)))
        except CheckpointError as error:
            raise PartitionStoppedError(partition.number, f"{error}. Restore it, or trust its key.") from None
        if not found:
            return _Series(name, 0, "", held.start, held.start)
        [(signed, statement, details)] = found
        offset = details.next_offset
        if details.topic_id != self._topic_id or offset not in held:
            log.warning("%s no longer holds offset %d; checkpoints go on from its oldest row", partition, offset)
            offset = held.start
        return _Series(name, statement.number, signed.digest(), offset, offset)

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        for partition, batch in batches.items():
            series = self._series[partition]
            # Only a chat's last row is decoded.
            for key, message in {message.key(): message for message in batch.records}.items():
                series.heads[key] = _leaf_of(self._framing, message)[0]
            for message in batch.records:
                if _IN_EVERY_TOMBSTONE in (message.value() or b"") and (found := _leaf_of(self._framing, message))[1]:
                    series.tombstones.append(found[0])
            series.next_offset, series.waiting_since = batch.next_offset, series.waiting_since or time.monotonic()

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        metrics.CHECKPOINT_AGE.labels(self.name).set(self._age_s())
        for series in self._series.values():
            is_due = time.monotonic() >= series.due_at or series.tombstones or len(series.heads) >= _MAX_LEAVES
            if is_due and series.next_offset > series.first_offset:
                self._write(series)
        return ()

    def _age_s(self) -> float:
        now = time.monotonic()
        return max((now - (series.waiting_since or now) for series in self._series.values()), default=0)

    def _write(self, series: _Series) -> None:
        leaves = {leaf.offset: leaf for leaf in (*series.tombstones, *series.heads.values()) if leaf.chat_id}
        details = Details(self._topic_id, series.first_offset, series.next_offset, list(leaves.values()))
        # Read each time, so that a new key is used without a restart.
        data, digest = seal(series.name, series.number + 1, series.previous, details, signing_key(self._settings))
        try:
            self._store.add(series.name, series.number + 1, data)
        except FileExistsError:
            raise StaleStateError(f"another checkpointer has continued {series.name}") from None
        series.number, series.previous, series.first_offset = series.number + 1, digest, series.next_offset
        series.heads, series.tombstones, series.due_at = {}, [], time.monotonic() + _EVERY_S
        series.waiting_since = None

    def close(self) -> None:
        with suppress(TurnlogError, StaleStateError):  # the next owner signs those rows
            for series in self._series.values():
                if series.next_offset > series.first_offset:
                    self._write(series)


def _leaf_of(framing: Framing, message: Message) -> tuple[Leaf, bool]:
    """And whether the row is a tombstone."""
    row = decode_or_stop(ROWS, framing, message)
    leaf = Leaf(row.event.tenant_id, row.event.chat_id, row.sequence_number, row.row_hash.hex(), message.offset() or 0)
    return leaf, row.event.event_type in TOMBSTONES
