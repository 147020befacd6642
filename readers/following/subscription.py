"""The loop of `tail` and `watch`: a follower, with the Python reader's time-outs and errors."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Generic, TypeVar

from turnlog.readers.following.follower import Follower
from turnlog.readers.following.patience import Deadline, Patience
from turnlog.schemas import Row

T = TypeVar("T")


def rows_as_they_are(rows: list[Row], is_behind: bool) -> list[Row]:
    """Return the rows unchanged, as the `convert` of `tail`."""
    return rows


class Subscription(Generic[T]):
    """Yields the items that `convert` makes of a follower's rows.

    `convert` gets the next rows and whether the follower is still behind. The iteration raises TimeoutError once it has
    waited for the patience's time-out without an item, and TurnlogError once the feed is closed.
    """

    def __init__(self, follower: Follower, convert: Callable[[list[Row], bool], list[T]], patience: Patience) -> None:
        self._follower = follower
        self._feed = follower.feed
        self._convert = convert
        self._patience = patience
        self._deadline: Deadline | None = None
        self._is_last_look = False

    def items(self) -> Generator[T, None, None]:
        """Yield the items in the calling thread."""
        while True:
            self._begin_turn()
            wake_count = self._feed.wake_count
            items: list[T] = []
            with self._patience.reading():
                rows = self._follower.next_rows(self._seconds_left())
                items = self._convert(rows, self._follower.is_behind)
            self._end_turn(has_items=bool(items))
            if self._patience.outage:
                self._feed.wait_for_wake_up(wake_count, self._seconds_left())
            yield from items

    async def items_async(self) -> AsyncGenerator[T, None]:
        """Yield the items in a task, which holds no thread while it waits."""
        while True:
            self._begin_turn()
            wake_count = self._feed.wake_count
            items: list[T] = []
            with self._patience.reading():
                rows = await self._follower.next_rows_async(self._seconds_left())
                items = await self._convert_off_the_loop(rows)
            self._end_turn(has_items=bool(items))
            if self._patience.outage:
                await self._feed.wait_for_wake_up_async(wake_count, self._seconds_left())
            for item in items:
                yield item

    async def _convert_off_the_loop(self, rows: list[Row]) -> list[T]:
        is_behind = self._follower.is_behind
        if self._convert is rows_as_they_are:  # it cannot block, so it is not worth a thread
            return self._convert(rows, is_behind)
        return await asyncio.to_thread(self._convert, rows, is_behind)

    def _begin_turn(self) -> None:
        if self._feed.is_closed:
            raise self._patience.closed_error()
        if not self._follower.is_behind:
            self._start_the_clock()
        self._is_last_look = self._deadline is not None and self._deadline.has_passed()
        if self._is_last_look:
            # However short the time-out is, it is not raised while a row is stored already.
            self._follower.look_again()

    def _end_turn(self, *, has_items: bool) -> None:
        if has_items:
            self._deadline = None
            return
        is_catching_up = self._follower.is_behind and not self._patience.outage
        if is_catching_up:
            return
        if self._is_last_look:
            raise self._patience.timeout_error()
        self._start_the_clock()

    def _start_the_clock(self) -> None:
        if self._deadline is None:
            self._deadline = Deadline(self._patience.timeout_s)

    def _seconds_left(self) -> float | None:
        if self._deadline is None:
            return self._patience.timeout_s
        return self._deadline.seconds_left()
