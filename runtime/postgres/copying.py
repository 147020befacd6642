"""Loading a table by binary COPY."""

from collections.abc import Iterable, Mapping
from typing import Any

from turnlog.runtime.postgres.connections import Connection, is_direct
from turnlog.runtime.workarounds.postgres.postgres_copy_under_row_security import (
    insert_arrays,
    refuses_copy,
    staging_table,
)
from turnlog.runtime.workarounds.postgres.psycopg_slow_bytea_dumper import use_compiled_bytea_dumper


def copy_into(
    connection: Connection, table: str, columns: Mapping[str, str], values: Iterable[tuple[Any, ...]]
) -> None:
    """Add each tuple of values to the table, in the caller's transaction.

    `columns` maps each column's name to the Postgres type in which it is sent, in the order of the tuples.
    """
    if not refuses_copy(connection, table):
        _copy(connection, table, columns, values)
    elif is_direct(connection):
        with staging_table(connection, table, columns) as staged:
            _copy(connection, staged, columns, values)
    else:
        insert_arrays(connection, table, columns, values)


def _copy(connection: Connection, table: str, columns: Mapping[str, str], values: Iterable[tuple[Any, ...]]) -> None:
    cursor = connection.cursor()
    use_compiled_bytea_dumper(cursor)
    with cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(list(columns.values()))
        for each in values:
            copy.write_row(each)
