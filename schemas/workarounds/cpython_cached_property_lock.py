"""A stand-in for `functools.cached_property` on `Row.payload`.

In Python 3.11, `cached_property` takes a lock whenever it computes a value, and all instances of a class share that
lock. That is slow for a property that is computed once for each row. Python 3.12 has no such lock.

Once turnlog requires Python 3.12, remove this module and make `Row.payload` a `cached_property`.
"""

from collections.abc import Callable
from typing import Any, Protocol


class _HasPayloadJson(Protocol):
    payload_json: str


class CachedPayload:
    """A descriptor that parses a row's `payload_json` on first use. It must be assigned to the name `payload`."""

    def __init__(self, parse: Callable[[str], Any]) -> None:
        """Keep the function that parses JSON text."""
        self._parse = parse

    def __get__(self, row: _HasPayloadJson, owner: type) -> dict[str, Any]:
        """Parse the payload, and store it on the row, where later reads find it without coming here."""
        if row is None:  # The attribute was read from the class.
            return self
        parse = self._parse
        payload: dict[str, Any] = parse(row.payload_json)
        row.__dict__["payload"] = payload
        return payload
