"""Converts the log's times, which are whole microseconds since the Unix epoch, in UTC."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from turnlog.schemas.errors import InvalidEventError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS_PER_MICROSECOND = 1000
_MICROSECONDS_PER_SECOND = 1_000_000


def now_us() -> int:
    """Return the current time in microseconds."""
    return time.time_ns() // _NANOSECONDS_PER_MICROSECOND


def to_microseconds(moment: datetime) -> int:
    """Return a datetime in microseconds. Raises InvalidEventError for anything but a datetime with a time zone."""
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidEventError(f"a time must be a datetime with a time zone, not {moment!r}")
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(microseconds: int) -> datetime:
    """Return a time as a datetime in UTC."""
    return _EPOCH + microseconds * _MICROSECOND


def to_iso(microseconds: int) -> str:
    """Return a time in ISO 8601, such as `2026-03-01T12:00:00.000000Z`."""
    seconds = microseconds // _MICROSECONDS_PER_SECOND
    fraction = microseconds % _MICROSECONDS_PER_SECOND
    return f"{_second_to_iso(seconds)}.{fraction:06}Z"


@lru_cache(maxsize=4096)
def _second_to_iso(seconds: int) -> str:
    """Format a whole second. Neighbouring rows often share theirs, so the result is cached."""
    return (_NAIVE_EPOCH + timedelta(seconds=seconds)).isoformat()


EARLIEST_US = to_microseconds(datetime.min.replace(tzinfo=UTC))
"""No event is dated before this time, the start of the year 1, because a datetime could not hold it."""
LATEST_US = to_microseconds(datetime.max.replace(tzinfo=UTC))
"""No event is dated after this time, the end of the year 9999, because a datetime could not hold it."""
