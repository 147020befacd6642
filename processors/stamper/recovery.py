"""Works out what the rows that the sink has not flushed leave behind: the chats' heads, and the events' ids."""

from turnlog.integrity.stamping import Head, closes, through_first_tombstones
from turnlog.schemas.records.event import Chat, Event, EventKey
from turnlog.schemas.records.row import RowRecord


def heads_after(rows: list[RowRecord], heads: dict[Chat, Head]) -> dict[Chat, Head]:
    """Move `heads` over rows that are replayed from the stamped topic, in place, and return them.

    A chat's last row in the topic is its head whatever Postgres has, since only a stamper writes to the topic.
    """
    for row in rows:
        event = row.event
        chat = (event.tenant_id, event.chat_id)
        greatest_id = max(heads[chat].greatest_id, event.id)
        heads[chat] = Head(row.sequence_number, row.row_hash, greatest_id, closes(event))
    return heads


def events_after(rows: list[RowRecord]) -> dict[EventKey, Event]:
    """Return the events of replayed rows, without those that a later one of the rows has removed."""
    return {row.event.key: row.event for row in through_first_tombstones(reversed(rows))}
