"""Rebuilding the stamper's memory from Postgres and the rows that the sink has not flushed."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from ..runtime import Settings, kafka
from ..runtime.continuity import decode_or_stop
from ..runtime.kafka import Partition
from ..runtime.loop import PartitionStoppedError, StaleStateError, group_of
from ..schemas.chain import Stamped
from ..schemas.codec import ROWS
from ..schemas.event import NO_CHAT, Chat
from ..schemas.stamping import Head

# Long enough for the broker to abort a dead owner's transaction.
_PATIENCE_S = 30


def read_tails(
    settings: Settings, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> Iterator[tuple[int, list[Stamped], int]]:
    """The committed rows from `starts` to `ends`, in pieces: partition number, rows, next offset."""
    unread = {partition.number: ends[partition] for partition in starts if starts[partition] < ends[partition]}
    if not unread:
        return
    with closing(kafka.consumer(settings, group_of(settings, "stamper"))) as consumer:
        consumer.assign([partition.at(offset) for partition, offset in starts.items() if partition.number in unread])
        deadline = time.monotonic() + _PATIENCE_S
        while unread:
            if time.monotonic() > deadline:
                raise StaleStateError(f"an open transaction holds up partitions {sorted(unread)} of the stamped topic")
            rows: dict[int, list[Stamped]] = {}
            reached: dict[int, int] = {}
            for message in consumer.consume(5000, 0.05):
                number: Any = message.partition()
                offset: Any = message.offset()
                if (error := message.error()) is None:
                    rows.setdefault(number, []).append(decode_or_stop(ROWS, message))
                    reached[number] = offset + 1
                elif error.code() == KafkaError._PARTITION_EOF:
                    reached[number] = offset
                else:
                    raise KafkaException(error)
            for number, offset in reached.items():
                yield number, rows.get(number, []), offset
                deadline = time.monotonic() + _PATIENCE_S
                if offset >= unread.get(number, 0):
                    unread.pop(number, None)


def heads_after(rows: list[Stamped], heads: dict[Chat, Head], partition_number: int) -> dict[Chat, Head]:
    """Move heads over replayed rows. The sink may have flushed some of the rows meanwhile."""
    for row in rows:
        event = row.event
        head = heads[event.tenant_id, event.chat_id]
        greatest_id = max(head.greatest_id, event.id)
        if event.chat_id == NO_CHAT or row.sequence_number < head.sequence_number:
            moved = Head(head.sequence_number, head.row_hash, greatest_id)
        elif (head.sequence_number, head.row_hash) in (
            (row.sequence_number, row.row_hash),
            (row.sequence_number - 1, row.prev_hash),
        ):
            moved = Head(row.sequence_number, row.row_hash, greatest_id)
        else:
            raise PartitionStoppedError(
                partition_number,
                f"row {row.sequence_number} of chat {event.chat_id!r} (tenant {event.tenant_id!r}) in Kafka does not "
                f"link to row {head.sequence_number} before it. Run `turnlog verify`, and restore the damaged rows.",
            )
        heads[event.tenant_id, event.chat_id] = moved
    return heads
