"""The lake's columns, and turning rows into them and back."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple

from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import queryable
from turnlog.schemas.records.event import ATTRIBUTES

SCHEMA = pa.schema(
    {
        "tenant_id": pa.string(),
        "chat_id": pa.string(),
        "sequence_number": pa.int64(),
        "prev_hash": pa.binary(),
        "row_hash": pa.binary(),
        "id": pa.string(),
        "event_type": pa.string(),
        "created_at": pa.timestamp("us", "UTC"),
        "severity": pa.string(),
        "actor_type": pa.string(),
        "payload": pa.string(),
        **dict.fromkeys(ATTRIBUTES, pa.string()),
        "duration_ms": pa.decimal128(15, 3),
        "payload_exact": pa.string(),
        "day": pa.date32(),
        "arrival": pa.int64(),
        "period": pa.string(),
    }
)
"""The log table's columns in the order of Row's fields, and three of the lake's own.

`day` is that of `created_at` in UTC. `arrival` orders a tenant's events without a chat, so that an erasure can tell
which came before it. `period` partitions the table.
"""

_ROW_COLUMNS = SCHEMA.names[: len(Row.__struct_fields__)]
_EMPTY_WITHOUT_A_CHAT = ("sequence_number", "prev_hash", "row_hash")
_NEVER_NONE = {
    **dict.fromkeys(["tenant_id", "id", "event_type", "severity", "actor_type", "payload"], ""),
    **dict.fromkeys(["sequence_number", "created_at"], 0),
    **dict.fromkeys(["prev_hash", "row_hash"], b""),
}
# A commit needs a file for each of its periods, so old and made-up dates must not make many of them.
_MONTHLY_PAST = timedelta(days=3 * 365)
_MONTHLY_FUTURE = timedelta(days=31)
_FIRST_YEAR = 2015


def as_table(rows: Sequence[Row], first_arrival: int | None) -> pa.Table:
    """Return the rows in the lake's columns. Their arrivals count up from the given one, or with None are unset."""
    values: dict[str, Sequence[Any]] = dict(zip(_ROW_COLUMNS, zip(*map(astuple, rows), strict=True), strict=True))
    exact = values["payload"]
    values["payload"] = tuple(map(queryable, exact))
    if values["payload"] != exact:
        values["payload_exact"] = [None if a == b else a for a, b in zip(exact, values["payload"], strict=True)]
    if None in values["chat_id"]:
        if first_arrival is not None:
            values["arrival"] = [None if row.chat_id else place for place, row in enumerate(rows, first_arrival)]
        for name in _EMPTY_WITHOUT_A_CHAT:
            values[name] = [value or None for value in values[name]]
    durations = pa.array(values.pop("duration_ms"), pa.float64())
    columns = {field.name: _column(values.get(field.name, ()), field.type, len(rows)) for field in SCHEMA}
    columns["duration_ms"] = durations.cast(columns["duration_ms"].type, safe=False)
    columns["day"] = _days_of(columns["created_at"])
    columns["period"] = _periods_of(columns["day"])
    return pa.table(columns, SCHEMA)


def _column(values: Sequence[Any], kind: pa.DataType, length: int) -> pa.Array:
    is_unset = not values or (values[0] is None and values.count(None) == length)
    return pa.nulls(length, kind) if is_unset else pa.array(values, kind)


def _days_of(times: pa.Array) -> pa.Array:
    # Without a time zone, Arrow needs no database of zones and is faster.
    return times.cast(pa.timestamp("us")).cast(pa.date32())


def _periods_of(days: pa.Array) -> pa.Array:
    today = datetime.now(UTC).date()
    distinct = days.dictionary_encode()
    return pa.array([_period_of(day, today) for day in distinct.dictionary.to_pylist()]).take(distinct.indices)


def _period_of(day: date, today: date) -> str:
    if day.year < _FIRST_YEAR or day > today + _MONTHLY_FUTURE:
        return "other"
    return f"{day:%Y}" if day < today - _MONTHLY_PAST else f"{day:%Y-%m}"


def as_tuples(batch: pa.RecordBatch | pa.Table) -> Iterator[tuple[Any, ...]]:
    """Yield the values of Row's fields for each row, and after them the payload's copy if there is an exact one.

    A row whose `day` is not that of its time loses its hash. No hash covers that column, but queries select by it.
    """
    # Each engine has its own types for text.
    columns = {name: batch[name].cast(SCHEMA.field(name).type) for name in (*_ROW_COLUMNS, "payload_exact")}
    exact = columns.pop("payload_exact")
    copy = pc.if_else(exact.is_valid(), columns["payload"], None)
    columns["payload"] = pc.coalesce(exact, columns["payload"])
    columns["row_hash"] = pc.if_else(pc.equal(batch["day"], _days_of(columns["created_at"])), columns["row_hash"], None)
    columns["created_at"] = columns["created_at"].cast(pa.int64())
    for name, empty in _NEVER_NONE.items():
        columns[name] = columns[name].fill_null(empty)
    # By way of its text, a decimal becomes the nearest float.
    columns["duration_ms"] = columns["duration_ms"].cast(pa.string()).cast(pa.float64())
    return zip(*map(_values_of, [*columns.values(), copy]), strict=True)


def _values_of(column: pa.Array) -> list[Any]:
    return [None] * len(column) if column.null_count == len(column) else list(column.to_pylist())


def as_batch(tuples: Sequence[tuple[object, ...]], types: Mapping[str, str]) -> pa.RecordBatch:
    """Return the tuples as a batch whose columns have these names and Arrow types."""
    columns = list(zip(*tuples, strict=True)) or [()] * len(types)
    return pa.record_batch(columns, schema=pa.schema(types))


def keys_of(table: pa.Table, *more: str) -> pa.ChunkedArray:
    """Return one text for each row, made of its tenant, its chat, and any more columns."""
    parts = [table[name] for name in ("tenant_id", "chat_id", *more)]
    return pc.binary_join_element_wise(*parts, "\0", null_handling="replace")
