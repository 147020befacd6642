import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from genai_prices import calc_price
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.cli.data.cost import dollars, report_table
from turnlog.projections.cost.pricing.prices import PriceBook, PriceFileError
from turnlog.projections.cost.pricing.tariff import as_usage
from turnlog.projections.cost.usage import ModelCall, Tokens
from turnlog.replay import MemoryLog
from turnlog.schemas import InvalidEventError
from turnlog.schemas.payloads.json_text import to_json

MARCH = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def log():
    return MemoryLog()


def respond(log, step, tokens_in, tokens_out, model="gpt-4o-mini", provider="openai", at=MARCH, **usage):
    response = {"usage": {"inputTokens": tokens_in, "outputTokens": tokens_out, **usage}}
    payload = {"stepPath": step, "model": {"provider": provider, "modelId": model}, "response": response}
    log.write("harness.model.responded", payload, chat_id="run_7f3a", created_at=at)


def as_json(log, **options):
    return json.loads(to_json(log.report("run_7f3a", **options).as_json()), parse_float=Decimal)


def test_the_table(log):
    respond(log, "summarize", 20000, 10000, reasoningTokens=4000)
    respond(log, "extract", 20000, 10000, cachedInputTokens=16000)
    respond(log, "classify", 900, 120, model="no-such-model")
    log.write("harness.session.completed", {"usage": {"inputTokens": 40900, "outputTokens": 20120}}, chat_id="run_7f3a")
    log.write("RunCompleted", chat_id="run_7f3a")
    assert report_table(log.report("run_7f3a")).split("\n") == [
        "Run run_7f3a (completed)",
        "",
        "STEP          IN  CACHED  CACHE%    OUT  CALLS  COST (USD)",
        "---------  -----  ------  ------  -----  -----  ----------",
        "classify     900       0    0.0%    120   0+1?         n/a",
        "extract    20000   16000   80.0%  10000      1    0.007800",
        "summarize  20000       0    0.0%  10000      1    0.009000",
        "---------  -----  ------  ------  -----  -----  ----------",
        "TOTAL      40900   16000   39.1%  20120   2+1?    0.016800",
        "",
        "Note: 1 model call(s) had no registry pricing and are excluded from the cost above.",
    ]
    report = as_json(log)
    assert [step["costUsd"] for step in report["steps"]] == [None, Decimal("0.0078"), Decimal("0.009")]
    assert (report["hasUnpricedCalls"], report["total"]["reasoningTokens"]) == (True, 4000)
    assert report["prices"][0] == {
        "provider": "openai",
        "modelId": "gpt-4o-mini",
        "entry": "genai-prices: openai/gpt-4o-mini",
        "calls": 2,
    }


@pytest.mark.parametrize(
    ("cost", "shown"),
    [(None, "n/a"), ("0", "0.000000"), ("0.00000015", "<0.000001"), ("0.0000025", "0.000003"), ("120", "120.000000")],
)
def test_dollars(cost, shown):
    assert dollars(cost and Decimal(cost)) == shown


def test_a_call_outside_any_step_is_unattributed_and_exact(log):
    respond(log, None, 1, 0)
    assert as_json(log)["unattributed"]["costUsd"] == as_json(log)["total"]["costUsd"] == Decimal("0.00000015")
    assert "(unattributed)   1       0    0.0%    0      1   <0.000001" in report_table(log.report("run_7f3a"))


@pytest.mark.parametrize(
    ("tokens_in", "usage", "problem"),
    [
        (10, {"cachedInputTokens": 11}, "11 cached tokens exceed the 10 input tokens"),
        (10, {"cachedInputTokens": 6, "cacheWriteInputTokens": 6}, "12 cached tokens exceed the 10 input tokens"),
        (10, {"reasoningTokens": 6}, "6 reasoning tokens exceed the 5 output tokens"),
        (-1, {}, "inputTokens is -1"),
        ("10", {}, "inputTokens is '10'"),
        (True, {}, "inputTokens is True"),
        (None, {}, "inputTokens is missing"),
    ],
)
def test_impossible_usage_is_unpriced_and_flagged(log, tokens_in, usage, problem):
    respond(log, "a", tokens_in, 5, **usage)
    report = as_json(log)
    assert (report["total"]["costUsd"], report["total"]["unpricedCalls"]) == (None, 1)
    assert report["invalidUsage"] == [{"runId": "run_7f3a", "sequenceNumber": 1, "problem": problem}]
    assert "impossible usage" in report_table(log.report("run_7f3a"))


