"""A log in memory, for users' unit tests."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from turnlog.integrity.stamping import Head, stamp
from turnlog.producers import FlushResult
from turnlog.producers.scrubbing import Scrub
from turnlog.producers.writer import Writer
from turnlog.readers.chat_reader import ChatReader
from turnlog.runtime import Settings
from turnlog.schemas import Event, Row
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.records.dead_letter import DeadLetter, conflict, dead_letter
from turnlog.schemas.records.event import DEFAULT_TENANT, NO_CHAT, Chat, EventKey
from turnlog.schemas.records.row import RowRecord


class MemoryLog(Writer, ChatReader):
    """A writer and a reader in one. It checks, numbers, hashes and removes duplicates with the real log's code."""

    def __init__(
        self, tenant_id: str = DEFAULT_TENANT, *, manifest: Mapping[str, Any] | None = None, scrub: Scrub | None = None
    ) -> None:
        super().__init__(tenant_id, manifest, scrub)
        self.settings = Settings.load()
        self._stored = threading.Condition()
        self._heads: dict[Chat, Head] = defaultdict(Head)
        self._events: dict[EventKey, Event] = {}
        self._rows: dict[EventKey, RowRecord] = {}
        self._chats: dict[Chat, list[RowRecord]] = defaultdict(list)
        self._letters: list[DeadLetter] = []
        self._unflushed = 0

    def send(self, event: Event) -> None:
        with self._stored:
            [verdict], heads, added = stamp(self._heads, self._events, [event])
            self._heads |= heads
            self._events |= added
            if isinstance(verdict, RowRecord):
                self._rows[event.key] = verdict
                self._chats[event.key[:2]].append(verdict)
            elif verdict == "conflict":
                self._letters.append(dead_letter(conflict(event), event, EVENTS.encode(event), 0, 0))
            self._unflushed += 1
            self._stored.notify_all()

    def flush(self, timeout: float | None = None) -> FlushResult:
        with self._stored:
            delivered, self._unflushed = self._unflushed, 0
        return FlushResult(delivered)

    close = flush

    def iterate(
        self, chat_id: str, after: int = 0, *, types: str | Collection[str] | None = None, until: int | None = None
    ) -> Iterator[Row]:
        wanted = [types] if isinstance(types, str) else types
        rows = self._chats[self.tenant_id, chat_id][max(after, 0) : None if until is None else max(until, 0)]
        return (Row.from_record(row) for row in rows if wanted is None or row.event.event_type in wanted)

    def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        key = self.tenant_id, chat_id or NO_CHAT, event_id
        with self._stored:
            if not self._stored.wait_for(lambda: key in self._rows, timeout):
                raise TimeoutError(f"waited {timeout:g} s for event {event_id!r} of chat {chat_id!r}")
        return Row.from_record(self._rows[key])

    def resolve(self, row: Row) -> Row:
        return row  # nothing is offloaded here

    def dead_letters(self) -> Iterator[DeadLetter]:
        return (letter for letter in self._letters if letter.tenant_id == self.tenant_id)
