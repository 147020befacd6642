"""Ingesting files: every event is followed until Postgres shows what became of it."""

import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO, Self

from turnlog.producers import EventLogWriter
from turnlog.producers.importers import BadRecord, ImportOptions, read_events
from turnlog.readers.queries.outcomes import find_outcomes, find_wholly_stored
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database, DatabaseUnavailableError, QueryTimeoutError
from turnlog.runtime.postgres.tables.offsets import recorded_topics
from turnlog.schemas import Event, InvalidEventError, TurnlogError
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.event import NO_CHAT, Chat

# An event counts as its payload and this much, so that a limit in bytes bounds the number of events too.
_EVENT_OVERHEAD_BYTES = 400
_BURST_BYTES = 4 * MIB
_CHUNK_BYTES = 24 * MIB
_BYTES_IN_FLIGHT = 48 * MIB
_CHUNKS_IN_FLIGHT = 30
_CHATS_PER_QUERY = 200
_POLL_S = 0.05
_DELIVERY_PREFIX_BYTES = 9


class IngestStalledError(TurnlogError):
    """The events that were sent are not reaching Postgres. It is safe to ingest the files again."""


@dataclass
class IngestCounts:
    """The number of an ingestion's events that had each outcome."""

    stored: int = 0
    duplicates: int = 0
    rejected: int = 0
    without_chat: int = 0
    """The number of stored events that belong to no chat."""


def _new_delivery_prefix() -> str:
    return f"{secrets.token_urlsafe(_DELIVERY_PREFIX_BYTES)}."


@dataclass
class _Chunk:
    """Events of one file that have been sent. An event's delivery id is the prefix and its place in the chunk."""

    file_name: str
    delivery_prefix: str = field(default_factory=_new_delivery_prefix)
    lines: list[int] = field(default_factory=list)
    """The line of the event at each place."""
    size_bytes: int = 0
    uncounted: dict[Chat, list[Event]] = field(default_factory=lambda: defaultdict(list))
    """The events whose outcomes are not known yet, in the order in which they were sent."""
    partly_counted: set[Chat] = field(default_factory=set)
    rejections: list[tuple[int, str]] = field(default_factory=list)
    """The line and the reason of each dead letter."""

    def new_delivery_id(self, line: int) -> str:
        """Return the delivery id for the next event, which comes from this line."""
        place = len(self.lines)
        self.lines.append(line)
        return f"{self.delivery_prefix}{place}"

    def line_of(self, event: Event) -> int:
        """Return the line from which one of the chunk's events came."""
        place = event.attributes["delivery_id"].removeprefix(self.delivery_prefix)
        return self.lines[int(place)]


