"""One listener, and one query for each wake-up, feed all the followers of a reader or of a server.

A *wake-up* is a moment at which the sink may have committed. A *round* is the query that follows it. The feed buffers
nothing: a follower asks for its next rows when it has dealt with the last, so a slow one only falls behind.
"""

import threading
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from turnlog.readers.following.outcomes import Outcomes
from turnlog.readers.following.patience import Deadline
from turnlog.readers.following.waiters import TaskWaiter, ThreadWaiter, Waiter, release_all
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import DatabaseUnavailableError, Queryable
from turnlog.runtime.postgres.log_table.reading.following import rows_after
from turnlog.runtime.postgres.paging import Page
from turnlog.runtime.postgres.wakeups import listen_for_commits
from turnlog.schemas import Row
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.event import Chat

ROWS_PER_CHAT = 100
"""A round reads at most this many rows of a chat, so that no chat delays the others."""

ROUND_BYTES = 4 * MIB
"""A round reads about this much at most. The followers of the chats that it leaves out page by themselves."""

BEHIND = -1
"""Stands in for a wake-up's number for a follower that must page by itself."""

_sequence_number_of = attrgetter("sequence_number")


class Answer(NamedTuple):
    """The rows that follow a follower's position."""

    rows: list[Row]
    current_at: int
    """The wake-up as of which these rows bring the follower up to date, or BEHIND if there may be more."""


@dataclass(eq=False, slots=True)
class _Request:
    chat: Chat
    after: int
    waiter: Waiter
    # A round replaces it whole, so a follower whose time runs out during a round still reads a consistent one.
    answer: Answer


