"""A model call counts once, wherever spans and rows report it."""

from datetime import UTC, datetime

import pytest

from support.span_calls import RANDOM, SESSIONS, call, kickoff
from support.spans import EPOCH_S, TRACE, logged, request, span, trace_id
from turnlog.conversations.usage import read_usage
from turnlog.projections.cost.counting import CallCounter


@pytest.mark.parametrize("name", SESSIONS)
def test_twins_count_once_and_other_calls_stay_apart(name):
    scopes, spans, expected = SESSIONS[name]
    requests = [request(each, scope=scope) for scope, each in zip(scopes, spans, strict=True)]
    for delivered in (requests, requests[::-1]):
        total = logged(*delivered).session_report("s").total
        assert (total.priced_calls, total.unpriced_calls, total.tokens.input, total.tokens.cached) == expected


def counted(log, rows):
    counter = CallCounter("default", log.resolve, lambda chat: log.iterate(chat, types="otel.span"), log.session_chats)
    return [(row.chat_id, row.id) for row in counter.calls(rows, [])]


def test_a_call_belongs_to_the_agents_trace_and_not_to_the_sdks_own():
    log = logged(request(call(1, None, 100, "r1", trace=1), call(2, 9, 100, "r1", during=(0.1, 1))))
    rows = [row for chat in (trace_id(1), TRACE) for row in log.iterate(chat, types="otel.span")]
    assert counted(log, rows) == [(TRACE, f"{2:016x}")]


@pytest.mark.parametrize(
    ("span_has", "row_has", "seconds", "calls"),
    [(RANDOM, RANDOM, 500, 1), (None, "r1", 2, 1), ("r1", None, 2, 1), (None, "r1", 60, 2), ("r1", "r2", 2, 2)],
)
def test_a_call_that_a_run_has_recorded_is_not_counted_again_from_its_span(span_has, row_has, seconds, calls):
    log = logged(request(call(1, None, 100, span_has)))
    usage = {"inputTokens": 100, "outputTokens": 10}
    payload = {"model": {"modelId": "gpt-4o"}, "responseId": row_has, "response": {"usage": usage}}
    created_at = datetime.fromtimestamp(EPOCH_S + seconds, UTC)
    log.write("harness.model.responded", payload, chat_id="run", session_id="s", created_at=created_at)
    assert log.session_report("s").total.priced_calls == calls


def test_a_call_that_broke_off_is_unpriced_and_one_that_was_refused_is_not_counted():
    log = logged(request())
    log.write("harness.model.failed", {"model": {"modelId": "gpt-4o"}, "mayBeBilled": True}, chat_id="run")
    log.write("harness.model.failed", {"model": {"modelId": "gpt-4o"}}, chat_id="run")
    assert log.report("run").total.unpriced_calls == 1


def test_a_crews_running_total_counts_each_call_once():
    log = logged(request(kickoff(1, 2, 1000), kickoff(2, 4, 2500)))
    assert [log.report(trace_id(number)).total.tokens.input for number in (1, 2)] == [1000, 1500]
    total = log.session_report("s").total
    assert (total.priced_calls, total.tokens.input) == (4, 2500)


def test_agents_that_share_a_model_do_not_multiply_the_total():
    assert logged(request(kickoff(1, 6, 3000, agents=3))).report(trace_id(1)).total.tokens.input == 1000


def test_a_crews_total_that_cannot_be_explained_stays_with_a_warning():
    report = logged(request(kickoff(1, 5, 3000))).report(trace_id(1))
    assert report.total.tokens.input == 3000
    assert "may include earlier runs" in str(report.as_json())


@pytest.mark.parametrize("tokens_in", [0, 100])
def test_dropped_attributes_are_reported_with_the_setting(tokens_in):
    report = logged(request(call(1, None, tokens_in, droppedAttributesCount=4))).report(TRACE)
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in str(report.as_json())
    assert "OTEL_SPAN" not in str(logged(request(call(1, None, tokens_in))).report(TRACE).as_json())


@pytest.mark.parametrize(("parent", "code", "status"), [(None, 1, "completed"), (None, 2, "failed"), (9, 1, "unknown")])
def test_a_report_has_its_traces_status(parent, code, status):
    log = logged(request(call(1, parent, 100, status={"code": code})))
    assert log.report(TRACE).status == log.session_report("s").status == status


def test_litellms_spans_have_their_usage_as_python_literals():
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10, "service_tier": None}
    fields = {
        "messages": [{"role": "user", "content": "a"}],
        "content": [{"type": "text", "text": "A"}],
        "usage": usage,
    }
    attributes = {f"llm.anthropic.{name}": repr(value) for name, value in fields.items()}
    raw = span(
        2,
        1,
        attributes | {"llm.anthropic.model": "claude-sonnet-4-5", "llm.anthropic.role": "assistant"},
        name="raw_gen_ai_request",
    )
    summary = call(1, None, 100, more={"metadata.usage_object": repr(usage)})
    for spans in ([raw], [summary], [summary, raw]):
        log = logged(request(*spans, scope="litellm"))
        total = log.report(TRACE).total
        assert (total.priced_calls, total.tokens[:3]) == (1, (100, 10, 60))
    assert [each["content"] for each in log.hydrate(TRACE).messages] == ["a", "A"]


@pytest.mark.parametrize(("model", "output"), [("gemini-2.5-pro", 60), ("gpt-4o", 10)])
def test_geminis_thoughts_may_show_in_the_total_alone(model, output):
    more = {"gen_ai.request.model": model, "llm.usage.total_tokens": 160}
    assert logged(request(call(1, None, 100, more=more))).report(TRACE).total.tokens.output == output


def test_vercels_raw_usage_gives_the_caches_lifetime():
    raw = {"input_tokens": 0, "output_tokens": 1, "cache_creation_input_tokens": 9}
    raw["cache_creation"] = {"ephemeral_1h_input_tokens": 9}
    assert read_usage({"inputTokens": 9, "outputTokens": 1, "raw": raw})["cacheWrite1hInputTokens"] == 9
