"""One queue from `write` to Kafka, first in, first out. Its older part may be in the spool."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from itertools import islice

from turnlog.producers.delivery.packing import PackedEvent, Packer, packed_events
from turnlog.producers.delivery.results import DeliveryError, FlushResult
from turnlog.producers.delivery.sender import Sender
from turnlog.producers.delivery.spool import Spool
from turnlog.runtime import Settings
from turnlog.schemas import Event, TurnlogError
from turnlog.schemas.limits import MIB

MAX_QUEUED_BYTES = 512 * MIB
_SPOOL_ABOVE_BYTES = 128 * MIB
_CHUNK_BYTES = 8 * MIB
# What a queued event costs in memory apart from its record.
_OVERHEAD_BYTES = 250
_LINGER_S = 0.005
# confluent-kafka takes the GIL anew for each event that Kafka confirms. Beside a thread that never lets go of it, that
# would allow 200 events a second, so a thread that writes without a pause makes one.
_YIELD_EVERY, _YIELD_S = 1024, 0.001
# Time for at least three retries.
_SPOOL_AFTER_S = 2
_SPOOL_EVERY_S = 0.5
_BACKOFF_S = (0.1, 0.3, 0.8)
_ADOPT_EVERY_S = 5
_MAX_REMEMBERED_FAILURES = 100_000
_IDS_PER_LINE = 100

log = logging.getLogger(__name__)


class Delivery:
    """A thread sends a chunk at a time, and takes it off the queue once Kafka has confirmed all of it."""

    def __init__(self, settings: Settings, on_error: Callable[[DeliveryError], object] | None) -> None:
        self._packer, self._sender, self._on_error = Packer(settings), Sender(settings), on_error
        self.spool = Spool(settings.spool_folder(), settings.spool_max_bytes)
        self._may_spool = settings.spool_max_bytes > 0
        # Both are reentrant, so that a signal handler can flush. Only holders of `_front` take events off the queue.
        self._front = threading.RLock()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queue: deque[PackedEvent] = deque()
        self._queued_bytes = 0
        self._written = self._confirmed = self._reported = self._spooled = self._lost = 0
        self._failed: deque[DeliveryError] = deque(maxlen=_MAX_REMEMBERED_FAILURES)
        self._waiters: deque[tuple[int, Future[bool]]] = deque()
        self._spool_problem: str | None = None
        self._spool_at = 0.0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="turnlog-writer", daemon=True)
        self._thread.start()

    def put(self, event: Event) -> None:
        item = self._packer.pack(event)
        with self._lock:  # that of `_changed`, which is slower to enter
            if self._closed.is_set():
                raise TurnlogError("the writer is closed")
            if has_room := self._queued_bytes < MAX_QUEUED_BYTES:
                self._queue.append(item)
                self._written += 1
                self._queued_bytes += len(item.record) + _OVERHEAD_BYTES
            if (waiting := len(self._queue)) == 1:
                self._changed.notify_all()
        if not has_room:
            reason = f"{MAX_QUEUED_BYTES // MIB} MiB of events are waiting; {self._problem}"
            self._report([item], reason, spooled=False)
        elif waiting % _YIELD_EVERY == 0:
            time.sleep(_YIELD_S)

    def counts(self) -> tuple[int, int, int, int]:
        """Events written, delivered, lost, and in memory only."""
        return self._written, self._confirmed, self._lost, len(self._queue)

    def when_safe(self) -> Future[bool]:
        """Ends when everything written so far is delivered (True), or else spooled or lost (False)."""
        future: Future[bool] = Future()
        future.set_running_or_notify_cancel()
        with self._changed:
            self._waiters.append((self._written, future))
        self._end_waits()
        return future

    def flush(self, timeout: float | None) -> FlushResult:
        with self._changed:
            target = self._written
            self._changed.notify_all()
            delivered = self._changed.wait_for(lambda: self._confirmed >= target or self._closed.is_set(), timeout)
        if not delivered and timeout:
            self._spill()
        return self._result(target)

    def close(self, timeout: float | None) -> FlushResult:
        with self._changed:
            self._changed.wait_for(lambda: self._confirmed >= self._written, timeout)
            self._closed.set()
            self._changed.notify_all()
        self._thread.join(1)  # it may be stuck in a call to the artifact store
        with self._front:
            self._spill()
            self._report(lost := list(self._queue), f"the writer closed; {self._problem}", spooled=False)
            self._take(len(lost))
            self.spool.release()
        self._end_waits()
        return self._result(self._written - len(lost))

    @property
    def _problem(self) -> str:
        return "; ".join(filter(None, (self._sender.problem or "Kafka has not answered", self._spool_problem)))

    def _result(self, target: int) -> FlushResult:
        with self._changed:
            spooled = max(0, min(self._spooled, target - self._confirmed))
            pending = [each.event_id for each in islice(self._queue, max(0, target - self._confirmed - spooled))]
            failed = [self._failed.popleft() for _ in range(len(self._failed))]
            if self._closed.is_set():  # so that a flush in another thread does not look successful
                self._failed.extend(failed)
            delivered, self._reported = self._confirmed - self._reported, self._confirmed
        problem = failed[-1].reason if failed else self._problem if spooled or pending else None
        return FlushResult(delivered, spooled, pending, failed, problem)

    def _run(self) -> None:
        adopt_at = 0.0
        while not self._closed.is_set():
            try:
                if self._may_spool and time.monotonic() >= adopt_at:
                    with self._front:
                        self.spool.adopt()
                    adopt_at = time.monotonic() + _ADOPT_EVERY_S
                if not self._send_next():
                    with self._changed:
                        self._changed.wait_for(
                            lambda: self._queue or self.spool.segments or self._closed.is_set(), _ADOPT_EVERY_S
                        )
                    time.sleep(_LINGER_S)
            except Exception:  # this thread is the only way out for the events
                log.exception("the writer failed to send, and will try again")
                self._spill()
                self._closed.wait(_ADOPT_EVERY_S)
        self._sender.stop()

    def _send_next(self) -> bool:
        with self._front, self._changed:
            segment = self.spool.segments[0] if self.spool.segments else None
            chunk = [] if segment else _first_chunk(self._queue)
        if segment:
            chunk = packed_events(segment.read())
            if segment.own_events and not chunk:  # its ids are gone with it
                self._failed.append(DeliveryError("", f"{segment.own_events} spooled events cannot be read", False))
                self._reported += segment.own_events
        elif not chunk:
            return False
        if self._send_until_confirmed(chunk):
            with self._front:
                if segment and not self._closed.is_set():
                    self.spool.remove_first()
                    self._count_confirmed(segment.own_events, segment.own_events)
                # A chunk that was spooled meanwhile is sent once more from there.
                elif not segment and self._queue and self._queue[0] is chunk[0]:
                    self._count_confirmed(len(self._take(len(chunk))), 0)
            self._end_waits()
        return True

    def _send_until_confirmed(self, chunk: list[PackedEvent]) -> bool:
        self._spool_at, attempt = time.monotonic() + _SPOOL_AFTER_S, 0
        while not self._sender.send(chunk, self._keep_waiting):
            if not self._keep_waiting() or self._closed.wait(_BACKOFF_S[min(attempt, len(_BACKOFF_S) - 1)]):
                return False
            attempt += 1
        return True

    def _keep_waiting(self) -> bool:
        if time.monotonic() >= self._spool_at or self._queued_bytes > _SPOOL_ABOVE_BYTES:
            self._spill()
            self._spool_at = time.monotonic() + _SPOOL_EVERY_S
        return not self._closed.is_set()

    def _spill(self) -> None:
        """Move everything unconfirmed to the spool. What does not fit stays in memory."""
        with self._front:
            left = len(self._queue) if self._may_spool else 0
            while left > 0:
                with self._changed:
                    chunk = _first_chunk(islice(self._queue, left))
                if not chunk or not self._spool_chunk(chunk):
                    break
                left -= len(chunk)
        self._end_waits()

    def _spool_chunk(self, chunk: list[PackedEvent]) -> bool:
        try:
            self.spool.append([each.record for each in chunk])
        except OSError as error:
            if self._spool_problem is None:
                log.error("error %d: cannot spool (%s); in memory only: %s", DeliveryError.code, error, _ids(chunk))
            self._spool_problem = f"the spool cannot be written: {error}"
            return False
        self._spool_problem = None
        with self._changed:
            self._spooled += len(self._take(len(chunk)))
        self._report(chunk, self._problem, spooled=True)
        return True

    def _take(self, count: int) -> list[PackedEvent]:
        with self._changed:
            taken = [self._queue.popleft() for _ in range(count)]
            self._queued_bytes -= sum(len(each.record) for each in taken) + count * _OVERHEAD_BYTES
        return taken

    def _count_confirmed(self, count: int, from_spool: int) -> None:
        with self._changed:
            self._confirmed += count
            self._spooled -= from_spool
            self._changed.notify_all()

    def _end_waits(self) -> None:
        ended = []
        with self._changed:
            safe = self._written if self._closed.is_set() else self._confirmed + self._spooled
            while self._waiters and self._waiters[0][0] <= safe:
                ended.append(self._waiters.popleft())
        for target, future in ended:
            future.set_result(target <= self._confirmed)

    def _report(self, events: Sequence[PackedEvent], reason: str, *, spooled: bool) -> None:
        # Each lost event is named in the log. Of those that are safe, a line's worth is enough.
        for start in range(0, min(len(events), 1) if spooled else len(events), _IDS_PER_LINE):
            named = events if spooled else events[start : start + _IDS_PER_LINE]
            level, fate = (logging.WARNING, "spooled") if spooled else (logging.ERROR, "lost")
            log.log(level, "error %d: not delivered (%s); %s: %s", DeliveryError.code, reason, fate, _ids(named))
        for each in events if self._on_error or not spooled else ():
            error = DeliveryError(each.event_id, reason, spooled)
            if not spooled:
                self._failed.append(error)
                self._lost += 1
            try:
                if self._on_error:
                    self._on_error(error)
            except Exception:
                log.exception("the writer's on_error callback raised")


def _first_chunk(events: Iterable[PackedEvent]) -> list[PackedEvent]:
    chunk, size_bytes = [], 0
    for each in events:
        chunk.append(each)
        if (size_bytes := size_bytes + len(each.record)) > _CHUNK_BYTES:
            break
    return chunk


def _ids(events: Sequence[PackedEvent]) -> str:
    more = f" and {len(events) - _IDS_PER_LINE:,} more" if len(events) > _IDS_PER_LINE else ""
    return ", ".join(repr(each.event_id) for each in events[:_IDS_PER_LINE]) + more
