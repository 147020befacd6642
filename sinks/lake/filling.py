"""Copying to a new lake the rows that Postgres had before it.

The workers append from Kafka meanwhile. So the keeper reads a page of the log table, waits until the lake has caught up
with Kafka as far as Postgres had, and adds those rows of the page that the lake still lacks. That is safe to repeat.
"""

import time
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from turnlog.runtime import Settings, metrics
from turnlog.runtime.lake.columns import SCHEMA, as_table, keys_of
from turnlog.runtime.lake.files import LARGE_BYTES, DataFile
from turnlog.runtime.lake.table import FILLED
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.paging import PageSize
from turnlog.runtime.postgres.sight import require_role
from turnlog.runtime.postgres.tables import held_rows
from turnlog.runtime.postgres.tables.lake import filled_to, note_filled_to
from turnlog.runtime.postgres.tables.offsets import stored_progress
from turnlog.runtime.worker.step import StaleStateError
from turnlog.schemas.limits import MIB
from turnlog.sinks.lake.change import Change

_QUERY_SIZE = PageSize(10_000, 8 * MIB)
_PAGE_BYTES = LARGE_BYTES * 1.1
_PATIENCE_S = 30
_POLL_S = 0.2


def postgres_offsets(database: Database, settings: Settings) -> dict[int, int]:
    """Return the offset before which Postgres has each partition's rows."""
    progress = stored_progress(database.connection, settings.stamped_topic)
    return {number: each.next_offset for number, each in progress.items()}


def has_reached(offsets: Mapping[int, int], goal: Mapping[int, int]) -> bool:
    """Tell whether each partition's offset is at least the goal's."""
    return all(offsets.get(number, 0) >= offset for number, offset in goal.items())


def fill_page(change: Change, database: Database, settings: Settings) -> None:
    """Add the next page of the log table to the lake. Raises StaleStateError if that has to wait."""
    lake = change.lake
    require_role(database, "lake")

    # Otherwise the page could bring back rows whose tombstone the lake has already carried out.
    appended = lake.offsets(postgres_offsets(database, settings))
    _wait(change, lambda: has_reached(postgres_offsets(database, settings), appended), "the sink")
    if held_rows.chats_set_aside(database.connection):
        raise StaleStateError("the lake is not filled while a chat is set aside; run `turnlog mend`")
    page, last_key = _read_page(change, database, filled_to(database.connection, lake.id) or ["", "", ""])
    stored = postgres_offsets(database, settings)

    def has_caught_up() -> bool:
        lake.refresh()
        return has_reached(lake.offsets(stored), stored)

    _wait(change, has_caught_up, "the rows from Kafka")
    missing = _missing_from_lake(change, page)
    change.add(missing)
    change.commit({} if last_key else {FILLED: (0, 1)})
    metrics.LAKE_ROWS.labels("postgres").inc(len(missing))
    note_filled_to(database.connection, lake.id, last_key)


def _read_page(change: Change, database: Database, after: list[str]) -> tuple[pa.Table, list[str] | None]:
    """Return the rows that follow a key, and the key of the last of them if there may be more."""
    tables = [SCHEMA.empty_table()]
    while sum(table.nbytes for table in tables) < _PAGE_BYTES:
        change.go_on()
        rows, is_full = log_table.page_across_tenants(database, after, _QUERY_SIZE)
        if rows:
            tables.append(as_table(rows, first_arrival=None))
        if not is_full:
            return pa.concat_tables(tables), None
        after = [rows[-1].tenant_id, rows[-1].chat_id or "", rows[-1].id]
    return pa.concat_tables(tables), after


def _missing_from_lake(change: Change, page: pa.Table) -> pa.Table:
    tenant_ids = page["tenant_id"].unique().to_pylist()
    if not tenant_ids:
        return page
    chat_ids = page["chat_id"].unique()
    of_page = pc.field("tenant_id").isin(tenant_ids) & pc.field("chat_id").isin(chat_ids)
    bounds = pc.min_max(chat_ids, skip_nulls=False).as_py()
    keys = keys_of(page, "id")
    is_missing = pa.repeat(True, len(page))
    for file in change.lake.data_files():
        if file.may_hold(tenant_ids) and _may_overlap(file, bounds["min"], bounds["max"]):
            present = change.read(file, ["tenant_id", "chat_id", "id"], of_page)
            if len(present):
                is_missing = pc.and_not(is_missing, pc.is_in(keys, keys_of(present, "id")))
    return page if pc.all(is_missing).as_py() else page.filter(is_missing)


def _may_overlap(file: DataFile, first_chat: str | None, last_chat: str | None) -> bool:
    least, greatest = file.chats
    if least is None or greatest is None or first_chat is None or last_chat is None:
        return True
    return least <= last_chat and first_chat <= greatest


def _wait(change: Change, is_done: Callable[[], bool], awaited: str) -> None:
    give_up_at = time.monotonic() + _PATIENCE_S
    while not is_done():
        if time.monotonic() > give_up_at:
            raise StaleStateError(f"filling the lake from Postgres waits for {awaited}")
        change.go_on()
        time.sleep(_POLL_S)
