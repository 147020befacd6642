"""Repeating a read whenever the sink commits, from a thread or from a task."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from typing import Generic, TypeVar

from turnlog.runtime.postgres.connections import DatabaseUnavailableError
from turnlog.runtime.postgres.wakeups import Wakeups
from turnlog.schemas import TurnlogError

T = TypeVar("T")


class Poll(Generic[T]):
    """A read that returns what is new since it last ran."""

    def __init__(self, read: Callable[[], list[T]], awaited: str) -> None:
        self._read, self._awaited = read, awaited
        self._has_worked = False
        self._idle_since: float | None = None
        self._outage = ""

    def __call__(self, wakeups: Wakeups) -> list[T]:
        if wakeups.closed:
            raise TurnlogError(f"the log was closed while waiting for {self._awaited}")
        try:
            items = self._read()
        except DatabaseUnavailableError as error:
            if not self._has_worked:  # a wrong address should not look like a quiet chat
                raise
            self._outage = f" ({error})"
            return []
        self._has_worked, self._outage = True, ""
        if items:
            self._idle_since = None
        return items

    def seconds_left(self, timeout: float | None) -> float | None:
        if timeout is None:
            return None
        self._idle_since = self._idle_since or time.monotonic()
        if (left := self._idle_since + timeout - time.monotonic()) <= 0:
            raise TimeoutError(f"waited {timeout:g} s for {self._awaited}{self._outage}")
        return left


def follow(wakeups: Wakeups, poll: Poll[T], timeout: float | None) -> Generator[T, None, None]:
    woken = threading.Event()
    with wakeups.subscribed(woken.set):
        while True:
            woken.clear()
            if items := poll(wakeups):
                yield from items
            else:
                woken.wait(poll.seconds_left(timeout))


async def follow_async(wakeups: Wakeups, poll: Poll[T], timeout: float | None) -> AsyncGenerator[T, None]:
    """A task that waits holds no thread."""
    woken, loop = asyncio.Event(), asyncio.get_running_loop()
    with wakeups.subscribed(lambda: loop.call_soon_threadsafe(woken.set)):
        while True:
            woken.clear()
            if items := await asyncio.to_thread(poll, wakeups):
                for item in items:
                    yield item
            else:
                seconds = poll.seconds_left(timeout)
                with suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), seconds)
