"""How many offsets each stage has still to process."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient

from . import kafka
from .kafka import Partition
from .loop import group_of
from .postgres import connect
from .queries import sink_offsets
from .settings import Settings


def lag_by_stage(settings: Settings) -> dict[str, int]:
    # Upstream first: an event that moves on meanwhile is then counted twice, not missed.
    client = kafka.admin(settings)
    stamper = group_lag(client, group_of(settings, "stamper"), settings.events_topic)
    with connect(settings) as connection:
        return {"stamper": stamper, "sink": _behind(client, sink_offsets(connection))}


def group_lag(client: AdminClient, group: str, topic: str) -> int:
    count = kafka.describe_topics(client, [topic])[topic].partitions
    request = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, number) for number in range(count)])
    result = client.list_consumer_group_offsets([request], request_timeout=kafka.TIMEOUT_S)[group].result()
    return _behind(client, {Partition(topic, each.partition): max(each.offset, 0) for each in result.topic_partitions})


def _behind(client: AdminClient, offsets: dict[Partition, int]) -> int:
    return sum(abs(end - offsets[partition]) for partition, end in kafka.end_offsets(client, offsets).items())
