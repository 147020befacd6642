"""Reading a stretch of some partitions, outside any consumer group."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.settings import Settings
from turnlog.runtime.worker.groups import group_of
from turnlog.runtime.worker.step import Batch, StaleStateError, split_into_batches

# Long enough for the broker to abort a dead owner's transaction.
_PATIENCE_S = 30


def read_ranges(
    settings: Settings, role: str, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> Iterator[tuple[Partition, Batch]]:
    """The committed records from `starts` at least up to `ends`."""
    positions = {partition: offset for partition, offset in starts.items() if offset < ends[partition]}
    if not positions:
        return
    with closing(kafka.consumer(settings, group_of(settings, role))) as consumer:
        consumer.assign([partition.at(offset) for partition, offset in positions.items()])
        deadline = time.monotonic() + _PATIENCE_S
        while positions:
            if time.monotonic() > deadline:
                raise StaleStateError(f"could not read {', '.join(map(str, positions))} to the end")
            for partition, batch in split_into_batches(consumer.consume(5000, 0.05), positions).items():
                yield partition, batch
                deadline = time.monotonic() + _PATIENCE_S
                positions[partition] = batch.next_offset
                if batch.next_offset >= ends[partition]:
                    del positions[partition]
