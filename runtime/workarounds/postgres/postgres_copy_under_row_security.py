"""Postgres refuses COPY FROM into a table whose row-level security applies to the current role.

A sink whose role lacks BYPASSRLS therefore copies into a temporary table, and inserts from there. Behind a pooler that
table would stay for other clients, and making it anew in each transaction would bloat the catalog. So there the sink
sends each column as an array, which is slower. This module can be removed when every supported version of Postgres
allows COPY FROM under row-level security.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import psycopg

_COLUMN_TYPES = "SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE attrelid = %s::regclass"
# Multiplying an interval would go through a float, and lose the microseconds of a distant time.
_TIME_FROM_COPY_FORMAT = "timestamptz '2000-01-01 00:00+00' + ({} || ' microseconds')::interval"


def refuses_copy(connection: psycopg.Connection[Any], table: str) -> bool:
    """Tell whether Postgres would refuse this connection a COPY into the table."""
    [(is_secured,)] = connection.execute("SELECT row_security_active(%s)", [table]).fetchall()
    return bool(is_secured)


@contextmanager
def staging_table(connection: psycopg.Connection[Any], table: str, columns: Iterable[str]) -> Iterator[str]:
    """Yield the name of a table that accepts COPY, and whose new rows are in `table` when the block ends.

    Use it at most once for a table in each transaction, because only the commit empties the temporary table.
    """
    staged = f"staged_{table}"
    column_list = ", ".join(columns)
    connection.execute(
        f"CREATE TEMP TABLE IF NOT EXISTS {staged} (LIKE {table} INCLUDING COMPRESSION) ON COMMIT DELETE ROWS"
    )
    yield staged
    connection.execute(f"INSERT INTO {table} ({column_list}) SELECT {column_list} FROM {staged}")


def insert_arrays(
    connection: psycopg.Connection[Any], table: str, columns: Mapping[str, str], values: Iterable[tuple[Any, ...]]
) -> None:
    """Add the values with one INSERT. They have the types in which a binary COPY would send them."""
    arrays = [list(column) for column in zip(*values, strict=True)]
    if not arrays:
        return
    stored_types = dict(connection.execute(_COLUMN_TYPES, [table]).fetchall())
    column_list = ", ".join(columns)
    conversions = ", ".join(_converted(name, stored_types[name]) for name in columns)
    placeholders = ", ".join(f"%b::{sent_type}[]" for sent_type in columns.values())
    connection.execute(
        f"INSERT INTO {table} ({column_list}) SELECT {conversions} FROM unnest({placeholders}) AS sent ({column_list})",
        arrays,
    )


def _converted(column: str, stored_type: str) -> str:
    if stored_type == "timestamp with time zone":
        return _TIME_FROM_COPY_FORMAT.format(column)
    return f"{column}::{stored_type}"
