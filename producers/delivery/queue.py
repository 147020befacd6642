"""The send queue, in which the writer's and the HTTP server's events wait for Kafka."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple

from turnlog.producers.delivery.packing import PackedEvent
from turnlog.producers.delivery.sender import ChunkSender
from turnlog.runtime.workarounds.kafka.producer_gil_starvation import YIELD_EVERY_EVENTS, yield_gil
from turnlog.schemas import TurnlogError
from turnlog.schemas.limits import MIB

MAX_QUEUED_BYTES = 512 * MIB
"""`SendQueue.put` refuses events while the queue takes this much memory."""

_CHUNK_BYTES = 8 * MIB
# What a queued event costs in memory apart from its record.
_OVERHEAD_BYTES = 250


class Waiter(NamedTuple):
    """A caller who waits to learn what became of the events up to a position in the queue."""

    position: int
    """The number of events that had been added to the queue when the wait began."""
    future: Future[bool]
    """Gives True if Kafka has confirmed the events."""
    deadline: float
    """The `time.monotonic()` at which the caller gives up."""


class SendQueue:
    """A first-in, first-out queue of events, with the threads that send them and the futures that wait for them.

    The queue's owner decides how a chunk is sent and what happens if Kafka does not confirm it. It works in one of
    two ways:

    - With one thread, it can `peek_chunk`, and `take` those events once they are safe. This keeps them in order
      through any number of retries. `take_waiters` then gives it the futures to end. The writer works this way.
    - With several threads, each can `take_all`, send what it got, and end the futures that came with it. The HTTP
      server works this way.

    Any thread may call any method. The lock is reentrant, so that a signal handler can flush a writer whose `put`
    it has interrupted.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.changed = threading.Condition(self._lock)
        """The queue's lock. The owner holds it to make several calls atomic, and may guard its own state too."""
        self.added = 0
        """The number of events that have ever been added."""
        self.size_bytes = 0
        """Roughly how much memory the waiting events take."""
        self.is_closed = False
        self._taken = 0
        self._events: deque[PackedEvent] = deque()
        self._waiters: deque[Waiter] = deque()
        self._threads: list[threading.Thread] = []

    def __len__(self) -> int:
        return len(self._events)

    # Adding events, and waiting for them

    def put(self, event: PackedEvent) -> bool:
        """Add one event and return True, or return False if the queue is full. Raises TurnlogError once closed."""
        with self._lock:  # the lock of `changed`, which is slower to enter
            if self.is_closed:
                raise TurnlogError("the writer is closed")
            if self.size_bytes >= MAX_QUEUED_BYTES:
                return False
            self._events.append(event)
            self.added += 1
            self.size_bytes += len(event.record) + _OVERHEAD_BYTES
            waiting = len(self._events)
            if waiting == 1:
                self.changed.notify_all()
        if waiting % YIELD_EVERY_EVENTS == 0:
            yield_gil()
        return True

    def put_all(self, events: Sequence[PackedEvent], deadline: float) -> Future[bool]:
        """Add events that are to be sent together, however full the queue is, and return the future for them."""
        size_bytes = _memory_bytes(events)
        with self.changed:
            self._events.extend(events)
            self.added += len(events)
            self.size_bytes += size_bytes
            self.changed.notify()  # one thread is enough, since it takes them all
            return self.add_waiter(deadline)

    def add_waiter(self, deadline: float = math.inf) -> Future[bool]:
        """Return a future for the events added so far. The owner ends it, and nobody can cancel it."""
        future: Future[bool] = Future()
        future.set_running_or_notify_cancel()
        with self.changed:
            self._waiters.append(Waiter(self.added, future, deadline))
        return future

    # Looking at the oldest events, and taking them

    def peek(self, count: int) -> list[PackedEvent]:
        """Return up to `count` of the oldest events, and leave them in the queue."""
        with self.changed:
            return list(islice(self._events, count))

    def peek_chunk(self, max_events: int | None = None) -> list[PackedEvent]:
        """Return as many of the oldest events as suit one send or one spool file, and leave them in the queue."""
        chunk: list[PackedEvent] = []
        size_bytes = 0
        with self.changed:
            for event in islice(self._events, max_events):
                # A chunk may be sent twice, which would bring back the events that its own removal had taken.
                if event.is_removal and chunk:
                    break
                chunk.append(event)
                size_bytes += len(event.record)
                if size_bytes > _CHUNK_BYTES:
                    break
        return chunk

    def starts_with(self, chunk: Sequence[PackedEvent]) -> bool:
        """Return whether a chunk from `peek_chunk` is still at the front of the queue."""
        with self.changed:
            return bool(self._events) and self._events[0] is chunk[0]

    def take(self, count: int) -> None:
        """Remove the `count` oldest events."""
        with self.changed:
            taken = [self._events.popleft() for _ in range(count)]
            self._taken += count
            self.size_bytes -= _memory_bytes(taken)

    def take_waiters(self) -> list[Waiter]:
        """Remove and return the waiters whose events have all been taken, or all waiters if the queue is closed."""
        waiters = []
        with self.changed:
            position = self.added if self.is_closed else self._taken
            while self._waiters and self._waiters[0].position <= position:
                waiters.append(self._waiters.popleft())
        return waiters

    def take_all(self) -> tuple[list[PackedEvent], list[Waiter]]:
        """Empty the queue, and return its events and their waiters, both with the oldest first."""
        with self.changed:
            events = list(self._events)
            self._events.clear()
            self._taken += len(events)
            self.size_bytes = 0
            return events, self.take_waiters()

    # The sending threads

    def start_thread(
        self, name: str, sender: ChunkSender, send_next: Callable[[], None], on_end: Callable[[], None] = lambda: None
    ) -> None:
        """Start a thread that calls `send_next` over and over until the queue is closed, and then stops `sender`.

        `send_next` must wait when there is nothing to send, and must not raise. The thread calls `on_end` last.
        """

        def run() -> None:
            while not self.is_closed:
                send_next()
            sender.stop()
            on_end()

        thread = threading.Thread(target=run, name=name, daemon=True)
        self._threads.append(thread)
        thread.start()

    def wait_until(self, is_ready: Callable[[], bool], timeout_s: float | None = None) -> bool:
        """Wait until `is_ready` holds or the queue is closed. Returns False if the time ran out first."""
        with self.changed:
            return self.changed.wait_for(lambda: is_ready() or self.is_closed, timeout_s)

    def pause(self, duration_s: float) -> None:
        """Sleep, but wake as soon as the queue is closed."""
        self.wait_until(lambda: False, duration_s)

    def close(self) -> None:
        """Make `put` refuse events, and tell the threads to end. Waiting events stay in the queue."""
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def join(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for each thread of a closed queue to end."""
        for thread in self._threads:
            thread.join(timeout_s)


def _memory_bytes(events: Sequence[PackedEvent]) -> int:
    return sum(len(event.record) for event in events) + len(events) * _OVERHEAD_BYTES
