"""Waiters, with which one thread releases many threads and tasks at once."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress


class ThreadWaiter:
    """Blocks one thread, once."""

    def __init__(self) -> None:
        self._released = threading.Event()

    def wait(self, timeout_s: float | None) -> None:
        """Return when the waiter is released or the time is up."""
        self._released.wait(timeout_s)

    def release(self) -> None:
        """End the wait. Any thread may call it."""
        self._released.set()


class TaskWaiter:
    """Suspends one task of the running event loop, once, and holds no thread."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._released: asyncio.Future[None] = self.loop.create_future()

    async def wait(self, timeout_s: float | None) -> None:
        """Return when the waiter is released or the time is up."""
        if timeout_s is None:
            await self._released
            return
        timer = self.loop.call_later(timeout_s, self.release)
        try:
            await self._released
        finally:
            timer.cancel()

    def release(self) -> None:
        """End the wait. Only the event loop's own thread may call it."""
        if not self._released.done():
            self._released.set_result(None)


Waiter = ThreadWaiter | TaskWaiter


def release_all(waiters: Iterable[Waiter]) -> None:
    """Release the waiters from any thread, with one call into each event loop however many tasks wait in it."""
    tasks_by_loop: defaultdict[asyncio.AbstractEventLoop, list[TaskWaiter]] = defaultdict(list)
    for waiter in waiters:
        if isinstance(waiter, TaskWaiter):
            tasks_by_loop[waiter.loop].append(waiter)
        else:
            waiter.release()
    for loop, tasks in tasks_by_loop.items():
        with suppress(RuntimeError):  # the event loop has closed
            loop.call_soon_threadsafe(_release_tasks, tasks)


def _release_tasks(waiters: list[TaskWaiter]) -> None:
    for waiter in waiters:
        waiter.release()
