"""The time of a model call, which decides its price and its day."""

from contextlib import suppress
from datetime import UTC, datetime

from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.time_spellings import OTHER_TIME_FIELDS, parse_time_us
from turnlog.schemas.times import to_datetime

_US_PER_S = 10**6
# Within this of the row's time, a time without a zone may be that very time, in a zone that the import was told.
_MAX_ZONE_OFFSET_US = 14 * 3600 * _US_PER_S


def time_of_call(row: Row) -> datetime:
    """Return a row's time, or the earlier one in its payload if release 0.1.0 dated the row by its import."""
    is_imported = row.delivery_id is not None
    is_from_a_clock = row.created_at_us % _US_PER_S != 0
    for field in OTHER_TIME_FIELDS if is_imported and is_from_a_clock else ():
        if field in row.payload:
            with suppress(InvalidEventError):
                recorded_us = parse_time_us(row.payload[field], UTC)
                if recorded_us < row.created_at_us - _MAX_ZONE_OFFSET_US:
                    return to_datetime(recorded_us)
    return to_datetime(row.created_at_us)
