"""Topics, their partitions, and the offsets that they hold."""

import time
from collections.abc import Collection
from typing import NamedTuple

from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from turnlog.runtime.kafka.clients import (
    TIMEOUT_S,
)

_ELECTION_S = 3


class Partition(NamedTuple):
    topic: str
    number: int

    def at(self, offset: int) -> TopicPartition:
        return TopicPartition(self.topic, self.number, offset)

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Topic(NamedTuple):
    name: str
    topic_id: str
    partitions: int


def describe_topics(client: AdminClient, names: Collection[str]) -> dict[str, Topic]:
    """Those of the topics that exist."""
    # The request goes to the broker that the last metadata named as controller, even if that one has died since.
    client.list_topics(next(iter(names)), timeout=TIMEOUT_S)
    topics = {}
    for name, future in client.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT_S).items():
        try:
            found = future.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
        else:
            topics[name] = Topic(name, str(found.topic_id), len(found.partitions))
    return topics


def unassigned_topics(client: AdminClient, group: str, topics: set[str]) -> set[str]:
    """Those that no member of the group reads. None while it rebalances."""
    found = client.describe_consumer_groups([group], request_timeout=TIMEOUT_S)[group].result()
    if found.state != ConsumerGroupState.STABLE:
        return set()
    return topics - {each.topic for member in found.members for each in member.assignment.topic_partitions}


def first_offsets(client: AdminClient, partitions: Collection[Partition]) -> dict[Partition, int]:
    return _list_offsets(client, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]


def end_offsets(client: AdminClient, partitions: Collection[Partition]) -> dict[Partition, int]:
    """The true ends, with open transactions included."""
    return _list_offsets(client, partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]


def _list_offsets(client: AdminClient, partitions: Collection[Partition], spec: OffsetSpec) -> dict[Partition, int]:
    if not partitions:
        return {}
    deadline = time.monotonic() + _ELECTION_S
    while True:
        futures = client.list_offsets(
            {TopicPartition(*partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=TIMEOUT_S,
        )
        try:
            return {Partition(key.topic, key.partition): future.result().offset for key, future in futures.items()}
        except KafkaException as error:  # a new partition has no leader for a moment
            if error.args[0].code() != KafkaError.NOT_LEADER_FOR_PARTITION or time.monotonic() > deadline:
                raise
            time.sleep(0.1)
