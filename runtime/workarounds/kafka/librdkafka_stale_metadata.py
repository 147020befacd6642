"""librdkafka's admin client sends requests to the brokers that its last metadata named, however old that is.

A producer or a consumer learns from its own traffic that a broker has died or a leader has moved. An admin client has
no such traffic. It goes on sending `describe_topics` to a dead controller, and `list_offsets` to a former leader.

Remove this module when the admin client refreshes its metadata by itself after such a request has failed.
"""

from confluent_kafka.admin import AdminClient

FREQUENT_REFRESH = {"topic.metadata.refresh.interval.ms": 1000}
"""Settings with which an admin client learns within about a second that a partition's leader has moved."""


def refresh_controller(client: AdminClient, any_topic: str, timeout_s: float) -> None:
    """Make the client ask which broker is the controller. Naming one topic keeps the answer small."""
    client.list_topics(any_topic, timeout=timeout_s)
