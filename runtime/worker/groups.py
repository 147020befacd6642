"""Names each role's consumer group, and reads the offsets that a group has committed."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres.connections import NotMigratedError
from turnlog.runtime.settings import Settings


def group_of(settings: Settings, step_name: str) -> str:
    """Return the id of the consumer group that the workers of a role share."""
    return f"{settings.topic_prefix}.{step_name}"


def committed_offsets(client: AdminClient, group: str, topic: str) -> dict[Partition, int]:
    """Return the group's offset in every partition of the topic, with 0 where it has committed none.

    Raises NotMigratedError if the topic does not exist.
    """
    found = kafka.describe_topics(client, [topic])
    if not found:
        raise NotMigratedError
    partitions = [TopicPartition(topic, number) for number in range(found[topic].partitions)]
    request = ConsumerGroupTopicPartitions(group, partitions)
    futures = client.list_consumer_group_offsets([request], request_timeout=kafka.TIMEOUT_S)
    committed = futures[group].result().topic_partitions
    # Kafka gives a negative offset where there is no commit.
    return {Partition(topic, each.partition): max(each.offset, 0) for each in committed}
