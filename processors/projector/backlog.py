"""The fetches that wait to be folded.

Most of a batch's cost is in the entities that it writes, not in its rows. So after each pass the projector rests for
four times as long as the pass took: hardly at all under a light load, and up to a second under a heavy one.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from turnlog.processors.projector.transport import Fetch
from turnlog.schemas.limits import MIB

_MAX_BYTES = 32 * MIB
_RECORD_OVERHEAD_BYTES = 150
_MAX_REST_S = 1.0


class Stretch(NamedTuple):
    generation_id: int
    partition: int
    fetch: Fetch


class Backlog:
    def __init__(self) -> None:
        self._stretches: list[Stretch] = []
        self._latest: dict[tuple[int, int], Fetch] = {}
        self._size_bytes = 0
        self._has_some, self._is_full, self._has_room = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._has_room.set()

    async def add(self, new: Stretch) -> None:
        await self._has_room.wait()
        if (latest := self._latest.get(new[:2])) is not None and latest.next_offset == new.fetch.follows:
            latest.first_offset = latest.first_offset if latest.records else new.fetch.first_offset
            latest.records += new.fetch.records
            latest.next_offset = new.fetch.next_offset
        else:
            self._stretches.append(new)
            self._latest[new[:2]] = new.fetch
        self._size_bytes += sum(len(value or b"") + _RECORD_OVERHEAD_BYTES for _, value in new.fetch.records)
        self._has_some.set()
        if self._size_bytes > _MAX_BYTES:
            self._has_room.clear()
            self._is_full.set()

    async def __aiter__(self) -> AsyncIterator[Stretch]:
        while True:
            await self._has_some.wait()
            started_at, taken = time.monotonic(), self._stretches[::-1]
            self._stretches, self._latest, self._size_bytes = [], {}, 0
            self._has_some.clear()
            self._is_full.clear()
            self._has_room.set()
            while taken:
                yield taken.pop()
                await asyncio.sleep(0)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_full.wait(), min(4 * (time.monotonic() - started_at), _MAX_REST_S))
