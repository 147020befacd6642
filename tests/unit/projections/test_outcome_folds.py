import pytest

from turnlog.projections import chat_errors, fold, tool_runs
from turnlog.schemas import Row
from turnlog.schemas.scores import value_in, value_text


def attempts_in(*events):
    rows = [
        Row.of(event_type, payload, number, tool_call_id="c", created_at_us=at_us)
        for number, (event_type, payload, at_us) in enumerate(events, 1)
    ]
    return [tuple(attempt.values()) for call in fold(tool_runs, rows).state for attempt in call["attempts"]]


def test_an_end_before_its_start_still_gets_the_tools_name():
    assert attempts_in(("tool.failed", {}, 9000), ("tool.started", {"toolName": "t"}, 0)) == [("t", True, None)]


def test_a_call_id_that_is_used_again_keeps_each_tools_name():
    first = [("tool.started", {"toolName": "a"}, 0), ("tool.completed", {}, 2000)]
    second = [("tool.started", {"toolName": "b"}, 5000), ("tool.failed", {}, 8000)]
    assert attempts_in(*first, *second) == [("a", False, 2), ("b", True, 3)]


def test_a_cancelled_call_has_not_failed():
    assert attempts_in(("harness.tool_call.failed", {"cancelled": True}, 0)) == [(None, False, None)]


@pytest.mark.parametrize("duration", [-1, 10**30, "7", True, None])
def test_a_duration_that_is_none_does_not_reach_the_view(duration):
    assert attempts_in(("tool.completed", {"durationMs": duration}, 0)) == [(None, False, None)]


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({"error": "plain"}, "plain"),
        ({"error": {"message": "", "causeCode": "TimeoutError"}}, "TimeoutError"),
        ({"error": {"code": 500}}, '{"code":500}'),
        ({"reason": "quota"}, "quota"),
        ({}, ""),
    ],
)
def test_a_failure_says_what_its_row_says(payload, message):
    [failure] = fold(chat_errors, [Row.of("job.failed", payload)]).state
    assert failure["message"] == message


@pytest.mark.parametrize(
    ("text", "value", "in_the_view"),
    [
        ("false", False, "false"),
        ("1.0", 1.0, "1"),
        ("-0.5", -0.5, "-0.5"),
        (".5", 0.5, "0.5"),
        ("-.5", -0.5, "-0.5"),
        (".net", ".net", ".net"),
        ("null", "null", "null"),
        ("[", "[", "["),
    ],
)
def test_the_spelling_of_a_value(text, value, in_the_view):
    assert (type(value_in(text)), value_in(text), value_text(value)) == (type(value), value, in_the_view)
