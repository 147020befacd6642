"""Postgres refuses COPY FROM into a table whose row-level security applies to the current role.

A sink whose role lacks BYPASSRLS therefore copies into a temporary table, and inserts from there. This module can be
removed when every supported version of Postgres allows COPY FROM under row-level security.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg


@contextmanager
def copy_target(connection: psycopg.Connection[Any], table: str, column_list: str) -> Iterator[str]:
    """Yield the name of a table that accepts COPY, and whose new rows are in `table` when the block ends.

    Use it at most once for a table in each transaction, because only the commit empties the temporary table.
    """
    [(is_secured,)] = connection.execute("SELECT row_security_active(%s)", [table]).fetchall()
    if not is_secured:
        yield table
        return
    staged = f"staged_{table}"
    connection.execute(
        f"CREATE TEMP TABLE IF NOT EXISTS {staged} (LIKE {table} INCLUDING COMPRESSION) ON COMMIT DELETE ROWS"
    )
    yield staged
    connection.execute(f"INSERT INTO {table} ({column_list}) SELECT {column_list} FROM {staged}")
