"""The contract between the batch loop and a step."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from turnlog.runtime.kafka import Partition


class StaleStateError(Exception):
    """What the step holds in memory no longer matches Kafka or Postgres; a recovery mends it."""


class PartitionStoppedError(Exception):
    """Going on would lose, repeat or reorder events. The message says what the operator must do.

    A chat keeps its partition number from topic to topic, so the number is what stops.
    """

    def __init__(self, number: int, reason: str) -> None:
        super().__init__(reason)
        self.number = number


@dataclass
class Batch:
    """One partition's new records. There may be none, when only the position has moved."""

    first_offset: int
    next_offset: int
    records: list[Message] = field(default_factory=list)


@dataclass(frozen=True)
class Assignment:
    partitions: list[Partition]
    consumer: Consumer
    # Taken when the partitions were assigned. After a session timeout the consumer's own
    # metadata names no member, and the broker would accept a commit that carries it.
    group_metadata: Any


class Step(Protocol):
    name: str
    topics: list[str]
    """The loop follows changes to it."""
    pace_s: float
    """While records keep coming, batches begin at least this far apart."""

    def recover(self, assignment: Assignment) -> dict[Partition, int]:
        """Forget everything, and return the offset at which each partition goes on."""

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        """Commit all of the batches or none."""

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        """Look at the outside world, and return the partitions that must wait for now."""

    def close(self) -> None: ...


def split_into_batches(messages: list[Message], positions: Mapping[Partition, int]) -> dict[Partition, Batch]:
    records: dict[tuple[Any, Any], list[Message]] = defaultdict(list)
    ends: dict[tuple[Any, Any], Any] = {}
    for message in messages:
        place = message.topic(), message.partition()
        if (error := message.error()) is None:
            records[place].append(message)
        elif error.code() == KafkaError._PARTITION_EOF:
            ends[place] = message.offset()
        else:
            raise KafkaException(error)
    batches = {}
    for partition, position in positions.items():
        last: Any = records[partition][-1].offset() if records[partition] else -1
        if (next_offset := max(last + 1, ends.get(partition, 0))) > position:
            batches[partition] = Batch(position, next_offset, records[partition])
    return batches
