"""Telling a file's identical records apart, and deriving ids for the records that have none."""

import sqlite3
from hashlib import sha256

from turnlog.schemas.ids import derive_id
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.records.event import Chat, Event

_DIGEST_BYTES = 16
_CACHE_KIB = 32_000


class Occurrences:
    """Counts how often one file has said each thing. It spills to disk, so a file may be of any size."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # An empty name gives a temporary database.
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")  # A negative size is in KiB.
        self._database.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        self._first_undated: dict[Chat, str] = {}

    def count(self, content: str) -> int:
        """Count an occurrence of the content, and return its number: 1 the first time, then 2, 3 and so on."""
        digest = sha256(content.encode(errors="surrogatepass")).digest()[:_DIGEST_BYTES]
        inserted = self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, 1)", (digest,))
        if inserted.rowcount:
            return 1
        self._database.execute("UPDATE seen SET times = times + 1 WHERE digest = ?", (digest,))
        [times] = self._database.execute("SELECT times FROM seen WHERE digest = ?", (digest,)).fetchone()
        return int(times)

    def id_for(self, event: Event, dated: bool) -> str:
        """Return an id that stays the same when the file grows, or when other lines are mended, added or removed.

        `dated` says whether the event's time comes from its record. Two files can hold the same undated line, such as
        a one-word delta, and mean two events. So its id also depends on the first undated line that its file has for
        the chat.
        """
        time_us = event.created_at_us if dated else None
        attributes = sorted(event.attributes.items())
        envelope = capture((event.event_type, time_us, event.actor_type, attributes))
        source = f"{event.tenant_id}\0{event.chat_id}\0{envelope}{event.payload_json}"
        if not dated:
            chat = (event.tenant_id, event.chat_id)
            if chat not in self._first_undated:
                self._first_undated[chat] = derive_id(source)
            source += self._first_undated[chat]
        return derive_id(source, self.count(source))

    def close(self) -> None:
        """Delete the counts."""
        self._database.close()
