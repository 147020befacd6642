import json
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
from genai_prices import calc_price

from support.costs import group_costs
from turnlog.cli.data.cost import report_table
from turnlog.projections.cost.pricing.prices import PriceBook, PriceFileError, parse_price_file
from turnlog.projections.cost.pricing.tariff import UNITS, as_usage
from turnlog.projections.cost.report import build_report
from turnlog.projections.cost.usage import DETAIL_FIELDS, ModelCall, Tokens
from turnlog.replay import MemoryLog

MARCH = datetime(2026, 3, 1, 12, tzinfo=UTC)
BOOK = PriceBook()
MILLION = {"inputTokens": 10**6, "outputTokens": 0}


def rows(provider, model, usage, at=MARCH, **payload):
    log = MemoryLog()
    payload |= {"model": {"provider": provider, "modelId": model}, "response": {"usage": usage}}
    log.write("harness.model.responded", payload, chat_id="r", created_at=at)
    return log.iterate("r")


def report(*arguments, book=BOOK, **payload):
    return build_report("r", "completed", rows(*arguments, **payload), book)


@pytest.mark.parametrize(
    ("provider", "model", "more", "entry"),
    [
        ("azure.chat", "gpt-4o", {}, "azure/gpt-4o"),
        ("xai.chat", "grok-4", {}, "x-ai/grok-4-0709"),
        ("gateway", "anthropic/claude-sonnet-4.5", {}, "anthropic/claude-sonnet-4-5"),
        ("litellm", "openrouter/openai/gpt-4o", {}, "openrouter/openai/gpt-4o"),
        ("strands-agents", "us.amazon.nova-pro-v1:0", {}, "aws/amazon.nova-pro-v1:0"),
        (None, "arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-pro-v1:0", {}, "aws/amazon.nova-pro-v1:0"),
        ("gcp.vertex_ai", "publishers/google/models/gemini-2.5-pro", {}, "google/gemini-2.5-pro"),
        ("openai", "openai/gpt-oss-20b", {"server": "api.groq.com"}, "groq/openai/gpt-oss-20b"),
        ("openai", "gpt-4o", {"server": "127.0.0.1"}, "openai/gpt-4o"),
        ("openai", "gpt-4o-2099-01-01", {"requested_model": "gpt-4o"}, "openai/gpt-4o"),
        ("openai", "unknown", {"requested_model": "gpt-4o"}, "openai/gpt-4o"),
        ("openai", "gpt-4o-mini", {"requested_model": "gpt-4o"}, "openai/gpt-4o-mini"),
        ("openai", "gpt-5-foo", {"requested_model": "gpt-5"}, None),
        ("openai", "gpt-5-nano-foo", {}, None),
        ("openai", "ft:gpt-4-0613:acme::1", {}, None),
        ("acme", "gpt-4o", {}, None),
        ("litellm", "ollama/deepseek-r1", {}, None),
        (None, "deepseek-r1:7b", {}, None),
        (None, "deepseek-r1", {"server": "http://localhost:11434/v1"}, None),
    ],
)
def test_a_model_is_resolved_but_never_guessed(provider, model, more, entry):
    quote = BOOK.quote(ModelCall(None, provider, model, Tokens(10, 1), **more), MARCH)
    assert quote.entry == (f"genai-prices: {entry}" if entry else "no price for this model")


@pytest.mark.parametrize(
    ("provider", "model", "usage", "usd"),
    [
        ("openai", "gpt-5", MILLION | {"serviceTier": "priority"}, "2.5"),
        ("openai", "gpt-5", MILLION | {"service_tier": "flex"}, "0.625"),
        ("openai", "gpt-5gpt-5", MILLION | {"service_tier": "default"}, "1.25"),
        ("anthropic", "claude-haiku-4-5", MILLION | {"service_tier": "batch"}, "0.5"),
        ("anthropic", "claude-haiku-4-5", MILLION | {"cache_creation": {"ephemeral_1h_input_tokens": 10**6}}, "2"),
        ("anthropic", "claude-haiku-4-5", MILLION | {"server_tool_use": {"web_search_requests": 3}}, "1.03"),
        ("openai", "gpt-audio", MILLION | {"input_token_details": {"audio": 10**6}}, "32"),
        ("openai", "gpt-4o", MILLION | {"imageInputTokens": 5}, "2.5"),
        ("google", "gemini-2.5-pro", {"inputTokens": 1000, "outputTokens": 0, "audioInputTokens": 9}, "0.00125"),
    ],
)
def test_tiers_lifetimes_and_modalities_have_their_rates(provider, model, usage, usd):
    assert report(provider, model, usage).total.cost_usd == Decimal(usd)


