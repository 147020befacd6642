"""Each role's consumer group."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres.connections import NotMigratedError
from turnlog.runtime.settings import Settings


def group_of(settings: Settings, step_name: str) -> str:
    return f"{settings.topic_prefix}.{step_name}"


def committed_offsets(client: AdminClient, group: str, topic: str) -> dict[Partition, int]:
    if not (found := kafka.describe_topics(client, [topic])):
        raise NotMigratedError
    partitions = [TopicPartition(topic, number) for number in range(found[topic].partitions)]
    futures = client.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(group, partitions)], request_timeout=kafka.TIMEOUT_S
    )
    return {Partition(topic, each.partition): max(each.offset, 0) for each in futures[group].result().topic_partitions}
