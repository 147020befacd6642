"""The conditions under which an event becomes a row.

A condition travels as one of the event's attributes. The stamper decides it in the order of the log, and takes it off
before it hashes the row, so it is no column.
"""

import re

from turnlog.schemas.errors import InvalidEventError

EXPECTED_SEQUENCE = "expected_sequence"
"""The chat's head must have this sequence number, which is 0 for a chat without rows."""
FENCED_BY = "fenced_by"
"""The chat must have no event with this id."""
CONDITIONS = (EXPECTED_SEQUENCE, FENCED_BY)

_SEQUENCE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


def expected_sequence_text(number: object) -> str:
    """Return an expected sequence number as it travels. Raises InvalidEventError unless it is a whole number from 0."""
    if isinstance(number, bool) or not isinstance(number, int | str) or not _SEQUENCE_NUMBER.fullmatch(str(number)):
        raise InvalidEventError(f"expected_sequence must be a whole number from 0, not {number!r:.60}")
    return str(number)
