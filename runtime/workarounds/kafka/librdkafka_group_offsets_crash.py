"""The admin client's `list_consumer_group_offsets` crashes the process if it meets a broker that is starting.

On NOT_COORDINATOR it turns to the consumer group that only a consumer has, which is confluentinc/librdkafka#5040.
So a consumer of the group, which never joins it, asks in its place.

Remove this module when the oldest confluent-kafka that turnlog allows has a librdkafka with the fix.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient


class Admin(AdminClient):
    """An admin client that can safely read a group's offsets. `consumer_of` makes a consumer for a group's id."""

    def __init__(self, config: dict[str, Any], consumer_of: Callable[[str], Consumer]) -> None:
        super().__init__(config)
        self._consumer_of = cache(consumer_of)

    def committed(self, group: str, partitions: list[TopicPartition], timeout_s: float) -> list[TopicPartition]:
        """Return what the group has committed in the partitions, as `Consumer.committed` does."""
        consumer = self._consumer_of(group)
        # Reports of lost connections would pile up unread.
        while consumer.poll(0):
            pass
        return consumer.committed(partitions, timeout_s)
