"""A new partition has no leader for a moment, and librdkafka's `list_offsets` fails instead of waiting for one.

Remove this module when the admin client retries NOT_LEADER_FOR_PARTITION by itself.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException

_ELECTION_S = 3
_RETRY_AFTER_S = 0.1

Result = TypeVar("Result")


def retry_until_elected(request: Callable[[], Result]) -> Result:
    """Return the request's result, and repeat it for a few seconds while it fails for lack of a leader."""
    deadline = time.monotonic() + _ELECTION_S
    while True:
        try:
            return request()
        except KafkaException as error:
            lacks_leader = error.args[0].code() == KafkaError.NOT_LEADER_FOR_PARTITION
            if not lacks_leader or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_AFTER_S)
