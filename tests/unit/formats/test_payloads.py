import dataclasses
import enum
import json
from collections import deque
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import PurePosixPath
from types import MappingProxyType
from uuid import UUID

import pydantic
import pytest
from hypothesis import given

from support.samples import nested, payloads
from turnlog.schemas import InvalidEventError
from turnlog.schemas.limits import MAX_NESTING, MAX_PAYLOAD_BYTES
from turnlog.schemas.payloads.json_text import capture, check_payload, from_json, queryable


@dataclasses.dataclass
class Point:
    x: float
    label: str


class Call(pydantic.BaseModel):
    at: datetime
    key: pydantic.SecretStr
    url: pydantic.HttpUrl
    raw: bytes


class Colour(enum.Enum):
    RED = "red"


class Text(str):
    pass


NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Point(1.5, "a"), {"x": 1.5, "label": "a"}),
        (Point(float("nan"), "\ud83e"), {"x": None, "label": "\ud83e"}),
        (
            Call(at=NOON, key="hunter2", url="https://example.com/a", raw=b"\xff"),
            {"at": "2026-03-01T12:00:00Z", "key": "**********", "url": "https://example.com/a", "raw": "/w=="},
        ),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (b"\0\xff", "AP8="),
        (-(2**200), -(2**200)),
        (Decimal("0.10"), "0.10"),
        (Colour.RED, "red"),
        (Text("a"), "a"),
        (PurePosixPath("/a/b"), "/a/b"),
        (deque([(1, 2), {3}]), [[1, 2], [3]]),
        (MappingProxyType({"a": 1}), {"a": 1}),
        ({1: "a", None: "b", False: "c"}, {"1": "a", "null": "b", "false": "c"}),
        ([float("inf"), float("-inf"), float("nan"), 1], [None, None, None, 1]),
        (KeyError("k"), {"type": "KeyError", "message": "'k'"}),
    ],
)
def test_capture_takes_what_agent_code_holds(value, expected):
    assert json.loads(capture({"value": value})) == {"value": expected}


@given(payloads)
def test_a_payload_round_trips(payload):
    text = capture(payload)
    check_payload(text)
    assert json.dumps(from_json(text)) == json.dumps(payload)


@given(payloads)
def test_the_queryable_copy_differs_only_in_nuls_and_lone_surrogates(payload):
    value = json.loads(json.dumps(str(list(payload)) + "".join(payload)))
    expected = "".join("\ufffd" if c == "\0" or "\ud800" <= c <= "\udfff" else c for c in value)
    assert json.loads(queryable(json.dumps(value))) == expected


def test_an_unknown_object_is_named():
    with pytest.raises(InvalidEventError, match="holds a object"):
        capture({"a": object()})


def test_a_payload_that_holds_itself_is_refused():
    payload = {}
    payload["self"] = payload
    with pytest.raises(InvalidEventError, match="holds itself"):
        capture(payload)


def test_payloads_at_the_limits_pass():
    for text in (
        nested(MAX_NESTING),
        json.dumps({"code": "{[" * 1000}),
        '{"a":"' + "x" * (MAX_PAYLOAD_BYTES - 8) + '"}',
    ):
        assert check_payload(text) == json.loads(text)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        pytest.param(nested(MAX_NESTING + 1), "too_deep", id="one too deep"),
        pytest.param(nested(100_000), "too_deep", id="far too deep"),
        pytest.param('{"a":"' + "é" * (MAX_PAYLOAD_BYTES // 2) + '"}', "too_large", id="counted in bytes"),
        ("[]", "invalid_payload"),
        ("", "invalid_payload"),
        ('{"a":NaN}', "invalid_payload"),
        ('{"a":"\0"}', "invalid_payload"),
        ("\ufeff{}", "invalid_payload"),
    ],
)
def test_a_bad_payload_is_refused(text, code):
    with pytest.raises(InvalidEventError) as raised:
        check_payload(text)
    assert raised.value.code == code
