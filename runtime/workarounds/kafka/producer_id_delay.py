"""A new librdkafka producer waits half a second before it sends its first record.

An idempotent producer needs a producer id. It has no connection yet when it first tries to ask for one, so it tries
again on a timer of half a second, or sooner if metadata arrives on a connection that is open. Without this module, a
short script's only flush would take that half second.

Remove it when a new idempotent producer's first flush is as quick without it.
"""

import time
from contextlib import suppress

from confluent_kafka import KafkaException, Producer

# The first request opens a connection, and the answer to the second arrives on an open one.
_METADATA_REQUESTS = 2
_METADATA_TIMEOUT_S = 0.2
_PAUSE_S = 0.01


def hasten_producer_id(producer: Producer, topic: str) -> None:
    """Request the topic's metadata, so that a new producer asks for its id at once. Kafka's errors are ignored."""
    with suppress(KafkaException):
        for _ in range(_METADATA_REQUESTS):
            producer.list_topics(topic, _METADATA_TIMEOUT_S)
            time.sleep(_PAUSE_S)
