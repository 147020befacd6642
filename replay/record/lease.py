"""An owner's hold on a run: it writes the owner's events, learns whether they were stored, and sends heartbeats.

An event is *durable* once it is sure to be in the record that any later owner reads. A stored event is, and so is one
that Kafka has confirmed while the lease is certain. No rival may claim the run before the lease of the last stored
heartbeat has run out, so the event is ahead of any such claim in the chat's partition. A rival that has not seen that
heartbeat may send a claim sooner, but its `expected_sequence` fails.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple

from turnlog.producers.delivery.results import known_outcome
from turnlog.readers import EventRejectedError
from turnlog.replay.errors import RunBusyError, RunLogError
from turnlog.replay.record.journal import Journal
from turnlog.replay.signals import Signal
from turnlog.schemas.meanings.ownership import RUN_HEARTBEAT, owners_event_id

_HEARTBEATS_PER_LEASE = 3
# An owner trusts this share of its lease. The rest is for a rival whose clock is ahead.
_TRUSTED_SHARE = 0.7
# While nobody waits for a row, the lease looks this often whether the owner's events are being refused.
_LOOK_EVERY_S = 0.5


class LeaseLostError(RunBusyError):
    """Another process has taken the run over."""


class _Instant(NamedTuple):
    """A time by two clocks. The wall clock may be set back, and the monotonic one stops while the machine sleeps."""

    wall_s: float
    monotonic_s: float

    def is_within(self, span_s: float) -> bool:
        """Return whether both clocks say that it was less than `span_s` ago."""
        return 0 <= time.time() - self.wall_s < span_s and time.monotonic() - self.monotonic_s < span_s


class _Awaited(NamedTuple):
    position: int
    renewed_at: _Instant
    """When the latest heartbeat before that event was sent."""
    lost: int
    """How many events the writer had lost when the wait began."""
    stored: Signal


class Lease:
    """Its methods are called with the execution's lock held. One thread waits for the log on behalf of all callers."""

    def __init__(
        self,
        journal: Journal,
        epoch: int,
        length_s: float,
        ends_at: float,
        lock: threading.RLock,
        on_failure: Callable[[RunLogError], object],
    ) -> None:
        """`ends_at` is the Unix time up to which the claim holds. A rival goes by that time too."""
        self.failure: RunLogError | None = None
        """Why the owner's events are not being stored. Once it is set, no signal stands for a stored row."""
        self._journal = journal
        self._epoch = epoch
        self._length_s = length_s
        self._on_failure = on_failure
        self._position = 0
        claimed_at = ends_at - length_s
        self._renewed_at = _Instant(claimed_at, time.monotonic() - (time.time() - claimed_at))
        self._confirmed_at = self._renewed_at
        # While the writer has lost no more events than this, none of the owner's is among them.
        self._harmless_losses = journal.writer.lost
        self._found_through = 0
        self._awaited: list[_Awaited] = []
        self._is_closed = False
        self._changed = threading.Condition(lock)
        threading.Thread(target=self._confirm, name="turnlog-run-rows", daemon=True).start()

    @property
    def is_certain(self) -> bool:
        """Whether a heartbeat is known to be stored that is so recent that no rival can have taken over."""
        return self._confirmed_at.is_within(_TRUSTED_SHARE * self._length_s)

    @property
    def trusts_delivery(self) -> bool:
        """Whether the events that Kafka has confirmed by now are durable."""
        return self.is_certain and not self.failure and self._journal.writer.lost == self._harmless_losses

    def write(self, event_type: str, payload: object, **fields: Any) -> None:
        """Queue an event that the stamper refuses if another process has claimed the run by then."""
        event_id = owners_event_id(self._epoch, self._position + 1)
        next_claim_id = owners_event_id(self._epoch + 1, 0)
        self._journal.write(event_type, payload, id=event_id, fenced_by=next_claim_id, **fields)
        self._position += 1

    def when_delivered(self) -> Future[bool]:
        """Return a future that gives True once Kafka has confirmed all that has been written."""
        return self._journal.writer.when_delivered()

    def when_stored(self) -> Signal:
        """Return a signal that fires when all that has been written is stored, or when `failure` is set."""
        if self.failure or self._is_closed:
            return Signal(is_fired=True)
        stored = Signal()
        self._awaited.append(_Awaited(self._position, self._renewed_at, self._journal.writer.lost, stored))
        self._changed.notify_all()
        return stored

    def renew(self) -> Signal:
        """Send a heartbeat, and return the signal for it."""
        self._renewed_at = _Instant(time.time(), time.monotonic())
        self.write(RUN_HEARTBEAT, None, duration_ms=1000 * self._length_s)
        return self.when_stored()

    def renew_if_due(self) -> None:
        """Send a heartbeat if it is time for one."""
        if not self._renewed_at.is_within(self._length_s / _HEARTBEATS_PER_LEASE):
            self.renew()

    def close(self) -> None:
        """Let the thread end."""
        self._is_closed = True
        self._changed.notify_all()

    def _confirm(self) -> None:
        checked = 0
        while True:
            with self._changed:
                # An event that was written before the pause has most likely become a row or a dead letter after it.
                written = self._position
                self._changed.wait_for(lambda: self._awaited or self._is_closed, _seconds_to_next_look())
                batch = self._awaited
                self._awaited = []
            if batch:
                self._settle(batch)
                checked = batch[-1].position
            elif self._is_closed:
                return
            elif written > checked:
                self._check(partial(self._journal.refuse_if_rejected, owners_event_id(self._epoch, written)))
                checked = written

    def _settle(self, batch: list[_Awaited]) -> None:
        last = batch[-1]
        self._check(partial(self._wait_for_rows, last.position))
        with self._changed:
            if not self.failure:
                self._confirmed_at = last.renewed_at
                self._harmless_losses = last.lost
            for each in batch:
                each.stored.fire()

    def _wait_for_rows(self, position: int) -> None:
        # No row comes before its delivery, and the leases whose events are delivered together share their queries.
        wait([self.when_delivered()], _LOOK_EVERY_S)
        self._journal.wait_for(owners_event_id(self._epoch, position))
        if self._journal.writer.lost != self._harmless_losses:
            # The writer serves other chats too, so only the rows tell whose event it has lost.
            positions = range(self._found_through + 1, position + 1)
            self._journal.refuse_if_missing([owners_event_id(self._epoch, each) for each in positions])
            self._found_through = position

    def _check(self, read: Callable[[], None]) -> None:
        """Read the log unless the lease has failed, and make it fail if the reading does."""
        if not self.failure and (failure := self._failure_of(read)):
            with self._changed:
                self.failure = failure
                self._on_failure(failure)

    def _failure_of(self, read: Callable[[], None]) -> RunLogError | None:
        run_id = self._journal.run_id
        try:
            read()
        except RunLogError as error:
            if isinstance(error.__cause__, EventRejectedError) and error.__cause__.letter.code == "fenced":
                return LeaseLostError(f"another process has taken over the run {run_id!r}")
            return error
        except Exception as error:  # nothing else would wake those who wait
            return RunLogError(f"the run {run_id!r} cannot be recorded: {error!r}")
        return None


def _seconds_to_next_look() -> float:
    """All the leases of a process look at the same moments, so that they share their queries."""
    return _LOOK_EVERY_S - time.monotonic() % _LOOK_EVERY_S


class NoLease:
    """It stands in for the lease while a completed run is replayed, which needs no owner and writes nothing."""

    failure = None
    is_certain = True
    trusts_delivery = True

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def write(self, event_type: str, payload: object, **fields: Any) -> None:
        """Raise RunLogError."""
        raise RunLogError(
            f"the run {self._run_id!r} has completed, but the agent asks for more than it did then; use a new run id"
        )

    def when_delivered(self) -> Future[bool]:
        """Return a future that gives True at once."""
        return known_outcome(True)

    def when_stored(self) -> Signal:
        """Return a signal that has fired."""
        return Signal(is_fired=True)

    renew = when_stored

    def renew_if_due(self) -> None:
        """Do nothing."""

    def close(self) -> None:
        """Do nothing."""
