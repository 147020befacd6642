"""librdkafka logs every attempt to reconnect, so an outage floods the log with lines that all say the same.

Remove this module when librdkafka can limit the rate of its own log lines.
"""

import logging
import time

_QUIET_S = 10


class RepeatFilter(logging.Filter):
    """Lets one line of each kind through in ten seconds. A line's first word, such as FAIL, is its kind."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        """Return whether the line is to be logged."""
        kind, _, _ = record.getMessage().partition(" ")
        now = time.monotonic()
        if now < self._quiet_until.get(kind, 0):
            return False
        self._quiet_until[kind] = now + _QUIET_S
        return True
