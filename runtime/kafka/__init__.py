"""Kafka clients, and questions to them about topics and offsets."""

from turnlog.runtime.kafka.clients import TIMEOUT_S, TOPIC_CHANGE_TIMEOUT_S, admin, consumer, producer
from turnlog.runtime.kafka.topics import (
    Partition,
    Topic,
    describe_topics,
    end_offsets,
    first_offsets,
    unassigned_topics,
)

__all__ = [
    "TIMEOUT_S",
    "TOPIC_CHANGE_TIMEOUT_S",
    "Partition",
    "Topic",
    "admin",
    "consumer",
    "describe_topics",
    "end_offsets",
    "first_offsets",
    "producer",
    "unassigned_topics",
]
