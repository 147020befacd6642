"""Times as people and programs spell them."""

import re
from contextlib import suppress
from datetime import datetime, tzinfo
from decimal import Decimal
from email.utils import parsedate_to_datetime

from turnlog.schemas import InvalidEventError
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.times import to_microseconds

_NUMBER = re.compile(r"\d{9,19}(\.\d+)?|\d(\.\d+)?e\+?\d\d?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_ZONE_AFTER_SPACE = re.compile(r" ?(?:UTC|GMT|Z)$| (?=[+-]\d\d:?\d\d$)")


def parse_time_us(value: object, assumed_zone: tzinfo | None) -> int:
    text = value.strip() if isinstance(value, str) else to_json(value)
    if _NUMBER.fullmatch(text):
        # From 1973 to 5138, seconds, milliseconds, microseconds and nanoseconds have sizes that do not overlap.
        for per_second in (1, 10**3, 10**6, 10**9):
            if 10**8 <= Decimal(text) / per_second < 10**11:
                return int(Decimal(text) * 10**6 / per_second)
    moment = _parse_text(text) if isinstance(value, str) else None
    if moment is None:
        raise InvalidEventError(
            f"createdAt {text!r:.60} is neither ISO 8601, as in 2026-03-14T09:26:53Z, nor Unix time"
        )
    if moment.tzinfo is None:
        if assumed_zone is None:
            raise InvalidEventError(f"createdAt {text!r} has no time zone; add one, or pass --timezone UTC")
        moment = moment.replace(tzinfo=assumed_zone)
    return to_microseconds(moment)


def _parse_text(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError):
        iso = _YEAR_FIRST.sub(r"\1-\2-\3", text.upper())
        return datetime.fromisoformat(_ZONE_AFTER_SPACE.sub(lambda zone: "Z" if zone[0].strip() else "", iso))
    # The mail parser reads many other spellings, but wrongly: it takes "PM" for a time zone.
    if re.fullmatch(r"(\w{3}, )?\d\d? \w{3} \d{4} \d\d:\d\d(:\d\d)? (GMT|UTC|[+-]\d{4})", text):
        with suppress(ValueError):
            return parsedate_to_datetime(text)
    return None