class Feed:
    """Serves threads and tasks that wait for new rows, or just for the next wake-up.

    It starts its two threads, the listener and the one that runs the rounds, when it is first waited on.

    If a round raises a `waits_out` error, the followers go on waiting and the next wake-up tries again. After any other
    error they page by themselves, so that each meets the error in its own thread or task. `on_round` is called in the
    feed's thread after each round, at least twice a second, with the round's error or None.

    Each follower gets rows of its own, since a row's `payload` can be changed. With `shares_rows`, the followers of a
    chat get the same objects, and must leave them as they are.
    """

    def __init__(
        self,
        settings: Settings,
        database: Queryable,
        *,
        waits_out: type[Exception] = DatabaseUnavailableError,
        on_round: Callable[[Exception | None], None] = lambda error: None,
        shares_rows: bool = False,
    ) -> None:
        self.wake_count = 0
        self._settings = settings
        self._database = database
        self._waits_out = waits_out
        self._on_round = on_round
        self._shares_rows = shares_rows
        self._closed = threading.Event()
        self._round_is_due = threading.Event()
        self._lock = threading.Lock()
        self._is_started = False
        self._is_abandoned = False
        self._requests: set[_Request] = set()
        self._sleepers: set[Waiter] = set()
        # By the `id` of a database, which is not used again while its entry is here.
        self._outcomes: WeakValueDictionary[int, Outcomes] = WeakValueDictionary()

    def start(self) -> None:
        """Start the feed's threads, unless they run already."""
        with self._lock:
            if self._is_started:
                return
            self._is_started = True
        threading.Thread(target=self._listen, name="turnlog-wakeups", daemon=True).start()
        threading.Thread(target=self._run_rounds, name="turnlog-feed", daemon=True).start()

    @property
    def is_closed(self) -> bool:
        """Whether the feed is closed, after which every wait returns at once."""
        return self._closed.is_set()

    def close(self) -> None:
        """End every wait, and tell the feed's threads to stop."""
        with self._lock:
            self._closed.set()
            waiters = [request.waiter for request in self._requests]
            waiters.extend(self._sleepers)
        release_all(waiters)
        self._round_is_due.set()

    def abandon(self) -> None:
        """Have the feed close itself after its next round. This takes no lock, so a garbage collection may call it."""
        self._is_abandoned = True

    def outcomes_in(self, database: Queryable) -> Outcomes:
        """Return the look-up that is shared by all waits in this database. On a server, each tenant has its own."""
        with self._lock:
            return self._outcomes.setdefault(id(database), Outcomes(database))

    def wait_for_rows(self, chat: Chat, after: int, current_at: int, timeout_s: float | None) -> Answer:
        """Block until the chat has rows after the sequence number `after`, and return them.

        `current_at` is the last wake-up at which there were none. The answer is empty if the time runs out, if the feed
        closes, or if the round has not reached that far into the chat.
        """
        waiter = ThreadWaiter()
        request = _Request(chat, after, waiter, Answer([], current_at))
        try:
            self._add_request(request)
            if current_at < self.wake_count:
                self._round_is_due.set()
            waiter.wait(timeout_s)
        finally:
            self._remove_request(request)
        return request.answer

    async def wait_for_rows_async(self, chat: Chat, after: int, current_at: int, timeout_s: float | None) -> Answer:
        """Do as `wait_for_rows` does, in a task."""
        waiter = TaskWaiter()
        request = _Request(chat, after, waiter, Answer([], current_at))
        try:
            self._add_request(request)
            if current_at < self.wake_count:
                # The other tasks that are ready run first, so that one round serves them all.
                waiter.loop.call_soon(self._round_is_due.set)
            await waiter.wait(timeout_s)
        finally:
            self._remove_request(request)
        return request.answer

    def wait_for_wake_up(self, seen: int, timeout_s: float | None) -> None:
        """Block until `wake_count` has passed `seen`, the time runs out, or the feed closes."""
        waiter = ThreadWaiter()
        try:
            self._add_sleeper(waiter, seen)
            waiter.wait(timeout_s)
        finally:
            self._remove_sleeper(waiter)

    async def wait_for_wake_up_async(self, seen: int, timeout_s: float | None) -> None:
        """Do as `wait_for_wake_up` does, in a task."""
        waiter = TaskWaiter()
        try:
            self._add_sleeper(waiter, seen)
            await waiter.wait(timeout_s)
        finally:
            self._remove_sleeper(waiter)

    def wakes(self, timeout_s: float | None) -> Iterator[None]:
        """Yield at once, then after each wake-up, and a last time when the time is up. Closing the feed ends it.

        A caller that waits for an outcome looks for it in the body of this loop.
        """
        deadline = Deadline(timeout_s)
        while not self.is_closed:
            seen = self.wake_count
            yield
            if deadline.has_passed():
                return
            self.wait_for_wake_up(seen, deadline.seconds_left())

    async def wakes_async(self, timeout_s: float | None) -> AsyncIterator[None]:
        """Do as `wakes` does, in a task."""
        deadline = Deadline(timeout_s)
        while not self.is_closed:
            seen = self.wake_count
            yield
            if deadline.has_passed():
                return
            await self.wait_for_wake_up_async(seen, deadline.seconds_left())

    def _add_request(self, request: _Request) -> None:
        if not self._is_started:
            self.start()
        with self._lock:
            if self._closed.is_set():
                request.waiter.release()
            else:
                self._requests.add(request)

    def _remove_request(self, request: _Request) -> None:
        with self._lock:
            self._requests.discard(request)

    def _add_sleeper(self, waiter: Waiter, seen: int) -> None:
        self.start()
        with self._lock:
            if self.is_closed or self.wake_count > seen:
                waiter.release()
            else:
                self._sleepers.add(waiter)

    def _remove_sleeper(self, waiter: Waiter) -> None:
        with self._lock:
            self._sleepers.discard(waiter)

    def _listen(self) -> None:
        listen_for_commits(self._settings, self._wake, self._closed, self._is_awaited)

    def _is_awaited(self) -> bool:
        return bool(self._requests or self._sleepers)

    def _wake(self) -> None:
        with self._lock:
            self.wake_count += 1
            sleepers = self._sleepers
            self._sleepers = set()
        self._round_is_due.set()
        release_all(sleepers)

    def _run_rounds(self) -> None:
        while not self.is_closed:
            self._round_is_due.wait()
            self._round_is_due.clear()
            self._on_round(self._run_round())
            if self._is_abandoned:
                self.close()

    def _run_round(self) -> Exception | None:
        """Answer the requests that have not been looked at since the last wake-up, and return the error, if any."""
        with self._lock:
            wake_count = self.wake_count
            requests = [request for request in self._requests if request.answer.current_at < wake_count]
        if not requests or self.is_closed:
            return None
        try:
            found = rows_after(self._database, _earliest_positions(requests), ROWS_PER_CHAT, ROUND_BYTES)
        except self._waits_out as error:
            return error
        except Exception as error:
            for request in requests:
                request.answer = Answer([], BEHIND)
            self._release(requests)
            return error
        self._release(_answer(requests, found, wake_count, shares_rows=self._shares_rows))
        return None

    def _release(self, requests: list[_Request]) -> None:
        with self._lock:
            self._requests.difference_update(requests)
        release_all(request.waiter for request in requests)


def _earliest_positions(requests: list[_Request]) -> dict[Chat, int]:
    positions: dict[Chat, int] = {}
    for request in requests:
        positions[request.chat] = min(request.after, positions.get(request.chat, request.after))
    return positions


def _answer(
    requests: list[_Request], found: dict[Chat, Page[Row]], wake_count: int, *, shares_rows: bool
) -> list[_Request]:
    """Give each request its part of a round's rows, and return those that have a reason to stop waiting."""
    nothing_new = Answer([], wake_count)
    answered = []
    for request in requests:
        if request.chat not in found:
            request.answer = nothing_new
            continue
        rows, may_have_more = found[request.chat]
        first_new = bisect_right(rows, request.after, key=_sequence_number_of)
        new_rows = rows[first_new:]
        if not shares_rows:
            new_rows = [replace(row) for row in new_rows]
        request.answer = Answer(new_rows, BEHIND if may_have_more else wake_count)
        if new_rows or may_have_more:
            answered.append(request)
    return answered
