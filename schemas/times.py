"""Times are whole microseconds since the Unix epoch, in UTC."""

import time
from datetime import UTC, datetime, timedelta

from .errors import InvalidEventError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)


def now_us() -> int:
    return time.time_ns() // 1000


def to_microseconds(moment: datetime) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidEventError(f"a time must be a datetime with a time zone, not {moment!r}")
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def to_iso(microseconds: int) -> str:
    return (_NAIVE_EPOCH + microseconds * _MICROSECOND).isoformat("T", "microseconds") + "Z"


EARLIEST_US = to_microseconds(datetime.min.replace(tzinfo=UTC))
LATEST_US = to_microseconds(datetime.max.replace(tzinfo=UTC))
