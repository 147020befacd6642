"""What the signed checkpoints say of one tenant's chats, and how far they can be expected to say anything."""

import sys
from collections.abc import Iterator, Mapping
from datetime import datetime
from heapq import merge
from itertools import groupby
from operator import itemgetter

from turnlog.integrity.checkpoint import CheckpointError
from turnlog.integrity.checkpoint_file import Checkpoint
from turnlog.integrity.stretches import Hole, Stretch
from turnlog.runtime import Settings
from turnlog.runtime.checkpoints import CheckpointStore, Series, holds, partition_of
from turnlog.runtime.kafka import partition_for
from turnlog.schemas.limits import MAX_ID_BYTES
from turnlog.schemas.records.event import Chat
from turnlog.schemas.times import now_us, to_microseconds

SinkOffsets = Mapping[tuple[str, int], int]
"""The offset that the sink will store next, by the id of a topic and the number of a partition."""

_LAST_CHAT_ID = chr(sys.maxunicode) * MAX_ID_BYTES
_OVERDUE_US = 60_000_000


class Anchors:
    """Reads the series of checkpoints for one tenant, and remembers the files that it has opened."""

    def __init__(self, settings: Settings, tenant_id: str) -> None:
        self._tenant_id = tenant_id
        self._store = CheckpointStore(settings)
        self._series: dict[str, Series] = {}

    def coverage(self, chat_id: str | None = None) -> "Coverage":
        """Read every series as it is now, or only those of the partitions that a chat is known to have had."""
        all_names = names = sorted({*self._store.series(), *self._series}, key=partition_of)
        if chat_id is not None:
            counts = {partition_of(name)[1] for name in names}
            partitions = {partition_for((self._tenant_id, chat_id), count) for count in counts}
            names = [name for name in names if partition_of(name)[0] in partitions]
        series = {name: Series(self._store, name, self._series.get(name)) for name in names}
        self._series = self._series | series
        return Coverage(self._tenant_id, list(series.values()), is_whole=names == all_names)

    def checked_coverage(self, chat_id: str | None = None) -> "Coverage":
        """Do as `coverage` does, but raise StoreUnavailableError if there is no such store.

        A mistyped address would look like a log of which nothing is signed yet, and so would hide all damage.
        """
        coverage = self.coverage(chat_id)
        if not coverage.has_checkpoints:
            self._store.require_root()
        return coverage