class Ingestion:
    """Sends the events of some files, and counts what becomes of each.

    Call `add` for each file, and then `finish`. `on_rejected` gets the file's name, the line and the reason of each
    rejection. Both methods raise IngestStalledError after waiting `patience_s` seconds without a new outcome.
    """

    def __init__(
        self, settings: Settings, on_rejected: Callable[[str, int, str], object], patience_s: float = 120
    ) -> None:
        self.counts = IngestCounts()
        self._on_rejected = on_rejected
        self._patience_s = patience_s
        self._database = Database(settings)
        recorded_topics(self._database.connection, [settings.events_topic])  # fail before anything is sent
        self._writer = EventLogWriter(settings=settings.override(spool_max_bytes=0))  # the files are the copy
        self._in_flight: deque[_Chunk] = deque()

    def add(self, file: BinaryIO, name: str, options: ImportOptions) -> None:
        """Send a file's events. This waits for the outcomes of earlier events whenever too many are in flight."""
        items = read_events(file, options)
        # A pipe may stay silent for any time, so none of its events waits for others.
        if file.seekable():
            items = _in_bursts(items)
        chunk = self._new_chunk(name)
        for item in items:
            if isinstance(item, BadRecord):
                self._reject(name, item.line, item.reason)
                continue
            line, event = item
            event.attributes["delivery_id"] = chunk.new_delivery_id(line)
            try:
                self._writer.send(event)
            except InvalidEventError as error:
                self._reject(name, line, str(error))
                continue
            chunk.uncounted[event.tenant_id, event.chat_id].append(event)
            chunk.size_bytes += len(event.payload_json) + _EVENT_OVERHEAD_BYTES
            if chunk.size_bytes >= _CHUNK_BYTES:
                chunk = self._new_chunk(name)

    def finish(self) -> IngestCounts:
        """Wait for the outcome of every event that was sent, and return the counts."""
        while self._in_flight:
            self._settle(self._in_flight.popleft())
        return self.counts

    def _new_chunk(self, file_name: str) -> _Chunk:
        while self._is_too_much_in_flight():
            self._settle(self._in_flight.popleft())
        chunk = _Chunk(file_name)
        self._in_flight.append(chunk)
        return chunk

    def _is_too_much_in_flight(self) -> bool:
        size_bytes = sum(chunk.size_bytes for chunk in self._in_flight)
        return size_bytes >= _BYTES_IN_FLIGHT or len(self._in_flight) >= _CHUNKS_IN_FLIGHT

    def _settle(self, chunk: _Chunk) -> None:
        """Count each of the chunk's events, and report its dead letters in the order of their lines."""
        try:
            self._wait_until_counted(chunk)
        finally:
            for line, reason in sorted(chunk.rejections):
                self._reject(chunk.file_name, line, reason)

    def _wait_until_counted(self, chunk: _Chunk) -> None:
        deadline = time.monotonic() + self._patience_s
        while chunk.uncounted:
            problem = "are the stamper and the sink running? `turnlog status` shows them"
            chats = list(islice(chunk.uncounted, _CHATS_PER_QUERY))
            try:
                if self._count_known(chunk, chats):
                    deadline = time.monotonic() + self._patience_s
            except (DatabaseUnavailableError, QueryTimeoutError) as error:
                problem = str(error)
            if chunk.uncounted.keys().isdisjoint(chats):
                continue
            sent = self._writer.flush(0)
            if sent.failed or time.monotonic() > deadline:
                raise IngestStalledError(
                    f"events are not reaching Postgres: {sent.problem or problem}. "
                    "It is safe to ingest the files again."
                )
            time.sleep(_POLL_S)

    def _count_known(self, chunk: _Chunk, chats: list[Chat]) -> bool:
        """Count and drop the events of these chats whose outcomes are known, and return whether there were any."""
        # A chat's events arrive in order, so there is little to find before its last one has an outcome.
        last_events = {chat: chunk.uncounted[chat][-1] for chat in chats}
        arrived = find_outcomes(self._database, last_events)
        whole = {chat: chunk.uncounted[chat] for chat in arrived if chat not in chunk.partly_counted}
        for chat in find_wholly_stored(self._database, whole, chunk.delivery_prefix):
            self.counts.stored += len(chunk.uncounted.pop(chat))
        self._count_one_by_one(chunk, [chat for chat in arrived if chat in chunk.uncounted])
        return bool(arrived)

    def _count_one_by_one(self, chunk: _Chunk, chats: list[Chat]) -> None:
        events = dict(enumerate(event for chat in chats for event in chunk.uncounted[chat]))
        outcomes = find_outcomes(self._database, events)
        chunk.partly_counted.update(chats)
        for chat in chats:
            del chunk.uncounted[chat]
        for label, event in events.items():
            outcome = outcomes.get(label)
            if outcome is None:
                chunk.uncounted[event.tenant_id, event.chat_id].append(event)
            elif outcome.status == "stored":
                self.counts.stored += 1
                if event.chat_id == NO_CHAT:
                    self.counts.without_chat += 1
            elif outcome.status == "duplicate":
                self.counts.duplicates += 1
            else:
                chunk.rejections.append((chunk.line_of(event), outcome.reason or ""))

    def _reject(self, file_name: str, line: int, reason: str) -> None:
        self.counts.rejected += 1
        self._on_rejected(file_name, line, reason)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close(timeout=1)
        self._database.close()


def _in_bursts(items: Iterable[tuple[int, Event] | BadRecord]) -> Iterator[tuple[int, Event] | BadRecord]:
    """Yield the items, but read many before yielding any.

    Reading is slower than sending. Events that trickled in would make small batches, which cost every stage more.
    """
    burst = []
    size_bytes = 0
    for item in items:
        burst.append(item)
        size_bytes += _EVENT_OVERHEAD_BYTES
        if not isinstance(item, BadRecord):
            _, event = item
            size_bytes += len(event.payload_json)
        if size_bytes >= _BURST_BYTES:
            yield from burst
            burst = []
            size_bytes = 0
    yield from burst
