"""The admin client's `describe_consumer_groups` can abort the process if it waits for a coordinator that is away.

It frees the request twice, which is confluentinc/librdkafka#4605. Listing groups takes another path. A group is
therefore described only once its coordinator has answered a listing, which leaves a moment at risk and not an outage.

Remove this module when the oldest confluent-kafka that turnlog allows has a librdkafka with the fix.
"""

from confluent_kafka import ConsumerGroupState, KafkaException
from confluent_kafka.admin import AdminClient


def list_all_groups(client: AdminClient, timeout_s: float) -> list[str]:
    """Return the groups that the login may see. Raises KafkaException unless every coordinator answers."""
    listed = client.list_consumer_groups(request_timeout=timeout_s).result()
    if listed.errors:
        raise KafkaException(listed.errors[0])
    return [each.group_id for each in listed.valid]


def is_listed_as_stable(client: AdminClient, group: str, timeout_s: float) -> bool:
    """Return whether the group's coordinator answers, and says that the group is stable."""
    listed = client.list_consumer_groups(states={ConsumerGroupState.STABLE}, request_timeout=timeout_s).result()
    return any(each.group_id == group for each in listed.valid)
