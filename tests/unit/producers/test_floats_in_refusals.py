"""The importers keep a float as its digits, and their refusals must still show it as a number."""

import io
import json

import pytest

from turnlog.producers.importers import ImportOptions, read_events


def read(text):
    return list(read_events(io.BytesIO(text.encode()), ImportOptions()))


def trace(**fields):
    span = {"traceId": "1" * 32, "spanId": "1" * 16} | fields
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"type": "note", "severity": 1.5}, "not 1.5"),
        ({"type": "note", "severity": {"levels": [1.5]}}, "not {'levels': [1.5]}"),
        ({"type": "note", "actor": {"type": 1.5}}, "not 1.5"),
        ({"type": "note", "idempotencyKey": 1.5}, "not 1.5"),
        ({"type": "note", "durationMs": [1.5]}, "not [1.5]"),
        ({"type": "note", "chatId": 1.5}, "chat_id must be a string, not float"),
        ({"type": 1.5}, "type must be a string, not float"),
        ({"messages": [{"role": "tool", "tool_call_id": 1.5}]}, "tool_call_id must be a string, not float"),
        (trace(name=1.5), "span 1.5: name must be a string"),
        (trace(startTimeUnixNano=[1.5]), "[1.5] is not a number"),
    ],
)
def test_a_refusal_shows_a_float_as_a_number(record, expected):
    assert expected in read(json.dumps(record))[-1].reason


def test_a_deeply_nested_field_is_refused_like_any_other():
    [bad] = read('{"type": "note", "severity": ' + "[" * 600 + "1.5" + "]" * 600 + "}")
    assert bad.reason.startswith("severity must be one of")


def test_floats_that_end_in_the_payload_keep_their_digits():
    [(_, event)] = read('{"type": "note", "payload": {"a": 1.10}, "kind": 2.50, "offloaded": 3.00}')
    assert json.loads(event.payload_json, parse_float=str) == {"a": "1.10", "kind": "2.50", "offloaded": "3.00"}
