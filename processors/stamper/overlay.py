"""What the stamper remembers of one partition: the rows that Postgres may still lack, and recent heads."""

from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import NamedTuple

from turnlog.integrity.stamping import Head
from turnlog.schemas.records.event import Chat, Event, EventKey

# What an event costs in memory apart from its payload.
_EVENT_OVERHEAD_BYTES = 700


class _Unflushed(NamedTuple):
    end_offset: int
    keys: list[EventKey]
    size_bytes: int


class Overlay:
    def __init__(self, flushed_offset: int, max_flushed_heads: int) -> None:
        self.released_offset = flushed_offset
        """Rows below this offset of the stamped topic are forgotten, since Postgres has them."""
        self.end_offset = flushed_offset
        self.size_bytes = 0
        self.events: dict[EventKey, Event] = {}
        self.heads: dict[Chat, Head] = {}
        self._last_moved: OrderedDict[Chat, int] = OrderedDict()
        self._unflushed: deque[_Unflushed] = deque()
        self._max_flushed_heads = max_flushed_heads

    def add(self, heads: Mapping[Chat, Head], events: Mapping[EventKey, Event], end_offset: int) -> None:
        """Remember committed rows, which end at `end_offset`, and the heads that they leave."""
        self.end_offset = end_offset
        self.events.update(events)
        self.heads.update(heads)
        for chat in heads:
            self._last_moved[chat] = end_offset
            self._last_moved.move_to_end(chat)
        size_bytes = sum(len(event.payload_json) + _EVENT_OVERHEAD_BYTES for event in events.values())
        self._unflushed.append(_Unflushed(end_offset, list(events), size_bytes))
        self.size_bytes += size_bytes

    def release(self, flushed_offset: int) -> None:
        while self._unflushed and self._unflushed[0].end_offset <= flushed_offset:
            self.released_offset, keys, size_bytes = self._unflushed.popleft()
            self.size_bytes -= size_bytes
            for key in keys:
                del self.events[key]
        while len(self.heads) > self._max_flushed_heads:
            chat, end_offset = next(iter(self._last_moved.items()))
            if end_offset > self.released_offset:
                break
            del self.heads[chat], self._last_moved[chat]
