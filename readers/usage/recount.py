"""Counting the calls of changed chats again, together with the indexed records that may be their twins.

The indexer stores the outcome. A reader lays it over the index, and so is exact while the index is behind.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from turnlog.projections.cost.counting import PROCESS_ENDED, CallCounter, own_records
from turnlog.projections.cost.keeping import kept_row
from turnlog.projections.usage.calls import CountedCall, counted_in_row, counted_in_spans
from turnlog.projections.usage.records import (
    Place,
    Record,
    Search,
    crew_session,
    record_of,
    records_of_spans,
    searches_of,
)
from turnlog.readers.queries.call_rows import CallRows, billed_chats
from turnlog.readers.queries.selection import Selection
from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.reading.calls import chats_with_spend, entangled_chats
from turnlog.runtime.postgres.log_table.reading.search import new_rows
from turnlog.runtime.postgres.tables.stale_chats import StaleChats
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.spend import CALL_TYPES, KEPT_SPAN
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.schemas.records.event import NO_CHAT

_CHATS_AT_ONCE = 500
# The records of one call are all within two steps of each other. A mock's equal calls form a chain without an end.
_STEPS_TO_TWINS = 3
_LONGEST_CALL_US = 3600 * 1_000_000

_FIND = f"""
    SELECT DISTINCT record FROM unnest(%b::bigint[], %b::bigint[], %b::bigint[]) AS wanted (key, since, until),
    LATERAL (
        SELECT record FROM turnlog_call_records WHERE tenant_id = %s AND {{name}}_key = wanted.key
            AND end_us BETWEEN since AND until + {_LONGEST_CALL_US} AND start_us <= until OFFSET 0
    ) AS found
"""
_REPLACED = """
    SELECT record FROM unnest(%b::text[], %b::bigint[]) AS wanted (chat, after), LATERAL (
        SELECT record FROM turnlog_call_records
        WHERE tenant_id = %s AND chat_id = wanted.chat AND sequence_number > after OFFSET 0
    ) AS found
