"""The stamper: events in, numbered and chained rows out, in one Kafka transaction per batch."""

import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from confluent_kafka import KafkaException, Message, TopicPartition, murmur2

from turnlog.integrity.stamping import Head, Stamping, stamp
from turnlog.processors.stamper.overlay import Overlay
from turnlog.processors.stamper.recovery import heads_after
from turnlog.processors.stamper.transactions import RecordsByPartition, Transactions
from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection, Database
from turnlog.runtime.postgres.offsets import recorded_topics, sink_offsets
from turnlog.runtime.worker.continuity import decode_or_stop, require_continuity
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.runtime.worker.step import Assignment, Batch, StaleStateError
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.avro.codec import DEAD_LETTERS, ROWS, decode_untrusted_event, encode_row
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.dead_letter import CHAT_ERASED, conflict, dead_letter
from turnlog.schemas.records.event import Chat, EventKey, check_event, record_key
from turnlog.schemas.records.removal import TOMBSTONES, RemovalRequest
from turnlog.schemas.records.row import RowRecord

K = TypeVar("K")
V = TypeVar("V")


@dataclass
class _Work:
    """One partition's valid events, and what is known about their chats and ids."""

    overlay: Overlay
    events: list[Event] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    keys: dict[Chat, bytes] = field(default_factory=dict)
    heads: dict[Chat, Head] = field(default_factory=dict)
    known: dict[EventKey, Event] = field(default_factory=dict)


