"""The answers to a run's approvals, as its owner reads them."""

import threading
import time

from turnlog.projections import Fold, interrupts
from turnlog.readers.chat_reader import ChatReader
from turnlog.replay.record.operations import Payload
from turnlog.schemas.approvals import INTERRUPT_TYPES


class Answers:
    """A chat's interrupts, as far as they have been read. Threads may share one."""

    def __init__(self, log: ChatReader, chat_id: str) -> None:
        self._log = log
        self._chat_id = chat_id
        self._fold = Fold(interrupts)
        self._read_through = 0
        self._read_at = 0.0
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Read the rows that are stored by now. Callers that come together share one read."""
        called_at = time.monotonic()
        with self._lock:
            if self._read_at > called_at:
                return
            started_at = time.monotonic()
            for row in self._log.iterate(self._chat_id, self._read_through, types=INTERRUPT_TYPES):
                self._fold.apply(self._log.resolve(row))
                self._read_through = row.sequence_number
            self._read_at = started_at

    def state_of(self, interrupt_id: str) -> Payload | None:
        """Return the interrupt's state in the `interrupts` projection, or None if no row names it."""
        entity = self._fold.entities.get(interrupt_id)
        return entity.state if entity else None

    def requested_ids(self) -> set[str]:
        """Return the ids of the interrupts that anyone has asked for."""
        return {key for key, entity in self._fold.entities.copy().items() if entity.state["request"] is not None}

    def ending_of(self, interrupt_id: str) -> Payload | None:
        """Return the interrupt's state if it has an answer or a time-out, and otherwise None."""
        state = self.state_of(interrupt_id)
        return state if state and state["status"] != "pending" else None