class Coverage:
    """Some series of checkpoints as they were at one moment. It `is_whole` if they are all that the log has."""

    def __init__(self, tenant_id: str, series: list[Series], *, is_whole: bool) -> None:
        self.is_whole = is_whole
        self._tenant_id = tenant_id
        self._series = series
        self.has_checkpoints = any(each.checkpoints for each in series)
        numbers = {each.name: each.number for each in series}
        for each in series:
            if each.checkpoints and not each.problem and (predecessor := each.checkpoints[-1].position.predecessor):
                name, number = predecessor
                if numbers.get(name, 0) < number:
                    each.problem = f"checkpoint {numbers.get(name, 0) + 1} of {name} is missing"

    def stretches_of(self, chat_id: str) -> list[Stretch]:
        """Return the chat's stretches."""
        chat = (self._tenant_id, chat_id)
        return [stretch for each in self._series for _, found in each.chats(chat, chat) for stretch in found]

    def chats(self, first_id: str = "") -> Iterator[tuple[str, list[Stretch]]]:
        """Yield the id and the stretches of each of the tenant's chats, in order, beginning at the given id."""
        bounds = (self._tenant_id, first_id), (self._tenant_id, _LAST_CHAT_ID)
        found = merge(*(each.chats(*bounds) for each in self._series), key=itemgetter(0))
        for chat_id, of_series in groupby(found, itemgetter(0)):
            yield chat_id, [stretch for _, stretches in of_series for stretch in stretches]

    def path_to(self, stretch: Stretch) -> tuple[list[str], Checkpoint]:
        """Return a stretch's Merkle path and its checkpoint. Raises CheckpointError if a roll-up has replaced that."""
        [series] = [each for each in self._series if each.name == stretch.series]
        for checkpoint in series.checkpoints:
            if checkpoint.since <= stretch.until <= checkpoint.statement.number:
                path = checkpoint.path_to(stretch)
                if path is not None:
                    return path, checkpoint
        raise CheckpointError(f"checkpoint {stretch.until} of {stretch.series} has been rolled up")

    def problems(self, chat_id: str | None = None) -> list[str]:
        """Return what is damaged in any of the series, or in those that the chat has belonged to."""
        return [
            each.problem
            for each in self._series
            if each.problem and (chat_id is None or not self.is_whole or holds(each.name, (self._tenant_id, chat_id)))
        ]

    def losses_in(self, chat_id: str, hole: Hole) -> list[Checkpoint]:
        """Return the checkpoints that tell of lost records, among which the rows of the hole could have been."""
        chat = (self._tenant_id, chat_id)
        settled_count = _settled_count(chat, hole)
        found = []
        for series in self._series:
            is_home = holds(series.name, chat)
            if is_home:
                last_count = partition_of(hole.after.series)[1] if hole.after else series.partition_count
                is_concerned = settled_count <= series.partition_count <= last_count
            else:
                is_concerned = settled_count < series.partition_count
            found += [
                checkpoint
                for loss, checkpoint in series.losses
                if is_concerned and (is_home or loss.in_backlog) and hole.spans(series.name, loss.number)
            ]
        return found

    def has_yet_to_reach(self, chat_id: str, hole: Hole, sink: SinkOffsets) -> bool:
        """Tell whether the checkpointer may still come to the rows of a hole. `sink` must be later than the rows."""
        if hole.is_within_one_series():
            return False
        stored = self._stored(sink)
        if not stored:
            return True
        chat = (self._tenant_id, chat_id)
        trailing = self._trailing(stored)
        # A later stretch shows how many partitions there were, whatever Postgres says.
        count = partition_of(hole.after.series)[1] if hole.after else len(stored)
        if hole.after is None and partition_for(chat, count) in trailing:
            return True
        if _settled_count(chat, hole) == count:
            return False
        # The rows may be from before the log grew, and then be in the backlog of any partition.
        return any(number < count and not _is_past_backlog(newest, count) for number, newest in trailing.items())

    def unsigned_since_us(self, chat_id: str, sink: SinkOffsets) -> int | None:
        """Return since when the chat's partition has stored rows that are not signed, or None if it has none."""
        stored = self._stored(sink)
        if not stored:
            return None
        trailing = self._trailing(stored)
        partition = partition_for((self._tenant_id, chat_id), len(stored))
        return _signed_us(trailing[partition]) if partition in trailing else None

    def signed_us(self) -> int:
        """Return when the newest checkpoint of all was signed, or 0 if there is none."""
        return max((_signed_us(each.checkpoints[-1]) for each in self._series if each.checkpoints), default=0)

    def overdue(self, sink: SinkOffsets, chat_id: str | None = None) -> list[int]:
        """Return the partitions, of all or of one chat's, that have unsigned rows and no recent checkpoint."""
        stored = self._stored(sink)
        return [
            number
            for number, newest in self._trailing(stored).items()
            if not is_recent(_signed_us(newest))
            and (chat_id is None or number == partition_for((self._tenant_id, chat_id), len(stored)))
        ]

    def loss_warnings(self, chat_id: str | None = None) -> tuple[str, ...]:
        """Say which series have missed records: of all, or of those that one chat has belonged to."""
        lossy = [
            each.name
            for each in self._series
            if each.losses and (chat_id is None or holds(each.name, (self._tenant_id, chat_id)))
        ]
        if not lossy:
            return ()
        return (
            f"Kafka lost records before they were signed in {', '.join(lossy)}, or their checkpoints were deleted; "
            "rows of that time cannot be proven, and their removal would not show",
        )

    def lag_warnings(self, sink: SinkOffsets, chat_id: str | None = None) -> tuple[str, ...]:
        """Say where the checkpoints end before they should: in all of the log, or in one chat's partition."""
        if not self._stored(sink):
            return ("there are no checkpoints of the topic that the sink reads; none are written, or all are gone",)
        if overdue := self.overdue(sink, chat_id):
            return (
                f"the sink has stored more of the partitions {overdue} than their checkpoints cover; "
                "the checkpointer is behind, or its newest checkpoints are gone",
            )
        return ()

    def _stored(self, sink: SinkOffsets) -> dict[int, int]:
        """Return the sink's offset in each partition of the stamped topic, unless no checkpoint names that topic."""
        topic_ids = {each.checkpoints[-1].position.topic_id for each in self._series if each.checkpoints}
        return {partition: offset for (topic_id, partition), offset in sink.items() if topic_id in topic_ids}

    def _trailing(self, stored: Mapping[int, int]) -> dict[int, Checkpoint | None]:
        """Return the partitions of which the sink has stored more than is signed, each with its newest checkpoint."""
        newest = {each.partition: each.checkpoints[-1] for each in self._series if each.checkpoints}
        return {
            partition: newest.get(partition)
            for partition, offset in sorted(stored.items())
            if offset > (newest[partition].position.next_offset if partition in newest else 0)
        }


def is_recent(time_us: int) -> bool:
    """Tell whether a time is so near the present that a checkpointer cannot be blamed for what has come since."""
    return abs(now_us() - time_us) < _OVERDUE_US


def _settled_count(chat: Chat, hole: Hole) -> int:
    """Return a count of partitions that the log is known to have had before the rows of the hole, or else 0."""
    if hole.before is None or not holds(hole.before.series, chat):
        return 0
    return partition_of(hole.before.series)[1]


def _is_past_backlog(newest: Checkpoint | None, partition_count: int) -> bool:
    if newest is None or partition_of(newest.statement.series)[1] < partition_count:
        return False
    return newest.position.next_offset >= newest.position.backlog_end


def _signed_us(checkpoint: Checkpoint | None) -> int:
    return to_microseconds(datetime.fromisoformat(checkpoint.statement.created_at)) if checkpoint else 0
