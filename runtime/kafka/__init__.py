"""Kafka clients, and questions to them about topics and offsets."""

from turnlog.runtime.kafka.clients import IN_ORDER, TIMEOUT_S, TOPIC_CHANGE_TIMEOUT_S, admin, consumer, producer
from turnlog.runtime.kafka.topics import (
    Partition,
    Topic,
    describe_topics,
    end_offsets,
    first_offsets,
    partition_for,
    topic_config,
    unassigned_topics,
)
from turnlog.runtime.workarounds.kafka.librdkafka_group_offsets_crash import Admin

__all__ = [
    "IN_ORDER",
    "TIMEOUT_S",
    "TOPIC_CHANGE_TIMEOUT_S",
    "Admin",
    "Partition",
    "Topic",
    "admin",
    "consumer",
    "describe_topics",
    "end_offsets",
    "first_offsets",
    "partition_for",
    "producer",
    "topic_config",
    "unassigned_topics",
]
