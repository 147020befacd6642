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


class IngestStalledError(TurnlogError):
    pass


@dataclass
class IngestCounts:
    stored: int = 0
    duplicates: int = 0
    rejected: int = 0
    without_chat: int = 0
    """Of those stored, the events that belong to no chat."""


@dataclass
class _Chunk:
    file_name: str
    events: dict[tuple[int, int], Event] = field(default_factory=dict)
    """By line, and by place among all events."""
    size_bytes: int = 0


class Ingestion:
    """Call `add` for each file, then `finish`. `on_rejected` gets a file's name, a line and the cause."""

    def __init__(
        self, settings: Settings, on_rejected: Callable[[str, int, str], object], patience_s: float = 120
    ) -> None:
        self.counts = IngestCounts()
        self._on_rejected, self._patience_s = on_rejected, patience_s
        self._database = Database(settings)
        recorded_topics(self._database.connection, [settings.events_topic])  # fail before anything is sent
        self._writer = EventLogWriter(settings=settings.override(spool_max_bytes=0))  # the files are the copy
        self._in_flight: deque[_Chunk] = deque()
        self._run_id = secrets.token_urlsafe(9)
        self._sent = 0

    def add(self, file: BinaryIO, name: str, options: ImportOptions) -> None:
        chunk = self._new_chunk(name)
        for item in read_events(file, options):
            if isinstance(item, BadRecord):
                self._reject(name, *item)
                continue
            line, event = item
            self._sent += 1
            event.attributes["delivery_id"] = f"{self._run_id}.{self._sent:x}"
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
        while self._in_flight:
            self._settle(self._in_flight.popleft())
        return self.counts

    def _new_chunk(self, file_name: str) -> _Chunk:
        while sum(max(chunk.size_bytes, _CHUNK_BYTES) for chunk in self._in_flight) >= _BYTES_IN_FLIGHT:
            self._settle(self._in_flight.popleft())
        self._in_flight.append(_Chunk(file_name))
        return self._in_flight[-1]

    def _settle(self, chunk: _Chunk) -> None:
        deadline = time.monotonic() + self._patience_s
        while chunk.events:
            problem = "are the stamper and the sink running? `turnlog status` shows them"
            try:
                if self._count_known(chunk):
                    deadline = time.monotonic() + self._patience_s
            except DatabaseUnavailableError as error:
                problem = str(error)
            if chunk.events:
                sent = self._writer.flush(0)
                if sent.failed or time.monotonic() > deadline:
                    raise IngestStalledError(
                        f"events are not reaching Postgres: {sent.problem or problem}. "
                        "It is safe to ingest the files again."
                    )
                time.sleep(_POLL_S)

    def _count_known(self, chunk: _Chunk) -> bool:
        outcomes = find_outcomes(self._database, chunk.events)
        for place, outcome in outcomes.items():
            event = chunk.events.pop(place)
            if outcome.status == "stored":
                self.counts.stored += 1
                self.counts.without_chat += event.chat_id == NO_CHAT
            elif outcome.status == "duplicate":
                self.counts.duplicates += 1
            else:
                self._reject(chunk.file_name, place[0], outcome.reason or "")
        return bool(outcomes)

    def _reject(self, file_name: str, line: int, reason: str) -> None:
        self.counts.rejected += 1
        self._on_rejected(file_name, line, reason)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close(timeout=1)
        self._database.close()
