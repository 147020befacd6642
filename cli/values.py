"""The kinds of value that arguments take."""

import re
from argparse import ArgumentTypeError
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo


def a_timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ArgumentTypeError(f"{name!r} is not a time zone such as UTC or Europe/Paris") from None


def a_moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date such as 2026-03-14") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def a_name(text: str) -> str:
    if not text:
        raise ArgumentTypeError("it is empty")
    return text


def a_count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise ArgumentTypeError(f"{text!r} is not a whole number below 2^31")
    return int(text)


def an_age(text: str) -> timedelta | None:
    units = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
    if found := re.fullmatch(r"([1-9][0-9]{0,4}) ?([smhd])", text):
        return timedelta(**{units[found[2]]: int(found[1])})
    if text != "off":
        raise ArgumentTypeError(f"{text!r} is not an age such as 90d, 12h, 30m (minutes) or off")
    return None
