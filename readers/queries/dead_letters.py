"""Reading dead letters."""

from collections.abc import Iterator
from itertools import starmap
from typing import Annotated, NamedTuple

from msgspec import Meta

from turnlog.readers.queries.selection import paged
from turnlog.runtime.postgres.connections import Queryable, microseconds
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import EventKey
from turnlog.schemas.times import EARLIEST_US, LATEST_US, to_datetime

# A letter can hold megabytes.
_PAGE_LETTERS = 50

_SELECT = f"""
    SELECT tenant_id, chat_id, event_id, delivery_id, code, reason, {microseconds("rejected_at")},
        source_partition, source_offset, size_bytes, record
    FROM turnlog_dead_letters
"""
_ORDER = "rejected_at, source_partition, source_offset"


class LetterCursor(NamedTuple):
    rejected_at_us: Annotated[int, Meta(ge=EARLIEST_US, le=LATEST_US)] = EARLIEST_US
    source_partition: int = 0
    source_offset: int = 0

    @classmethod
    def of(cls, letter: DeadLetter) -> "LetterCursor":
        return cls(letter.rejected_at_us, letter.source_partition, letter.source_offset)


def dead_letter_pages(database: Queryable, tenant_id: str, after: LetterCursor | None) -> Iterator[list[DeadLetter]]:
    """Oldest first. The tenant "" has the records from which no tenant could be read."""

    def fetch_after(last: DeadLetter | None) -> list[DeadLetter]:
        time_us, *source = LetterCursor.of(last) if last else after or LetterCursor()
        query = f"{_SELECT} WHERE tenant_id = %s AND ({_ORDER}) > (%s, %s, %s) ORDER BY {_ORDER} LIMIT {_PAGE_LETTERS}"
        return list(starmap(DeadLetter, database.fetch(query, [tenant_id, to_datetime(time_us), *source])))

    return paged(fetch_after, _PAGE_LETTERS)


def latest_dead_letter(database: Queryable, key: EventKey) -> DeadLetter | None:
    query = f"{_SELECT} WHERE (tenant_id, chat_id, event_id) = (%s, %s, %s) ORDER BY rejected_at DESC LIMIT 1"
    return next(starmap(DeadLetter, database.fetch(query, key)), None)
