"""Waiting until one event is stored or rejected."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from turnlog.readers.chat_reader import EventRejectedError
from turnlog.readers.following.feed import Feed
from turnlog.readers.following.patience import Deadline, Patience
from turnlog.readers.queries.selection import Selection
from turnlog.runtime.postgres.tables import held_rows
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import NO_CHAT, check_id
from turnlog.schemas.times import now_us

_RESEND_GRACE_S = 3
_OLD_LETTER_US = 1_000_000


class EventWait:
    """One call of `wait_for`, which looks for the event's row or dead letter at each wake-up."""

    def __init__(
        self, feed: Feed, selection: Selection, chat_id: str | None, event_id: str, timeout_s: float | None
    ) -> None:
        check_id("event_id", event_id)
        if chat_id:  # Postgres would refuse a bad id, and with it the look-ups that share the query
            check_id("chat_id", chat_id)
        self._feed = feed
        self._database = selection.database
        self._outcomes = feed.outcomes_in(selection.database)
        self._key = (selection.tenant_id, chat_id or NO_CHAT, event_id)
        self._patience = Patience(f"event {event_id!r} of chat {chat_id or NO_CHAT!r}", timeout_s)
        self._grace: Deadline | None = None

    def row(self) -> Row:
        """Block until the event is stored, and return its row. It raises what `EventLog.wait_for` describes."""
        for _ in self._feed.wakes(self._patience.timeout_s):
            if row := self._look():
                return row
        raise self.explained(self._reason_to_give_up())

    async def row_async(
        self, in_thread: Callable[[Callable[[], Row | None]], Awaitable[Row | None]] = asyncio.to_thread
    ) -> Row:
        """Do as `row` does, in a task. `in_thread` runs each read off the event loop."""
        async for _ in self._feed.wakes_async(self._patience.timeout_s):
            if row := await in_thread(self._look):
                return row
        raise self._reason_to_give_up()

    def explained(self, error: Exception) -> Exception:
        """Return the error that ended the wait, with the cause added if the chat is set aside. This asks Postgres."""
        if isinstance(error, TimeoutError) and not self._patience.outage:
            with suppress(TurnlogError):
                if held_rows.first_number(self._database, self._key[:2]) is not None:
                    return TimeoutError(f"{error}; {held_rows.SET_ASIDE}")
        return error

    def _look(self) -> Row | None:
        with self._patience.reading():
            outcome = self._outcomes.of(self._key)
            if isinstance(outcome, Row):
                return outcome
            if outcome and self._is_the_outcome(outcome):
                raise EventRejectedError(outcome)
        return None

    def _is_the_outcome(self, letter: DeadLetter) -> bool:
        if letter.code == "id_conflict":
            return False  # the id does have a row, which another sink may still be writing
        if self._grace is None:
            self._grace = Deadline(self._grace_s(letter))
        return self._grace.has_passed()

    def _grace_s(self, letter: DeadLetter) -> float:
        """Return how long to wait for a corrected event, which may have been sent since an old letter."""
        is_old = now_us() - letter.rejected_at_us > _OLD_LETTER_US
        if not is_old or letter.code == "chat_erased":
            return 0
        if self._patience.timeout_s is None:
            return _RESEND_GRACE_S
        return min(_RESEND_GRACE_S, self._patience.timeout_s / 2)

    def _reason_to_give_up(self) -> Exception:
        if self._feed.is_closed:
            return self._patience.closed_error()
        return self._patience.timeout_error()