def test_a_name_that_no_model_has_is_cut_in_a_report(log):
    respond(log, "a", 10, 10, model="gpt-4o" + "x" * 100_000 + "!", provider="p" * 100_000)
    report = as_json(log)
    assert len(json.dumps(report, default=str)) < 10_000
    assert report["total"]["unpricedCalls"] == 1


def test_a_model_that_is_not_billed_by_tokens_is_unpriced_not_free(log):
    respond(log, "a", 10, 5, model="whisper-large-v3", provider="groq")
    assert as_json(log)["total"]["costUsd"] is None


@pytest.mark.parametrize("payload", [{"usage": {"costUsd": 0}}, {"response": {"usage": {"costUsd": None}}}])
def test_a_recorded_cost_is_rejected(log, payload):
    with pytest.raises(InvalidEventError, match="costUsd"):
        log.write("harness.model.responded", payload)
    assert log.write("harness.tool_call.succeeded", {"result": payload})


MODELS = [(provider.id, model.id) for provider in providers for model in provider.models]
TIERED = [("anthropic", "claude-sonnet-4-5"), ("google", "gemini-2.5-pro"), ("deepseek", "deepseek-chat")]
BOOK = PriceBook()


@settings(max_examples=600)
@given(
    st.sampled_from(MODELS) | st.sampled_from(TIERED),
    st.datetimes(datetime(2024, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.sampled_from([0, 1, 128_000, 128_001, 200_000, 200_001]) | st.integers(0, 10**6),
    st.integers(0, 10**5),
)
def test_a_quote_is_what_the_price_library_says(model, moment, tokens_in, tokens_out):
    tokens = Tokens(tokens_in, tokens_out, tokens_in // 3, tokens_in // 7, tokens_out // 2)
    quote = BOOK.quote(ModelCall(None, *model, tokens), moment)
    try:
        theirs = calc_price(
            as_usage(tokens), model[1], provider_id=model[0], genai_request_timestamp=moment
        ).total_price
    except (LookupError, ValueError):
        assert quote.cost is None
    else:
        assert quote.cost == theirs or (quote.cost is None and "no price for tokens" in quote.entry)


def test_a_price_file_corrects_past_reports(log, tmp_path):
    respond(log, "dated", 10**6, 0, model="gpt-4o-mini-2024-07-18")
    respond(log, "later", 10**6, 0, at=MARCH.replace(month=4), cachedInputTokens=500_000)
    respond(log, "own", 0, 10**6, model="Tiny", provider="acme")
    entries = [
        {"model": "gpt-4o-mini", "input_mtok": 0.1, "output_mtok": 1},
        {
            "model": "gpt-4o-mini",
            "input_mtok": 0.3,
            "output_mtok": 1,
            "cache_read_mtok": 0.1,
            "start_date": "2026-04-01",
        },
        {"model": "tiny", "provider": "acme", "input_mtok": 0, "output_mtok": "7"},
    ]
    (file := tmp_path / "prices.json").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(entries, indent=1).replace("\n", "\r\n").encode()
    )
    report = as_json(log, prices=file)
    assert [step["costUsd"] for step in report["steps"]] == [Decimal("0.1"), Decimal("0.2"), 7]
    assert report["prices"][1]["entry"] == "price file: */gpt-4o-mini from 2026-04-01"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"model": "a", "input_mtok": 1}]', "missing required field `output_mtok`"),
        ('[{"model": "a", "input_mtok": 1, "output_mtok": 1, "cached": 1}]', "unknown field `cached`"),
        ('[{"model": "a", "input_mtok": -1, "output_mtok": 1}]', "not negative"),
        ('[{"model": "a", "input_mtok": "0,15", "output_mtok": 1}]', "Invalid decimal"),
        (json.dumps([{"model": "a", "input_mtok": 1, "output_mtok": 1}] * 2), "two prices"),
    ],
)
def test_a_bad_price_file_is_refused_with_its_cause(log, tmp_path, text, cause):
    (tmp_path / "prices.json").write_text(text)
    with pytest.raises(PriceFileError, match=cause):
        log.report("run", prices=tmp_path / "prices.json")
