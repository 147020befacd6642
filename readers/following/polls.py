"""What a reader can wait for: an event, a chat's next rows, a projection's next changes."""

import time
from collections.abc import Callable, Collection, Iterable

from turnlog.projections import Entity
from turnlog.readers.chat_reader import EventRejectedError
from turnlog.readers.following.waiting import Poll
from turnlog.readers.queries.dead_letters import latest_dead_letter
from turnlog.readers.queries.entities import Watch
from turnlog.readers.queries.selection import Selection
from turnlog.schemas import Row
from turnlog.schemas.records.event import NO_CHAT, check_id
from turnlog.schemas.times import now_us

_RESEND_GRACE_S = 3


def poll_event(selection: Selection, chat_id: str | None, event_id: str, timeout: float | None) -> Poll[Row]:
    check_id("event_id", event_id)
    chat_id = NO_CHAT if chat_id is None else chat_id
    grace_s = _RESEND_GRACE_S if timeout is None else min(_RESEND_GRACE_S, timeout / 2)
    raise_at = None

    def poll() -> list[Row]:
        nonlocal raise_at
        if row := selection.event(chat_id, event_id):
            return [row]
        letter = latest_dead_letter(selection.database, (selection.tenant_id, chat_id, event_id))
        # After a conflict the id does have a row, which another sink may still be writing.
        if letter and letter.code != "id_conflict":
            # A corrected event may have been sent since, so an old letter is not the answer at once.
            is_old = now_us() - letter.rejected_at_us > 1e6 and letter.code != "chat_erased"
            raise_at = raise_at or time.monotonic() + (grace_s if is_old else 0)
            if time.monotonic() >= raise_at:
                raise EventRejectedError(letter)
        return []

    return Poll(poll, f"event {event_id!r} of chat {chat_id!r}")


def poll_rows(selection: Selection, chat_id: str, after: int, types: str | Collection[str] | None) -> Poll[Row]:
    def poll() -> list[Row]:
        nonlocal after
        last = selection.last_sequence_number(chat_id)
        rows = next(selection.chat_pages(chat_id, after, {"types": types}, last), []) if last > after else []
        after = rows[-1].sequence_number if rows else max(after, last)
        return rows

    return Poll(poll, f"a new row of chat {chat_id!r}")


def poll_entities(watch: Watch, rows_after: Callable[[int], Iterable[Row]]) -> Poll[Entity]:
    def poll() -> list[Entity]:
        watch.feed(rows_after(watch.seen))
        return watch.changes()

    return Poll(poll, f"a change in chat {watch.chat_id!r}")
