"""Finishing the removals in pieces whose tombstones Kafka has lost halfway."""

from collections.abc import Iterator, Mapping

from turnlog.runtime import Settings
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.postgres.tables import held_rows
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.runtime.worker.blocks import blocks_in
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.records.row import RowRecord
from turnlog.sinks.postgres.removals import removal_of
from turnlog.sinks.postgres.tables import write_rows


def lost_tombstones(connection: Connection, settings: Settings, end: Mapping[Partition, int]) -> list[RowRecord]:
    """Return the tombstones for which the sink has deleted pieces, and that it will not read again before `end`."""
    lost = {row.row_hash: row for row in log_table.awaited_tombstones(connection)}
    if lost:
        for row in _unstored_rows(connection, settings, end):
            lost.pop(row.row_hash, None)
    return list(lost.values())


def _unstored_rows(connection: Connection, settings: Settings, end: Mapping[Partition, int]) -> Iterator[RowRecord]:
    """Yield the rows that `turnlog mend` or the sink has yet to store."""
    for chat in held_rows.chats_set_aside(connection):
        yield from held_rows.rows_of(connection, chat)
    framing = framing_of(settings)
    for partition, batch in read_ranges(settings, "sink", sink_offsets(connection, settings.stamped_topic), end):
        for block in blocks_in(framing, partition, batch):
            yield from block.rows.records()


def finish_removal(connection: Connection, tombstone: RowRecord) -> Iterator[str]:
    """Delete the other pieces and store the tombstone, in the caller's transaction, and say what was done."""
    removal = removal_of(tombstone)
    name = f"chat {removal.chat_id!r} of tenant {removal.tenant_id!r}"
    if log_table.chats_in_the_way(connection, [tombstone]):
        log_table.abandon_removal(connection, removal)
        yield f"{name} is removed only in part, and has had new rows since; erase it again"
        return
    while log_table.delete_piece(connection, removal):
        pass
    write_rows(connection, RowColumns.of([tombstone]))
    yield f"the removal of {name}, whose tombstone Kafka has lost, is finished"
