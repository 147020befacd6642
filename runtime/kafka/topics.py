"""Describes topics, their partitions, and the offsets that they hold."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    murmur2,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType

from turnlog.runtime.kafka.clients import TIMEOUT_S
from turnlog.runtime.workarounds.kafka.librdkafka_describe_group_crash import is_listed_as_stable
from turnlog.runtime.workarounds.kafka.librdkafka_leaderless_partitions import retry_until_elected
from turnlog.runtime.workarounds.kafka.librdkafka_stale_metadata import refresh_controller
from turnlog.schemas.records.event import Chat, record_key

_ASK_AGAIN_AFTER_S = 0.1

Answer = TypeVar("Answer")


class Partition(NamedTuple):
    """One partition of one topic. It prints as `topic[number]`."""

    topic: str
    number: int

    def at(self, offset: int) -> TopicPartition:
        """Return an offset of this partition in the form that confluent-kafka takes."""
        return TopicPartition(self.topic, self.number, offset)

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Topic(NamedTuple):
    """A topic as Kafka has it, or as the database has recorded it."""

    name: str
    topic_id: str
    """Kafka gives a topic a new id when it is deleted and created again."""
    partitions: int


def describe_topics(client: AdminClient, names: Collection[str]) -> dict[str, Topic]:
    """Return those of the named topics that exist, by name. At least one name must be given."""
    refresh_controller(client, any_topic=next(iter(names)), timeout_s=TIMEOUT_S)
    futures = client.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT_S)
    topics = {}
    for name, future in futures.items():
        try:
            found = future.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
        else:
            topics[name] = Topic(name, str(found.topic_id), len(found.partitions))
    return topics


def topic_config(client: AdminClient, name: str) -> dict[str, str]:
    """Return those settings of an existing topic whose values the broker shows."""
    resource = ConfigResource(ResourceType.TOPIC, name)
    entries = _once_known(lambda: client.describe_configs([resource], request_timeout=TIMEOUT_S)[resource].result())
    return {setting: entry.value for setting, entry in entries.items() if entry.value is not None}


def replica_count(client: AdminClient, name: str) -> int:
    """Return the fewest replicas that a partition of an existing topic has, counting those that are down."""

    def request() -> int:
        topic = client.list_topics(name, timeout=TIMEOUT_S).topics[name]
        if topic.error:
            raise KafkaException(topic.error)
        return min(len(partition.replicas) for partition in topic.partitions.values())

    return _once_known(request)


def _once_known(request: Callable[[], Answer]) -> Answer:
    """Return the answer about a topic, and wait for it if the broker that is asked has not heard of a new one yet."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return request()
        except KafkaException as error:
            is_new = error.args[0].code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE)
            if not is_new or time.monotonic() > deadline:
                raise
        time.sleep(_ASK_AGAIN_AFTER_S)


def unassigned_topics(client: AdminClient, group: str, topics: set[str]) -> set[str]:
    """Return those of the topics that no member of the group reads. The set is empty unless the group is stable."""
    if not is_listed_as_stable(client, group, TIMEOUT_S):
        return set()
    futures = client.describe_consumer_groups([group], request_timeout=TIMEOUT_S)
    found = futures[group].result()
    if found.state != ConsumerGroupState.STABLE:
        return set()
    assigned = {partition.topic for member in found.members for partition in member.assignment.topic_partitions}
    return topics - assigned


def first_offsets(client: AdminClient, partitions: Collection[Partition]) -> dict[Partition, int]:
    """Return the oldest offset that each partition still holds."""
    return _list_offsets(client, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]


def end_offsets(client: AdminClient, partitions: Collection[Partition]) -> dict[Partition, int]:
    """Return the offset after each partition's last record, counting the records of open transactions too."""
    return _list_offsets(client, partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]


def _list_offsets(client: AdminClient, partitions: Collection[Partition], spec: OffsetSpec) -> dict[Partition, int]:
    if not partitions:
        return {}

    def request() -> dict[Partition, int]:
        futures = client.list_offsets(
            {TopicPartition(partition.topic, partition.number): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=TIMEOUT_S,
        )
        return {Partition(key.topic, key.partition): future.result().offset for key, future in futures.items()}

    return retry_until_elected(request)


def partition_for(chat: Chat, partition_count: int) -> int:
    """Return the number of the partition that a chat has while the log has so many."""
    return int(murmur2(record_key(*chat), partition_count))