class Stamper:
    name = "stamper"
    # A transaction costs the broker as much as a thousand events do.
    pace_s = 0.04

    def __init__(self, settings: Settings, *, max_unflushed_bytes: int = 64 * MIB, max_heads: int = 200_000) -> None:
        self.topics = [settings.events_topic]
        self._settings = settings
        self._framing = framing_of(settings)
        self._max_unflushed_bytes, self._max_heads = max_unflushed_bytes, max_heads
        self._database = Database(settings)
        self._admin = kafka.admin(settings)
        worker_id = settings.worker_id or uuid.uuid4().hex
        self._transactions = Transactions(settings, f"{settings.topic_prefix}.stamper.{worker_id}")
        self._overlays: dict[int, Overlay] = {}
        self._partition_count = 0
        self._group_metadata: Any = None

    def recover(self, assignment: Assignment) -> dict[Partition, int]:
        self._overlays = {}
        self._group_metadata = assignment.group_metadata
        self._transactions.settle()
        settings, connection = self._settings, self._database.connection
        topics = recorded_topics(connection, settings.log_topics)
        self._partition_count = topics[settings.events_topic].partitions
        # This waits for the previous owner's last transaction, so the ends read after it are final.
        positions = _committed(assignment)
        flushed = sink_offsets(connection, settings.stamped_topic)
        starts = {
            stamped: flushed[stamped]
            for partition in positions
            if (stamped := Partition(settings.stamped_topic, partition.number)) in flushed
        }
        require_continuity(self._admin, topics, positions | starts)
        max_heads = self._max_heads // len(positions)
        self._overlays = {stamped.number: Overlay(offset, max_heads) for stamped, offset in starts.items()}
        for stamped, batch in read_ranges(settings, self.name, starts, kafka.end_offsets(self._admin, starts)):
            self._replay(
                stamped.number,
                [decode_or_stop(ROWS, self._framing, record) for record in batch.records],
                batch.next_offset,
            )
        return positions

    def _replay(self, number: int, rows: list[RowRecord], end_offset: int) -> None:
        work = _Work(self._overlays[number], keys={row.event.key[:2]: b"" for row in rows})
        self._look_up([work])
        work.overlay.add(heads_after(rows, work.heads, number), {row.event.key: row.event for row in rows}, end_offset)
        self.check({})

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        outgoing: RecordsByPartition = {}
        works = {
            partition.number: self._sort(partition.number, batch, outgoing) for partition, batch in batches.items()
        }
        self._look_up(works.values())
        stampings = {number: self._stamp(number, work, outgoing) for number, work in works.items()}
        offsets = [partition.at(batch.next_offset) for partition, batch in batches.items()]
        written = self._transactions.commit(outgoing, offsets, self._group_metadata)
        self._count(batches, works, stampings, outgoing)
        for number, stamping in stampings.items():
            if offsets_written := written.get(Partition(self._settings.stamped_topic, number)):
                overlay = self._overlays[number]
                if offsets_written.start < overlay.end_offset:
                    raise StaleStateError(f"partition {number} of the stamped topic has lost records")
                overlay.add(stamping.heads, stamping.added, offsets_written.stop)

    def _count(
        self,
        batches: Mapping[Partition, Batch],
        works: dict[int, _Work],
        stampings: dict[int, Stamping],
        outgoing: RecordsByPartition,
    ) -> None:
        received = [message for batch in batches.values() for message in batch.records]
        metrics.count("in", len(received), sum(map(len, received)))
        for outcome, topic in (
            ("stamped", self._settings.stamped_topic),
            ("dead_lettered", self._settings.dead_letters_topic),
        ):
            values = [value for at, records in outgoing.items() if at.topic == topic for _, value in records]
            metrics.count(outcome, len(values), sum(map(len, values)))
        resent = [
            message
            for number, stamping in stampings.items()
            if len(stamping.added) < len(stamping.verdicts)
            for verdict, message in zip(stamping.verdicts, works[number].messages, strict=True)
            if verdict == "duplicate"
        ]
        metrics.count("duplicate", len(resent), sum(map(len, resent)))

    def _sort(self, number: int, batch: Batch, outgoing: RecordsByPartition) -> _Work:
        """Keep the valid events of this partition's chats; forward or reject the other records."""
        # A partition that was added after set-up owns no chat, and so has nothing to remember.
        work = _Work(self._overlays.get(number) or Overlay(0, 0))
        for message in batch.records:
            event = None
            try:
                event = decode_untrusted_event(self._framing.unframed(message.value() or b""))
                check_event(event)
                if event.event_type in TOMBSTONES:
                    RemovalRequest.parse(event.payload_json)
            except InvalidEventError as error:
                self._reject(error, event, message, number, outgoing)
                continue
            if (chat := (event.tenant_id, event.chat_id)) not in work.keys:
                key = record_key(*chat)
                if (owner := murmur2(key, self._partition_count)) != number:
                    target = Partition(self._settings.events_topic, owner)
                    outgoing.setdefault(target, []).append((key, message.value() or b""))
                    continue
                work.keys[chat] = key
            work.events.append(event)
            work.messages.append(message)
        return work

    def _look_up(self, works: Collection[_Work]) -> None:
        """Find the heads, and the earlier events that have the same ids: in the overlays, else in Postgres."""
        cold = [chat for work in works for chat in work.keys if chat not in work.overlay.heads]
        stored = self._from_postgres(log_table.stored_heads, cold)
        unsure: dict[EventKey, _Work] = {}
        for work in works:
            work.heads = {chat: work.overlay.heads.get(chat) or stored[chat] for chat in work.keys}
            for event in work.events:
                if event.id <= work.heads[event.tenant_id, event.chat_id].greatest_id:
                    if earlier := work.overlay.events.get(key := event.key):
                        work.known[key] = earlier
                    else:
                        unsure[key] = work
        for key, event in self._from_postgres(log_table.events_by_key, unsure).items():
            unsure[key].known[key] = event

    def _from_postgres(
        self, query: Callable[[Connection, Collection[K]], dict[K, V]], wanted: Collection[K]
    ) -> dict[K, V]:
        """An answer counts only if, in the same snapshot, Postgres has all that the overlays have let go."""
        if not wanted:
            return {}
        connection = self._database.connection
        with connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._flushed_offsets()
            return query(connection, wanted)

    def _flushed_offsets(self) -> dict[int, int]:
        offsets = sink_offsets(self._database.connection, self._settings.stamped_topic)
        flushed = {number: offsets[Partition(self._settings.stamped_topic, number)] for number in self._overlays}
        for number, overlay in self._overlays.items():
            if flushed[number] < overlay.released_offset:
                raise StaleStateError(f"Postgres has gone back to offset {flushed[number]} of partition {number}")
        return flushed

    def _stamp(self, number: int, work: _Work, outgoing: RecordsByPartition) -> Stamping:
        stamping = stamp(work.heads, work.known, work.events)
        rows = []
        for verdict, event, message in zip(stamping.verdicts, work.events, work.messages, strict=True):
            if isinstance(verdict, RowRecord):
                record = (
                    encode_row(verdict, self._framing.unframed(message.value() or b""))
                    if verdict.event is event
                    else ROWS.encode(verdict)
                )
                rows.append((work.keys[event.tenant_id, event.chat_id], record))
            elif verdict == "closed":
                self._reject(InvalidEventError(CHAT_ERASED, "chat_erased"), event, message, number, outgoing)
            elif verdict == "conflict":
                self._reject(conflict(event), event, message, number, outgoing)
        if rows:
            outgoing[Partition(self._settings.stamped_topic, number)] = rows
        return stamping

    def _reject(
        self, error: InvalidEventError, event: Event | None, message: Message, number: int, outgoing: RecordsByPartition
    ) -> None:
        letter = dead_letter(error, event, message.value() or b"", number, message.offset() or 0)
        target = Partition(self._settings.dead_letters_topic, number % self._partition_count)
        record = record_key(letter.tenant_id, letter.chat_id), DEAD_LETTERS.encode(letter)
        outgoing.setdefault(target, []).append(record)

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        for number, flushed in self._flushed_offsets().items():
            self._overlays[number].release(flushed)
        if sum(overlay.size_bytes for overlay in self._overlays.values()) <= self._max_unflushed_bytes:
            return ()
        return [
            Partition(self._settings.events_topic, number)
            for number, overlay in self._overlays.items()
            if overlay.size_bytes > self._max_unflushed_bytes // len(self._overlays)
        ]

    def close(self) -> None:
        self._transactions.close()
        self._database.close()


def _committed(assignment: Assignment) -> dict[Partition, int]:
    found = assignment.consumer.committed([TopicPartition(*each) for each in assignment.partitions], kafka.TIMEOUT_S)
    for each in found:
        if each.error:
            raise KafkaException(each.error)
    return {Partition(each.topic, each.partition): max(each.offset, 0) for each in found}
