"""Rebuilding the stamper's memory from Postgres and the rows that the sink has not flushed."""

from turnlog.integrity.stamping import Head, closes
from turnlog.runtime.worker.step import PartitionStoppedError
from turnlog.schemas.records.event import NO_CHAT, Chat
from turnlog.schemas.records.row import RowRecord


def heads_after(rows: list[RowRecord], heads: dict[Chat, Head], partition_number: int) -> dict[Chat, Head]:
    """Move heads over replayed rows. The sink may have flushed some of the rows meanwhile."""
    for row in rows:
        event = row.event
        head = heads[event.tenant_id, event.chat_id]
        greatest_id = max(head.greatest_id, event.id)
        if event.chat_id == NO_CHAT or row.sequence_number < head.sequence_number:
            moved = Head(head.sequence_number, head.row_hash, greatest_id, head.is_closed)
        elif (head.sequence_number, head.row_hash) in (
            (row.sequence_number, row.row_hash),
            (row.sequence_number - 1, row.prev_hash),
        ):
            moved = Head(row.sequence_number, row.row_hash, greatest_id, closes(event))
        else:
            raise PartitionStoppedError(
                partition_number,
                f"row {row.sequence_number} of chat {event.chat_id!r} (tenant {event.tenant_id!r}) in Kafka does not "
                f"link to row {head.sequence_number} before it. Run `turnlog verify`, and restore the damaged rows.",
            )
        heads[event.tenant_id, event.chat_id] = moved
    return heads
