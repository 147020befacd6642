"""Names and rules shared by the importer of OpenTelemetry traces, the stamper, and the folds that read spans."""

import json
import re
from typing import Protocol

from turnlog.schemas.payloads.json_text import value_digest

SPAN = "otel.span"
"""Every span is kept whole as one event of this type, whose id is the span's."""

LOG_RECORD = "otel.log"
"""Every log record that carries a model call's messages is kept as one event of this type."""

SPAN_TYPES = (SPAN, LOG_RECORD)
"""Rows of these types record a trace."""

SPAN_MESSAGE_PREFIX = "otel-"
"""The id of a message that was found in a span starts with this."""

_SPAN_ID_DIGITS = 16
_SUFFIX_BY_TYPE = {
    "tool.started": ".started",
    "tool.completed": ".ended",
    "tool.failed": ".ended",
    "harness.model.responded": ".model",
}
_SPAN_ID = re.compile(f"[0-9a-f]{{{_SPAN_ID_DIGITS}}}")
# Release 0.1.0 also stored each message of a span, in a payload that starts like this.
_STORED_MESSAGE = re.compile(rf'\{{"messageId":"{SPAN_MESSAGE_PREFIX}[0-9A-Z]{{26}}"')
# The payload's other fields hold what a release has read from the span, or what only later releases store.
_FIELDS_AS_SENT = ("parentSpanId", "name", "startTimeUnixNano", "endTimeUnixNano", "status", "attributes", "events")


class _Written(Protocol):
    """An event or a row."""

    id: str
    event_type: str
    payload_json: str


def id_made_from(span_id: str, event_type: str) -> str:
    """Return the id of the event of this type that the importer adds to a span."""
    return span_id + _SUFFIX_BY_TYPE[event_type]


def is_made_from_a_span(event: _Written) -> bool:
    """Tell whether the importer has added the event or row to a span, to say what that one span means.

    Such rows serve users' own queries. turnlog's folds pass them over, and read the span together with the others.
    """
    if suffix := _SUFFIX_BY_TYPE.get(event.event_type):
        return event.id[_SPAN_ID_DIGITS:] == suffix and _SPAN_ID.match(event.id) is not None
    return event.event_type == "message.added" and _STORED_MESSAGE.match(event.payload_json) is not None


def span_digest(payload_json: str) -> str | None:
    """Return a digest that is equal for `otel.span` payloads of the same span, whichever releases have written them.

    It is None for a payload that holds no span.
    """
    payload = json.loads(payload_json, parse_float=_number)
    if "startTimeUnixNano" not in payload:
        return None
    return value_digest([payload.get(name) for name in _FIELDS_AS_SENT])


def _number(text: str) -> int | float:
    """Read 1.0 as 1, since an exporter may spell it either way."""
    number = float(text)
    return int(number) if number.is_integer() else number
