"""A busy Python thread starves a confluent-kafka producer of the GIL.

confluent-kafka takes the GIL anew for each record that Kafka confirms. A thread that never lets go of the GIL is made
to only every 5 ms, which would allow 200 confirmations a second. So a thread that writes without a pause makes one.

Remove it when confluent-kafka handles a batch of confirmations without releasing the GIL in between.
"""

import time

YIELD_EVERY_EVENTS = 1024
"""A writing thread calls `yield_gil` each time the length of its queue reaches a multiple of this."""

_YIELD_S = 0.001


def yield_gil() -> None:
    """Sleep for a moment, in which the sending thread can handle Kafka's confirmations."""
    time.sleep(_YIELD_S)
