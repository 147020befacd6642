"""What the signed checkpoints say of one tenant's chats."""

import sqlite3
import threading
import weakref
from dataclasses import dataclass, replace
from typing import NamedTuple

from turnlog.integrity.checkpoint import Checkpoint, CheckpointError
from turnlog.runtime import Settings
from turnlog.runtime.checkpoints import CheckpointStore, holds, public_keys


class Anchor(NamedTuple):
    sequence_number: int
    row_hash: str
    offset: int
    topic_id: str
    series: str
    checkpoint: int
    signed_at: str


@dataclass
class Coverage:
    """How far a series has been read and found good."""

    series: str
    number: int = 0
    digest: str = ""
    topic_id: str = ""
    next_offset: int = 0
    has_seen_all: bool = True
    """False if some rows were gone from Kafka before the checkpointer came to them."""
    problem: str | None = None


class Anchors:
    """It reads each checkpoint once, and keeps the tenant's heads in a temporary database that spills to disk.

    Every checkpoint counts, not only the last: a chain that was rewritten and then continued is anchored anew.
    """

    def __init__(self, settings: Settings, tenant_id: str) -> None:
        self._settings, self._tenant_id, self._store = settings, tenant_id, CheckpointStore(settings)
        self._coverage: dict[str, Coverage] = {}
        self._lock = threading.Lock()
        self._index = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._index.close)
        self._index.executescript(f"""
            PRAGMA journal_mode = OFF;
            CREATE TABLE anchors (chat_id, {", ".join(f'"{name}"' for name in Anchor._fields)});
            CREATE INDEX by_chat ON anchors (chat_id, sequence_number)
        """)

    def refresh(self, chat_id: str | None = None) -> None:
        """Read the new checkpoints: all, or those that can concern one chat."""
        with self._lock:
            for series in {*self._store.series(), *self._coverage}:
                if chat_id is None or holds(series, (self._tenant_id, chat_id)):
                    coverage = self._coverage.setdefault(series, Coverage(series))
                    try:
                        coverage.problem = None
                        self._read_on(coverage)
                    except CheckpointError as error:
                        coverage.problem = str(error)

    def _read_on(self, coverage: Coverage) -> None:
        numbers = self._store.numbers(coverage.series)
        missing = next((place for place, number in enumerate(numbers, 1) if place != number), len(numbers) + 1)
        if wanted := range(coverage.number + 1, missing):
            for checkpoint in self._store.read(coverage.series, wanted, public_keys(self._settings)):
                self._take(coverage, checkpoint)
        if missing <= max(len(numbers), coverage.number):
            raise CheckpointError(f"checkpoint {missing} of {coverage.series} is missing")

    def _take(self, coverage: Coverage, checkpoint: Checkpoint) -> None:
        signed, statement, details = checkpoint
        if statement.previous != coverage.digest:
            raise CheckpointError(f"checkpoint {statement.number} of {coverage.series} does not follow the one before")
        source = details.topic_id, coverage.series, statement.number, statement.created_at
        self._index.executemany(
            "INSERT INTO anchors VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (leaf.chat_id, leaf.sequence_number, leaf.row_hash, leaf.offset, *source)
                for leaf in details.leaves
                if leaf.tenant_id == self._tenant_id
            ),
        )
        same_topic = coverage.topic_id in ("", details.topic_id)
        coverage.has_seen_all &= same_topic and details.first_offset == coverage.next_offset
        coverage.number, coverage.digest = statement.number, signed.digest()
        coverage.topic_id, coverage.next_offset = details.topic_id, details.next_offset

    def of(self, chat_id: str) -> list[Anchor]:
        """By sequence number."""
        with self._lock:
            found = self._index.execute("SELECT * FROM anchors WHERE chat_id = ? ORDER BY sequence_number", [chat_id])
            return [Anchor(*values[1:]) for values in found]

    def checkpoint_of(self, anchor: Anchor) -> Checkpoint:
        return next(self._store.read(anchor.series, [anchor.checkpoint], public_keys(self._settings)))

    def coverage(self, chat_id: str | None = None) -> list[Coverage]:
        with self._lock:
            found = self._coverage.values()
            return [
                replace(each) for each in found if chat_id is None or holds(each.series, (self._tenant_id, chat_id))
            ]

    def chats_after(self, chat_id: str, limit: int) -> list[str]:
        query = "SELECT DISTINCT chat_id FROM anchors WHERE chat_id > ? ORDER BY 1 LIMIT ?"
        with self._lock:
            return [found for (found,) in self._index.execute(query, [chat_id, limit])]
