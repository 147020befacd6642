"""One listener, and one query for each wake-up, feed all of a server's subscribers.

It buffers nothing. A subscriber asks for its next rows when it has sent the last, so a slow one only falls behind.
"""

import asyncio
import logging
import time
from bisect import bisect_right
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from operator import attrgetter

from turnlog.runtime import Settings
from turnlog.runtime.postgres.log_table import ROW_COLUMNS, columns_of
from turnlog.runtime.postgres.wakeups import Wakeups
from turnlog.runtime.worker.health import HEALTH
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.records.event import Chat
from turnlog.server.reading import RestrictedDatabase

_ROWS_PER_CHAT = 100
_NEW_ROWS = f"SELECT {ROW_COLUMNS} FROM turnlog_rows_after(%b, %b, %b::bigint[], {_ROWS_PER_CHAT}) AS log"

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Subscriber:
    chat: Chat
    after: int
    current_at: int = -1
    """The last wake-up at which it had every row."""

    @property
    def is_behind(self) -> bool:
        return self.current_at < 0


class Hub:
    def __init__(self, settings: Settings) -> None:
        self._wakeups = Wakeups(settings)
        self.wake_count = 0
        self.is_closed = False
        self._database = RestrictedDatabase(settings)
        self._waiting: dict[Subscriber, asyncio.Future[list[Row]]] = {}
        self._due = asyncio.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        self._woken: asyncio.Future[None] = loop.create_future()
        task = loop.create_task(self._feed())
        with self._wakeups.subscribed(lambda: loop.call_soon_threadsafe(self._wake)):
            yield
        task.cancel()
        self._wakeups.close()

    async def next_rows(self, subscriber: Subscriber, timeout_s: float) -> list[Row]:
        """Those after the subscriber's position; none if the time runs out."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[list[Row]] = loop.create_future()
        self._waiting[subscriber] = future
        timer = loop.call_later(timeout_s, self._answer, subscriber, [])
        if subscriber.current_at < self.wake_count:
            self._due.set()
        try:
            return await future
        finally:
            timer.cancel()
            self._waiting.pop(subscriber, None)

    async def wakes(self, timeout_s: float) -> AsyncGenerator[None, None]:
        """Yields whenever the sink may have committed, until the time is up."""
        deadline = time.monotonic() + timeout_s
        while (left_s := deadline - time.monotonic()) > 0 and not self.is_closed:
            woken = self._woken
            yield
            await asyncio.wait([woken], timeout=left_s)

    def close(self) -> None:
        self.is_closed = True
        for subscriber in list(self._waiting):
            self._answer(subscriber, [])

    def _answer(self, subscriber: Subscriber, rows: list[Row]) -> None:
        if (future := self._waiting.pop(subscriber, None)) and not future.done():
            subscriber.after = rows[-1].sequence_number if rows else subscriber.after
            future.set_result(rows)

    def _wake(self) -> None:
        self.wake_count += 1
        self._woken.set_result(None)
        self._woken = self._woken.get_loop().create_future()
        self._due.set()

    async def _feed(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            HEALTH.beat("server", "it is stopping" if self.is_closed else None)
            try:
                await self._round()
            except TurnlogError as error:  # the next wake-up tries again
                log.warning("subscribers wait: %s", error)
            except Exception:
                log.exception("subscribers wait")

    async def _round(self) -> None:
        wake_count = self.wake_count
        positions = {each: each.after for each in self._waiting if each.current_at < wake_count}
        starts: dict[Chat, int] = {}
        for subscriber, after in positions.items():
            starts[subscriber.chat] = min(after, starts.get(subscriber.chat, after))
        found = await asyncio.to_thread(self._fetch, starts) if starts else {}
        for subscriber, after in positions.items():
            if subscriber not in self._waiting or subscriber.after != after:
                continue
            rows = found.get(subscriber.chat, [])
            subscriber.current_at = wake_count if len(rows) < _ROWS_PER_CHAT else -1
            new = rows[bisect_right(rows, after, key=attrgetter("sequence_number")) :]
            if new or subscriber.is_behind:
                self._answer(subscriber, new)

    def _fetch(self, starts: dict[Chat, int]) -> dict[Chat, list[Row]]:
        found: dict[Chat, list[Row]] = {}
        wanted = columns_of([(*chat, after) for chat, after in starts.items()])
        for row in starmap(Row, self._database.fetch(_NEW_ROWS, wanted)):
            found.setdefault((row.tenant_id, row.chat_id or ""), []).append(row)
        return found
