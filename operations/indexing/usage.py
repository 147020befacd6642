"""Filling the usage index, which has a row for each model call."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from turnlog.projections.cost.usage import ModelCall, Tokens
from turnlog.projections.usage.calls import CountedCall, terms_of
from turnlog.projections.usage.records import Record, keys_of
from turnlog.readers.usage.recount import Changes, Recount
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import LazyStore
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import columns_of
from turnlog.runtime.postgres.log_table.reading.calls import call_starts
from turnlog.runtime.postgres.tables.stale_chats import StaleChats, take_turn
from turnlog.schemas import Row
from turnlog.schemas.indexes import USAGE, USAGE_REMOVALS
from turnlog.schemas.limits import MAX_SEQUENCE_NUMBER
from turnlog.schemas.payloads.json_text import from_json, queryable, to_json
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.schemas.times import to_datetime

_ROWS_PER_TURN = 5000
# So many other calls may have begun while one was under way.
_OPEN_CALLS = 16
_MAX_CALLS = 10**15
_MAX_NAME_CHARS = 512
_US_PER_MS = 1000
_FREE = ModelCall(None, None, None, Tokens())

_DELETE_AFTER = """
    DELETE FROM {table} WHERE ctid = ANY (ARRAY(
        SELECT old.ctid FROM unnest(%b::text[], %b::bigint[], %b::bigint[]) AS wanted (chat, after, until), LATERAL (
            SELECT ctid FROM {table}
            WHERE tenant_id = %s AND chat_id = wanted.chat AND sequence_number > after AND sequence_number <= until
            OFFSET 0
        ) AS old
    ))
"""
# Each of these maps a column to its type.
_RECORD_COLUMNS = {
    "chat_id": "text",
    **dict.fromkeys(["sequence_number", "start_us", "end_us", "response_key", "tokens_key", "stream_key"], "bigint"),
    "record": "text",
}
_TOKEN_COLUMNS = [f"{kind}_tokens" for kind in Tokens._fields]
_CALL_COLUMNS = {
    "chat_id": "text",
    **dict.fromkeys(["sequence_number", "part", "priced_at_us", "calls", *_TOKEN_COLUMNS], "bigint"),
    "created_at": "timestamptz",
    "failed": "boolean",
    "duration_ms": "float8",
    **dict.fromkeys(["terms", "provider", "model", "requested_model"], "text"),
}


class UsageIndex:
    """Keeps `turnlog_calls`, and the records from which it is counted."""

    kind = USAGE

    def __init__(self, settings: Settings) -> None:
        self._store = LazyStore(settings)

    def update(self, database: Database, tenant_id: str, stale: StaleChats) -> StaleChats:
        """Count the chats' new calls, and return the chats that are left for a later turn."""
        recount = Recount(database, tenant_id, self._resolve)
        changes = recount.changes(stale, _ROWS_PER_TURN)
        twins = recount.twins(changes)
        calls = [*_with_their_starts(database, tenant_id, changes), *twins.calls]

        changed = [(chat_id, after, MAX_SEQUENCE_NUMBER) for chat_id, after in changes.afters.items()]
        recounted = [(chat_id, number - 1, number) for chat_id, number in twins.places]
        _delete(database, "turnlog_call_records", tenant_id, changed)
        _delete(database, "turnlog_calls", tenant_id, changed + recounted)
        _insert(database, "turnlog_call_records", tenant_id, _RECORD_COLUMNS, map(_record_values, changes.records))
        _insert(database, "turnlog_calls", tenant_id, _CALL_COLUMNS, map(_call_values, calls))
        return changes.left

    def _resolve(self, row: Row) -> Row:
        try:
            return self._store.resolve(row)
        except ArtifactError:
            self._store.opened.require_root()  # A store that is not mounted would look as if it had lost everything.
            raise


class UsageRemovals:
    """Counts each chat that has a new tombstone again, from its kept rows, which hold no text of a user."""

    kind = USAGE_REMOVALS

    def __init__(self, index: UsageIndex) -> None:
        self._index = index

    def update(self, database: Database, tenant_id: str, stale: StaleChats) -> StaleChats:
        """Count the chats, and return those that are left for a later turn."""
        # Another indexer may have read the rows before they went. It has committed their calls once this returns.
        take_turn(database, USAGE, tenant_id, wait=True)
        return self._index.update(database, tenant_id, stale)


def _with_their_starts(database: Database, tenant_id: str, changes: Changes) -> Iterable[CountedCall]:
    """Complete the recorded calls from their starts. A run's end of a call has no duration, and a failure no model."""
    if not changes.call_ids:
        return changes.recorded_calls
    counts = Counter(chat_id for chat_id, _ in changes.call_ids)
    wanted = {chat_id: (number, counts[chat_id] + _OPEN_CALLS) for chat_id, number in sorted(changes.call_ids)}
    starts: dict[tuple[str, str | None], list[tuple[int, int, str | None]]] = {}
    for chat_id, number, call_id, at_us, model in call_starts(database, tenant_id, wanted):
        starts.setdefault((chat_id, call_id), []).append((number, at_us, model))

    def completed(call: CountedCall) -> CountedCall:
        chat_id, end_number = call.place
        candidates = starts.get((chat_id, changes.call_ids.get(call.place, "")), ())
        for number, at_us, model in () if call.part else candidates:
            if number < end_number:
                elapsed_ms = (call.created_at_us - at_us) / _US_PER_MS
                # Rows that are closer together were most likely imported without their times.
                duration_ms = call.duration_ms or (elapsed_ms if elapsed_ms >= 1 else None)
                return call._replace(duration_ms=duration_ms, requested_model=model or call.requested_model)
        return call

    return map(completed, changes.recorded_calls)


def _record_values(record: Record) -> tuple[Any, ...]:
    keys = keys_of(record)
    times = (record.call.start_us, record.call.end_us)
    return *record.place, *times, keys.get("response"), keys.get("tokens"), keys.get("stream"), record.encoded()


def _call_values(call: CountedCall) -> tuple[Any, ...]:
    billed = call.billed or _FREE
    return (
        *call.place,
        call.part,
        call.priced_at_us,
        min(billed.calls, _MAX_CALLS),
        *billed.tokens,
        to_datetime(call.created_at_us),
        call.has_failed,
        call.duration_ms,
        call.billed and terms_of(call.billed),
        *map(_storable, (billed.provider, billed.model, call.requested_model)),
    )


def _storable(name: str | None) -> str | None:
    if name and not name.isprintable():
        name = from_json(queryable(to_json(name)))
    return name and name[:_MAX_NAME_CHARS]


def _delete(database: Database, table: str, tenant_id: str, ranges: list[tuple[str, int, int]]) -> None:
    if ranges:
        database.connection.execute(_DELETE_AFTER.format(table=table), [*columns_of(ranges), tenant_id], prepare=False)


def _insert(
    database: Database, table: str, tenant_id: str, columns: Mapping[str, str], values: Iterable[tuple[Any, ...]]
) -> None:
    if rows := list(values):
        arrays = ", ".join(f"%b::{kind}[]" for kind in columns.values())
        statement = f"INSERT INTO {table} (tenant_id, {', '.join(columns)}) SELECT %s, * FROM unnest({arrays})"
        database.connection.execute(statement, [tenant_id, *columns_of(rows)], prepare=False)
