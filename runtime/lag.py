"""How many offsets each stage has still to process."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient

from . import kafka
from .kafka import Partition
from .loop import group_of
from .postgres import NotMigratedError, connect
from .queries import sink_offsets
from .settings import Settings


def lag_by_stage(settings: Settings) -> dict[str, int]:
    # Upstream first: an event that moves on meanwhile is then counted twice, not missed.
    client = kafka.admin(settings)
    lag = {
        role: _behind(client, committed_offsets(client, group_of(settings, role), topic))
        for role, topic in (("stamper", settings.events_topic), ("projector", settings.stamped_topic))
    }
    with connect(settings) as connection:
        return lag | {"sink": _behind(client, sink_offsets(connection))}


def committed_offsets(client: AdminClient, group: str, topic: str) -> dict[Partition, int]:
    if not (found := kafka.describe_topics(client, [topic])):
        raise NotMigratedError
    partitions = [TopicPartition(topic, number) for number in range(found[topic].partitions)]
    futures = client.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(group, partitions)], request_timeout=kafka.TIMEOUT_S
    )
    return {Partition(topic, each.partition): max(each.offset, 0) for each in futures[group].result().topic_partitions}


def _behind(client: AdminClient, offsets: dict[Partition, int]) -> int:
    return sum(abs(end - offsets[partition]) for partition, end in kafka.end_offsets(client, offsets).items())
