"""Ids for the records of a file that have none."""

import sqlite3
from hashlib import sha256

from turnlog.schemas.ids import derive_id
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.records.event import Chat, Event


class Occurrences:
    """Counts how often a file has said each thing, in a temporary database that spills to disk."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000;"
            "CREATE TABLE seen (digest BLOB PRIMARY KEY, times INTEGER) WITHOUT ROWID"
        )
        self._openings: dict[Chat, str] = {}

    def count(self, content: str) -> int:
        """1 the first time, then 2, 3 and so on."""
        digest = sha256(content.encode(errors="surrogatepass")).digest()[:16]
        if self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, 1)", (digest,)).rowcount:
            return 1
        self._database.execute("UPDATE seen SET times = times + 1 WHERE digest = ?", (digest,))
        return int(self._database.execute("SELECT times FROM seen WHERE digest = ?", (digest,)).fetchone()[0])

    def id_for(self, event: Event, dated: bool) -> str:
        """An id that stays the same when the file grows, or when other lines are mended, added or removed.

        Two files can hold the same undated line, such as a one-word delta, and mean two events. So
        its id also depends on the first such line that its file has for the chat.
        """
        chat = event.tenant_id, event.chat_id
        time_us = event.created_at_us if dated else None
        envelope = capture((event.event_type, time_us, event.actor_type, sorted(event.attributes.items())))
        source = f"{event.tenant_id}\0{event.chat_id}\0{envelope}{event.payload_json}"
        if not dated:
            if chat not in self._openings:
                self._openings[chat] = derive_id(source)
            source += self._openings[chat]
        return derive_id(source, self.count(source))

    def close(self) -> None:
        self._database.close()
