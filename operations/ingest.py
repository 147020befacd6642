"""Ingesting files: every event is followed until Postgres shows what became of it."""

import secrets
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO, Self

from turnlog.producers import EventLogWriter
from turnlog.producers.importers import BadRecord, ImportOptions, read_events
from turnlog.readers.queries.outcomes import find_outcomes
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database, DatabaseUnavailableError
from turnlog.runtime.postgres.offsets import recorded_topics
from turnlog.schemas import Event, InvalidEventError, TurnlogError
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.event import NO_CHAT

_CHUNK_EVENTS = 2000
_CHUNK_BYTES = 2 * MIB
_BYTES_IN_FLIGHT = 60 * MIB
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


@dataclass
class _Chunk:
    """Events of one file that have been sent, and whose outcomes are not known yet."""

    file_name: str
    events: dict[tuple[int, int], Event] = field(default_factory=dict)
    """Each key is the event's line, and its place among all events, since a line can hold several."""
    size_bytes: int = 0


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
        self._delivery_prefix = secrets.token_urlsafe(_DELIVERY_PREFIX_BYTES)
        self._sent = 0

    def add(self, file: BinaryIO, name: str, options: ImportOptions) -> None:
        """Send a file's events. This waits for the outcomes of earlier events whenever too many are in flight."""
        chunk = self._new_chunk(name)
        for item in read_events(file, options):
            if isinstance(item, BadRecord):
                self._reject(name, item.line, item.reason)
                continue
            line, event = item
            self._sent += 1
            event.attributes["delivery_id"] = f"{self._delivery_prefix}.{self._sent:x}"
            try:
                self._writer.send(event)
            except InvalidEventError as error:
                self._reject(name, line, str(error))
                continue
            chunk.events[line, self._sent] = event
            chunk.size_bytes += len(event.payload_json)
            if len(chunk.events) >= _CHUNK_EVENTS or chunk.size_bytes >= _CHUNK_BYTES:
                chunk = self._new_chunk(name)

    def finish(self) -> IngestCounts:
        """Wait for the outcome of every event that was sent, and return the counts."""
        while self._in_flight:
            self._settle(self._in_flight.popleft())
        return self.counts

    def _new_chunk(self, file_name: str) -> _Chunk:
        while self._bytes_in_flight() >= _BYTES_IN_FLIGHT:
            self._settle(self._in_flight.popleft())
        chunk = _Chunk(file_name)
        self._in_flight.append(chunk)
        return chunk

    def _bytes_in_flight(self) -> int:
        # A small chunk counts as a full one, which bounds the number of events too.
        return sum(max(chunk.size_bytes, _CHUNK_BYTES) for chunk in self._in_flight)

    def _settle(self, chunk: _Chunk) -> None:
        """Wait until each of the chunk's events has been counted."""
        deadline = time.monotonic() + self._patience_s
        while chunk.events:
            problem = "are the stamper and the sink running? `turnlog status` shows them"
            try:
                if self._count_known(chunk):
                    deadline = time.monotonic() + self._patience_s
            except DatabaseUnavailableError as error:
                problem = str(error)
            if not chunk.events:
                return
            sent = self._writer.flush(0)
            if sent.failed or time.monotonic() > deadline:
                raise IngestStalledError(
                    f"events are not reaching Postgres: {sent.problem or problem}. "
                    "It is safe to ingest the files again."
                )
            time.sleep(_POLL_S)

    def _count_known(self, chunk: _Chunk) -> bool:
        """Count and drop the events whose outcomes are known, and return whether there were any."""
        outcomes = find_outcomes(self._database, chunk.events)
        for place, outcome in outcomes.items():
            event = chunk.events.pop(place)
            if outcome.status == "stored":
                self.counts.stored += 1
                if event.chat_id == NO_CHAT:
                    self.counts.without_chat += 1
            elif outcome.status == "duplicate":
                self.counts.duplicates += 1
            else:
                line, _ = place
                self._reject(chunk.file_name, line, outcome.reason or "")
        return bool(outcomes)

    def _reject(self, file_name: str, line: int, reason: str) -> None:
        self.counts.rejected += 1
        self._on_rejected(file_name, line, reason)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close(timeout=1)
        self._database.close()
