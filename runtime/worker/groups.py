"""Names each role's consumer group, and reads and moves the offsets that a group has committed."""

import time
from collections.abc import Collection, Iterable, Mapping

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Admin, Partition
from turnlog.runtime.postgres.connections import NotMigratedError
from turnlog.runtime.settings import Settings
from turnlog.runtime.workarounds.kafka.librdkafka_describe_group_crash import list_all_groups
from turnlog.schemas import TurnlogError

CUSTOM_SINKS = "sinks"
"""The role of a user's sink is this, a dot and its name. The group of this role itself says where a new one starts."""

LAKE_SINK = "turnlog-lake"
"""The lake's name among those sinks."""

# A broker that has just started answers with these until it has loaded its groups.
_COORDINATOR_NOT_READY = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)
_COORDINATOR_START_S = 30
_RETRY_AFTER_S = 0.1


def group_of(settings: Settings, role: str) -> str:
    """Return the id of the consumer group that the workers of a role share."""
    return f"{settings.topic_prefix}.{role}"


def group_offsets(client: Admin, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
    """Return the group's offset in each of the partitions in which it has committed one."""
    return {Partition(each.topic, each.partition): each.offset for each in _commits(client, group, partitions)}


def committed_input_offsets(client: Admin, group: str, partitions: Iterable[Partition]) -> dict[int, int]:
    """Return, by partition number, the input offsets that a reader of blocks has given as its commits' metadata."""
    metadata = {each.partition: (each.metadata or "").rstrip("\0") for each in _commits(client, group, partitions)}
    return {number: int(text) for number, text in metadata.items() if text.isdecimal()}


def _commits(client: Admin, group: str, partitions: Iterable[Partition]) -> list[TopicPartition]:
    wanted = [TopicPartition(*partition) for partition in partitions]
    if not wanted:  # Kafka's client refuses an empty list
        return []
    found = client.committed(group, wanted, kafka.TIMEOUT_S)
    for each in found:
        if each.error:
            raise KafkaException(each.error)
    return [each for each in found if each.offset >= 0]  # Kafka gives a negative offset where there is no commit


def committed_offsets(client: Admin, group: str, topic: str) -> dict[Partition, int]:
    """Return the group's offset in every partition of the topic, with 0 where it has committed none.

    Raises NotMigratedError if the topic does not exist.
    """
    found = kafka.describe_topics(client, [topic])
    if not found:
        raise NotMigratedError
    partitions = [Partition(topic, number) for number in range(found[topic].partitions)]
    return dict.fromkeys(partitions, 0) | group_offsets(client, group, partitions)


def groups_in_use(client: Admin, groups: list[str]) -> list[str]:
    """Return those of the groups that have a member. This waits for a broker that is still loading them."""
    deadline = time.monotonic() + _COORDINATOR_START_S
    while True:
        try:
            list_all_groups(client, kafka.TIMEOUT_S)  # Describing is safe only while the coordinators answer.
            futures = client.describe_consumer_groups(groups, request_timeout=kafka.TIMEOUT_S)
            return [group for group, future in futures.items() if future.result().members]
        except KafkaException as error:
            if error.args[0].code() not in _COORDINATOR_NOT_READY or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_AFTER_S)


def custom_sink_groups(client: Admin, settings: Settings) -> list[str]:
    """Return the groups of the users' sinks that Kafka knows."""
    prefix = group_of(settings, f"{CUSTOM_SINKS}.")
    return sorted(group for group in list_all_groups(client, kafka.TIMEOUT_S) if group.startswith(prefix))


def move_group(client: Admin, group: str, offsets: Mapping[Partition, int]) -> None:
    """Set the offsets of a group that has no member. Raises TurnlogError if Kafka refuses."""
    request = ConsumerGroupTopicPartitions(group, [partition.at(offset) for partition, offset in offsets.items()])
    futures = client.alter_consumer_group_offsets([request], request_timeout=kafka.TIMEOUT_S)
    for each in futures[group].result().topic_partitions:
        if each.error:
            raise TurnlogError(f"Kafka refuses to move {group}: {each.error.str()}")


def custom_sink_starts(client: Admin, settings: Settings, partitions: Collection[Partition]) -> dict[Partition, int]:
    """Return where a user's sink starts in each partition of the stamped topic while it has no offset there."""
    grown_at = group_offsets(client, group_of(settings, CUSTOM_SINKS), partitions)
    first = kafka.first_offsets(client, partitions)
    return {partition: max(offset, grown_at.get(partition, 0)) for partition, offset in first.items()}
