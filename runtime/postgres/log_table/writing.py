"""Appending rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.postgres.copying import copy_into


def append_rows(connection: Connection, columns: Mapping[str, str], values: Iterable[tuple[Any, ...]]) -> None:
    """Append a row for each tuple of values, in the caller's transaction. The arguments are those of `copy_into`."""
    copy_into(connection, "harness_event_log", columns, values)
