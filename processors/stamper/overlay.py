"""What the stamper remembers of one partition, on top of what Postgres holds."""

from collections import OrderedDict
from collections.abc import Mapping

from turnlog.integrity.stamping import Head, frees_ids, keys_freed_by
from turnlog.processors.stamper.fingerprints import FingerprintCache
from turnlog.processors.stamper.seen_ids import SeenIds
from turnlog.processors.stamper.unflushed import UnflushedEvents
from turnlog.runtime.postgres.tables.offsets import Progress
from turnlog.schemas.records.event import Chat, Event, EventKey
from turnlog.schemas.records.removal import TOMBSTONES

# What a head costs in memory apart from its chat's names and its greatest id.
_HEAD_OVERHEAD_BYTES = 450


class Overlay:
    """The rows that the sink may not have flushed yet, and caches of what it has flushed.

    Apart from `input_offset`, all offsets are those of the stamped topic. The overlay starts empty where the sink has
    `stored` up to. Half of `max_cache_bytes` is for the heads of recently active chats, and the rest is for
    seen ids and fingerprints. It keeps more heads only while Postgres may lack them.
    """

    def __init__(self, stored: Progress, max_cache_bytes: int) -> None:
        self.released_offset = stored.next_offset
        """Rows below this offset are forgotten, since Postgres has them."""
        self.end_offset = stored.next_offset
        """The overlay knows every block below this offset, so the next block expects it."""
        self.input_offset = stored.input_offset
        """Where recovery has found that the events partition goes on, if any block has said so."""
        self.events = UnflushedEvents()
        self.fingerprints = FingerprintCache(max_cache_bytes // 8)
        self.seen_ids = SeenIds(max_cache_bytes * 3 // 8)
        self.heads: dict[Chat, Head] = {}
        # The end offset of the batch that last moved each head, and the head's size, with the oldest first.
        self._last_moved: OrderedDict[Chat, tuple[int, int]] = OrderedDict()
        self._head_bytes = 0
        self._max_head_bytes = max_cache_bytes // 2

    @property
    def size_bytes(self) -> int:
        """Return an estimate of the memory that only the sink's progress can free."""
        return self.events.size_bytes + max(0, self._head_bytes - self._max_head_bytes)

    def add(self, heads: Mapping[Chat, Head], events: Mapping[EventKey, Event], end_offset: int) -> None:
        """Remember confirmed rows, which end at `end_offset`, and the heads that they leave."""
        self.end_offset = end_offset
        tombstones = [event for event in events.values() if event.event_type in TOMBSTONES]
        expired = {(event.tenant_id, event.chat_id) for event in tombstones if frees_ids(event)}
        freed = [key for event in tombstones for key in keys_freed_by(event)]
        self.events.add(events, [*expired, *freed], end_offset)
        self.seen_ids.add(heads, events)
        for event in tombstones:
            self.fingerprints.forget((event.tenant_id, event.chat_id))
        self.heads.update(heads)
        for chat, head in heads.items():
            _, former_bytes = self._last_moved.pop(chat, (0, 0))
            size_bytes = _HEAD_OVERHEAD_BYTES + (chat[0] + chat[1] + head.greatest_id).__sizeof__()
            self._last_moved[chat] = (end_offset, size_bytes)
            self._head_bytes += size_bytes - former_bytes

    def release(self, flushed_offset: int) -> None:
        """Forget the batches of rows that the sink has flushed, and the oldest flushed heads beyond the limit."""
        self.released_offset = max(self.released_offset, self.events.release(flushed_offset))
        while self._head_bytes > self._max_head_bytes:
            chat, (end_offset, size_bytes) = next(iter(self._last_moved.items()))
            if end_offset > self.released_offset:
                break
            del self.heads[chat]
            del self._last_moved[chat]
            self._head_bytes -= size_bytes