"""


class _MovingSelection(Selection):
    """Does not wait for a removal in pieces, since `CallRows` finds each row in the log or in `turnlog_spend`."""

    def database_for(self, chat_id: str | None) -> Queryable:
        return self.database


@dataclass
class Changes:
    """What stands in the place of the changed part of some chats."""

    afters: StaleChats = field(default_factory=dict)
    """The index is replaced in each of these chats after this sequence number."""
    records: list[Record] = field(default_factory=list)
    recorded_calls: list[CountedCall] = field(default_factory=list)
    call_ids: dict[Place, str] = field(default_factory=dict)
    """The `callId` of each recorded call that has one, which its start has too."""
    crew_sessions: set[str] = field(default_factory=set)
    left: StaleChats = field(default_factory=dict)
    """The chats that were not read, because there was too much."""


@dataclass
class Twins:
    """The indexed spans whose calls were counted again, and the calls of all spans that count now."""

    places: set[Place]
    calls: list[CountedCall]


class Recount:
    """Counts one tenant's calls again."""

    def __init__(self, database: Queryable, tenant_id: str, resolve: Callable[[Row], Row]) -> None:
        self._database = database
        self._tenant_id = tenant_id
        self._resolve = resolve
        selection = _MovingSelection(database, tenant_id)
        self._spans = CallRows(selection, resolve, spans=True)
        self._recorded = CallRows(selection, resolve, spans=False)
        self._counter = CallCounter(tenant_id, self._resolved, self._spans.of_chat, partial(billed_chats, selection))

    def changes(self, stale: StaleChats, max_rows: int) -> Changes:
        """Read the chats, up to about `max_rows` of their rows. One that must be read whole is never cut short."""
        changes = Changes(left=dict(stale))
        while changes.left and max_rows > 0:
            some = {chat_id: changes.left.pop(chat_id) for chat_id in list(islice(changes.left, _CHATS_AT_ONCE))}
            max_rows -= len(some) + self._read(some, changes, max_rows)
        of_crews = chain.from_iterable(map(self._counter.session_chats, changes.crew_sessions))
        if others := dict.fromkeys(set(of_crews) - changes.afters.keys(), 0):
            self._read(others, changes, sys.maxsize)
        return changes

    def twins(self, changes: Changes) -> Twins:
        """Find the indexed records that the changes may concern, and count the spans among them and the new ones."""
        afters = changes.afters
        replaced = self._database.fetch(_REPLACED, [list(afters), list(afters.values()), self._tenant_id])
        frontier = [*changes.records, *(Record.decoded(text) for (text,) in replaced)]
        found: dict[Place, Record] = {}
        for _ in range(_STEPS_TO_TWINS):
            candidates = {record.place: record for record in self._find(frontier)}
            frontier = [
                record
                for (chat_id, number), record in candidates.items()
                if number <= afters.get(chat_id, number) and (chat_id, number) not in found
            ]
            found |= {record.place: record for record in frontier}
        # The last ones found may have twins that were not, so their calls stay as they are.
        unsettled = {record.place for record in frontier}
        counted = counted_in_spans(self._counter, [*changes.records, *found.values()])
        return Twins(
            places={place for place, record in found.items() if record.is_span} - unsettled,
            calls=[call for call in counted if call.place not in unsettled],
        )

    def _find(self, records: list[Record]) -> Iterator[Record]:
        by_name: dict[str, list[Search]] = {}
        for search in _joined(chain.from_iterable(map(searches_of, records))):
            by_name.setdefault(search.name, []).append(search)
        for name, searches in by_name.items():
            _, *columns = map(list, zip(*searches, strict=True))
            for (text,) in self._database.fetch(_FIND.format(name=name), [*columns, self._tenant_id]):
                yield Record.decoded(text)

    def _read(self, stale: StaleChats, changes: Changes, max_rows: int) -> int:
        """Add the chats' records to the changes, and return the number of rows that were read."""
        # A new span can change how earlier ones count, and a call's end can undo an earlier failure.
        whole = entangled_chats(self._database, self._tenant_id, stale, PROCESS_ENDED)
        afters = {chat_id: 0 if chat_id in whole else after for chat_id, after in stale.items()}
        read: dict[str, Changes] = {}
        unread = dict(afters)
        count = 0
        for chat_id, rows in self._rows_by_chat(unread, whole, max_rows):
            read[chat_id] = self._changes_in(rows)
            count += len(rows)
        # This comes last, since a removal may have moved rows meanwhile.
        for chat_id in chats_with_spend(self._database, self._tenant_id, stale) | (stale.keys() & {NO_CHAT}):
            rows = self._all_rows(chat_id)
            read[chat_id] = self._changes_in(rows)
            count += len(rows)
            afters[chat_id] = 0
            unread.pop(chat_id, None)

        changes.left |= unread
        changes.afters |= {chat: after for chat, after in afters.items() if chat in read or chat not in unread}
        for each in read.values():
            changes.records += each.records
            changes.recorded_calls += each.recorded_calls
            changes.call_ids |= each.call_ids
            changes.crew_sessions |= each.crew_sessions
        return count

    def _rows_by_chat(self, unread: StaleChats, whole: set[str], max_rows: int) -> Iterator[tuple[str, list[Row]]]:
        """Yield each chat that has new rows with those rows, and take what has been read out of `unread`."""
        chat_id = NO_CHAT
        rows: list[Row] = []
        while unread and (max_rows > 0 or chat_id in whole):
            page = new_rows(self._database, self._tenant_id, unread, CALL_TYPES)
            max_rows -= len(page.items)
            for row in page.items:
                if row.chat_id != chat_id:
                    if rows:
                        yield chat_id, rows
                        # The first chat is read however long it is, or no turn would ever get past it.
                        if max_rows <= 0 and row.chat_id in whole:
                            _keep_from(unread, row.chat_id)
                            return
                    chat_id = row.chat_id or NO_CHAT
                    rows = []
                rows.append(row)
            if page.is_full:
                _keep_from(unread, chat_id)
                unread[chat_id] = rows[-1].sequence_number
            else:
                unread.clear()
        if rows:
            yield chat_id, rows

    def _all_rows(self, chat_id: str) -> list[Row]:
        if chat_id != NO_CHAT:
            return [*self._spans.of_chat(chat_id), *self._recorded.of_chat(chat_id)]
        rows = chain(self._spans.without_chat(), self._recorded.without_chat())
        return [replace(row, sequence_number=number) for number, row in enumerate(rows, 1)]

    def _changes_in(self, rows: list[Row]) -> Changes:
        changes = Changes()
        if spans := [self._resolved(row) for row in rows if row.event_type in (SPAN, KEPT_SPAN)]:
            changes.records = records_of_spans(self._counter, spans)
            if session_id := crew_session(spans):
                changes.crew_sessions.add(session_id)
        for row in own_records(row for row in rows if row.event_type not in (SPAN, KEPT_SPAN)):
            record = record_of(row)
            changes.records.append(record)
            changes.recorded_calls += counted_in_row(row)
            if isinstance(call_id := row.payload.get("callId"), str):
                changes.call_ids[record.place] = call_id
        return changes

    def _resolved(self, span: Row) -> Row:
        """A span whose artifacts are lost or unreadable counts as after an erasure, by what the importer has read."""
        try:
            resolved = self._resolve(span)
            _ = resolved.payload  # An artifact may match its digest, and yet be no JSON.
        except (ArtifactError, ValueError, RecursionError):
            return kept_row(span, span) or span
        return resolved


def _keep_from(chats: StaleChats, first: str) -> None:
    """Drop the chats that stand before one."""
    for chat_id in list(chats):
        if chat_id == first:
            return
        del chats[chat_id]


def _joined(searches: Iterable[Search]) -> list[Search]:
    """Return the searches with the overlapping ones of a key joined, so that no record is read many times."""
    joined: list[Search] = []
    for search in sorted(searches):
        last = joined[-1] if joined else None
        if last and last[:2] == search[:2] and search.since_us <= last.until_us:
            joined[-1] = last._replace(until_us=max(last.until_us, search.until_us))
        else:
            joined.append(search)
    return joined
