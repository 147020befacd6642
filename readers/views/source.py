"""One chat's rows up to a position, and where its entities begin and end."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from turnlog.projections import Projection
from turnlog.projections.fields import State
from turnlog.readers.log import EventLog
from turnlog.readers.queries.selection import Selection
from turnlog.runtime.artifacts import StoreUnavailableError
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import SPAN_TYPES
from turnlog.schemas.payloads.offloading import REFERENCE_PREFIX, ArtifactError, Offloaded

_BATCH_ROWS = 256
_STORE_IS_AWAY = "the artifact store is not available"
_EXTENTS = """
    SELECT key, first_sequence_number, sequence_number FROM turnlog_entities
    WHERE tenant_id = %s AND projection = %s AND chat_id = %s AND key = ANY(%s)
"""
_SUMMARY = """
    SELECT first_sequence_number, sequence_number, state FROM turnlog_entities
    WHERE tenant_id = %s AND projection = 'summary' AND chat_id = %s AND key = '' AND state IS NOT NULL
"""


class Extent(NamedTuple):
    """The sequence numbers of an entity's first and last rows."""

    first: int
    last: int

    def including(self, other: "Extent | None") -> "Extent":
        """Return the extent that covers both."""
        return Extent(min(self.first, other.first), max(self.last, other.last)) if other else self


class Summary(NamedTuple):
    """A chat's live summary, and the last row that it covers."""

    through: int
    state: State


class LenientResolver:
    """Resolves rows. One whose artifact cannot be read keeps its reference, so that the others can still be shown."""

    def __init__(self, resolve: Callable[[Row], Row]) -> None:
        self._resolve = resolve
        self.problems: list[str] = []
        """Why values are missing, each reason once."""

    def __call__(self, row: Row) -> Row:
        """Return the row, resolved if that is possible."""
        if not row.offloaded or _STORE_IS_AWAY in self.problems:
            return row
        try:
            return self._resolve(row)
        except ArtifactError as error:
            problem = f"row {row.sequence_number}: {error}"
        except StoreUnavailableError:
            problem = _STORE_IS_AWAY
        if problem not in self.problems:
            self.problems.append(problem)
        return row


def in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Yield the rows a few hundred at a time."""
    remaining = iter(rows)
    while batch := list(islice(remaining, _BATCH_ROWS)):
        yield batch


class ChatSource:
    """One chat as it was at the sequence number `at`, or else as it is now. It serves one request."""

    def __init__(self, log: EventLog, selection: Selection, chat_id: str, at: int | None = None) -> None:
        self.log = log
        self.selection = selection
        self.chat_id = chat_id
        self.first = log.first_sequence_number(chat_id)
        self.head = log.last_sequence_number(chat_id)
        self.at = self.head if at is None else min(at, self.head)
        self.resolve = LenientResolver(log.resolve)

    def rows(self, after: int = 0, until: int | None = None, types: Iterable[str] | None = None) -> Iterator[Row]:
        """Yield the stored rows after `after`, up to `until` or the position, whichever comes first."""
        last = self.at if until is None else min(until, self.at)
        wanted = self._present(types)
        if after >= last or wanted == []:
            return iter(())
        return self.log.iterate(self.chat_id, after, types=wanted, until=last)

    def rows_back(self, before: int | None = None, types: Iterable[str] | None = None) -> Iterator[Row]:
        """Yield the stored rows newest first, from the row before `before` or from the position."""
        start = self.at + 1 if before is None else min(before, self.at + 1)
        wanted = self._present(types)
        return iter(()) if wanted == [] else self.log.iterate_back(self.chat_id, start, types=wanted)

    def row(self, sequence_number: int) -> Row | None:
        """Return one stored row, or None if there is none with that number up to the position."""
        return next(self.rows(sequence_number - 1, sequence_number), None)

    def _present(self, types: Iterable[str] | None) -> list[str] | None:
        """Leave out the types that the chat lacks, for which Postgres would look through all of it."""
        return None if types is None else sorted(self.types.intersection(types))

    @cached_property
    def summary(self) -> Summary:
        """The live summary. It is empty if there is none, or if rows have been removed since it began."""
        for first, through, state in self.selection.database.fetch(_SUMMARY, [self.selection.tenant_id, self.chat_id]):
            if first >= self.first:
                return Summary(through, state)
        return Summary(0, {})

    @cached_property
    def types(self) -> set[str]:
        """The event types of the chat's rows, at least of those up to the position."""
        counted = set(self.summary.state.get("byType", ()))
        if not counted or "(other)" in counted:
            return set(self.log.count_by_type(self.chat_id))
        return counted | {row.event_type for row in self.rows(self.summary.through)}

    @property
    def has_spans(self) -> bool:
        """Whether the chat holds a trace."""
        return not self.types.isdisjoint(SPAN_TYPES)

    def key_of(self, projection: Projection, row: Row) -> str | None:
        """Return the key of the entity that a stored row concerns. It reads an artifact only if the key is in one."""
        if not projection.reads(row.event_type):
            return None
        key = projection.key_of(row)
        if row.offloaded:
            is_whole = any(not path for path, _ in Offloaded.parse(row.offloaded).artifacts)
            if is_whole or REFERENCE_PREFIX in (key or ""):
                return projection.key_of(self.resolve(row))
        return key

    def live_extents(self, projection: Projection, keys: Iterable[str]) -> dict[str, Extent]:
        """Return the extents of those entities that the live table has, as far as the projector has come."""
        wanted = list(keys)
        if not wanted:
            return {}
        found = self.selection.database.fetch(
            _EXTENTS, [self.selection.tenant_id, projection.name, self.chat_id, wanted]
        )
        return {key: Extent(first, last) for key, first, last in found if first >= self.first}
