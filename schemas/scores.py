"""Scores: feedback or an evaluation on a chat, or on one of its messages or spans."""

import json
import re
from contextlib import suppress
from typing import Any

from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.records.event import check_id, is_id

SCORED = "score.recorded"
"""An event of this type has the payload of `score_payload`, and its `actor_id` is the score's author."""

MAX_COMMENT_CHARS = 2000
"""A list of scores shows this much of a comment. The event keeps all of it."""

Value = bool | int | float | str
"""What a score says: yes or no, a number, or a label."""

# Any sum of such numbers is finite.
_NUMBER_LIMIT = 10**15
# People write .5, which JSON does not.
_BARE_FRACTION = re.compile(r"(?<!\d)\.")


def is_value(value: object) -> bool:
    """Tell whether a score may have this value."""
    if isinstance(value, int | float):
        return abs(value) < _NUMBER_LIMIT
    return is_id(value)


def check_value(value: object) -> None:
    """Raise InvalidEventError unless a score may have this value."""
    if not is_value(value):
        allowed = "true, false, a number between -10^15 and 10^15, or a label of up to 512 bytes"
        raise InvalidEventError(f"a score is {allowed}, not {value!r:.60}")


def value_in(text: str) -> Value:
    """Return the value that a command's argument or a URL spells: `true`, `false`, a number, or else a label."""
    with suppress(ValueError, RecursionError):
        value = json.loads(_BARE_FRACTION.sub("0.", text))
        if isinstance(value, int | float):
            return value
    return text


def value_text(value: Value) -> str:
    """Return a value as the view `turnlog_scores` spells it, in which 1.0 and 1 are the same."""
    return value if isinstance(value, str) else json.dumps(plain_value(value))


def plain_value(value: Value) -> Value:
    """Return a whole number as an integer, and any other value as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def score_payload(
    name: str, value: Value, comment: str | None, message_id: str | None, span_id: str | None
) -> dict[str, Any]:
    """Return the payload of a score's event. It raises InvalidEventError for a field that a score cannot have."""
    check_id("a score's name", name)
    check_value(value)
    if not isinstance(comment, str | None):
        raise InvalidEventError(f"a score's comment is text, not {type(comment).__name__}")
    if message_id is not None and span_id is not None:
        raise InvalidEventError("a score is on a message or on a span, not on both")
    if message_id is not None:
        check_id("the message's id", message_id)
    if span_id is not None:
        check_id("the span's id", span_id)
    fields = {"name": name, "value": value, "comment": comment, "messageId": message_id, "spanId": span_id}
    return {field: given for field, given in fields.items() if given is not None}