@pytest.mark.parametrize("model", ["gpt-realtime", "gemini-2.5-flash"])
def test_details_cost_what_the_price_library_says(model):
    tokens = Tokens(9000, 800, 3000, 0, 50)
    details = {"audioInputTokens": 4000, "cachedAudioInputTokens": 700, "imageInputTokens": 300}
    details["cachedImageInputTokens"] = 20
    theirs = calc_price(as_usage(tokens, details), model, genai_request_timestamp=MARCH).total_price
    assert BOOK.quote(ModelCall(None, None, model, tokens, details=details), MARCH).cost == theirs
    assert UNITS.keys() == DETAIL_FIELDS.keys()


@pytest.mark.parametrize(
    ("model", "usage", "payload", "reason"),
    [
        ("gpt-4o", MILLION | {"serviceTier": "scale"}, {}, "no price for this model in the service tier scale"),
        ("gpt-4o-audio-preview", MILLION | {"audioInputTokens": 1}, {}, "has no input_audio_mtok"),
        ("gpt-4o", None, {}, "the call reported no usage"),
        ("gpt-4o", None, {"noUsage": "its sender dropped attributes"}, "its sender dropped attributes"),
        (None, MILLION, {}, "the call names no model"),
    ],
)
def test_an_unpriced_call_shows_its_true_reason(model, usage, payload, reason):
    result = report("openai", model, usage, **payload)
    assert (result.total.cost_usd, result.invalid_usage) == (None, [])
    assert reason in result.as_json()["prices"][0]["unpriced"]
    assert reason in report_table(result)
    [line] = group_costs(rows("openai", model, usage, **payload), ["day"], BOOK).values()
    assert reason in line.as_json()["notes"][0]


def test_what_is_not_understood_is_priced_and_flagged():
    usage = MILLION | {"novel_tokens": 5, "idle_tokens": 0, "totalTokens": 2 * 10**6}
    total = report("openai", "gpt-4o", usage, warning="Attributes were dropped.").total
    assert total.cost_usd == Decimal("2.5")
    dropped, unknown, left_over = total.notes
    assert dropped.endswith("Attributes were dropped.")
    assert unknown.endswith(": novel_tokens.")
    assert "total exceeds" in left_over


def test_no_recorded_call_is_not_a_cost_of_zero():
    result = build_report("r", "completed", [], BOOK)
    assert result.as_json()["total"]["costUsd"] is None
    assert "n/a\n\nNote: No model call is recorded" in report_table(result)


def test_a_total_is_not_one_long_call():
    usage = {"inputTokens": 300_000, "outputTokens": 5000}
    model = ("anthropic", "claude-sonnet-4-5")
    assert report(*model, usage).total.cost_usd == Decimal("1.9125")
    of_ten = report(*model, usage, totalOf=10).total
    assert (of_ten.cost_usd, of_ten.priced_calls) == (Decimal("0.975"), 10)
    of_agui = report(*model, usage | {"provider": model[0], "model": model[1]}).total
    assert (of_agui.cost_usd, len(of_agui.notes)) == (Decimal("0.975"), 1)


def test_an_advisor_is_paid_at_its_own_price():
    advice = {"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 10**5, "output_tokens": 0}
    usage = {"input_tokens": 10**5, "output_tokens": 0, "iterations": [advice]}
    assert report("anthropic", "claude-haiku-4-5", usage).total.cost_usd == Decimal("0.6")


@pytest.mark.parametrize("time", [{"recordedAt": "2025-05-22T00:00:02.000Z"}, {"timestamp": 1747872002000}])
def test_a_row_that_was_dated_by_its_import_is_priced_at_its_own_time(time):
    imported = list(rows("openai", "o3", MILLION, at=MARCH.replace(microsecond=123_456), **time))
    assert group_costs(imported, ["tenant"], BOOK)["default",].cost_usd == 2  # A writer's own field is no time.
    imported = [msgspec.structs.replace(row, delivery_id="ingest.1") for row in imported]
    assert {day: line.cost_usd for (day,), line in group_costs(imported, ["day"], BOOK).items()} == {"2025-05-22": 10}
    assert report("openai", "o3", MILLION, **time).total.cost_usd == 2


def test_a_price_file_gives_tiers_and_other_rates():
    entry = {"model": "tiny", "input_mtok": 1, "output_mtok": 1}
    book = PriceBook(parse_price_file(json.dumps([entry, entry | {"service_tier": "flex", "input_audio_mtok": 9}])))
    audio = MILLION | {"audioInputTokens": 10**6}
    assert report("acme", "tiny", audio | {"serviceTier": "flex"}, book=book).total.cost_usd == 9
    assert report("acme", "tiny", audio, book=book).total.cost_usd is None
    with pytest.raises(PriceFileError, match="cache_write"):
        parse_price_file(json.dumps([entry | {"cache_write_1h_mtok": 2}]))
