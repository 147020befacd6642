"""Kept rows give the bill that their whole rows gave, and hold no text."""

import json
from datetime import UTC, datetime
from itertools import combinations

import pytest
from msgspec.structs import replace

from support.costs import group_costs
from support.span_calls import RANDOM, SESSIONS, call, kickoff
from support.spans import EPOCH_S, logged, request, span
from turnlog.projections.cost.counting import CallCounter
from turnlog.projections.cost.keeping import kept_row
from turnlog.projections.cost.pricing.models import _is_local, _provider_at, plainest_address
from turnlog.projections.cost.pricing.prices import PriceBook
from turnlog.schemas import Row
from turnlog.schemas.meanings.spend import CALL_TYPES, KEPT_SPAN

MARKER = "ann@example.org"
BOOK = PriceBook()
USAGE = {"inputTokens": 100, "outputTokens": 10}
MODEL = {"provider": "openai", "modelId": "gpt-4o"}


def call_rows(log):
    return [row for chat_id in log.chat_ids() for row in log.iterate(chat_id, types=CALL_TYPES)]


def bill(rows):
    spans = [row for row in rows if row.event_type in ("otel.span", KEPT_SPAN)]
    recorded = [row for row in rows if row.event_type not in ("otel.span", KEPT_SPAN)]
    counter = CallCounter("default", lambda row: row, lambda _: [], lambda _: [])
    groups = group_costs(counter.calls(spans, recorded), ["chat", "day", "model"], BOOK)
    return {
        key: (line.tokens, line.cost_usd, line.priced_calls, line.unpriced_calls, line.warnings.total())
        for key, line in groups.items()
    }


def assert_removal_changes_nothing(rows):
    """Remove every choice of the rows' chats in turn."""
    chat_ids = {row.chat_id for row in rows}
    for size in range(1, len(chat_ids) + 1):
        for removed in combinations(chat_ids, size):
            left = [kept_row(row, row) if row.chat_id in removed else row for row in rows]
            assert bill([row for row in left if row]) == bill(rows)
    assert MARKER not in repr([kept_row(row, row) for row in rows])


@pytest.mark.parametrize("name", SESSIONS)
def test_twins_and_repeats_count_as_before(name):
    scopes, spans, _ = SESSIONS[name]
    requests = [request(each, scope=f"{MARKER} {scope}") for scope, each in zip(scopes, spans, strict=True)]
    assert_removal_changes_nothing(call_rows(logged(*requests)))


@pytest.mark.parametrize(
    ("span_has", "row_has", "seconds"), [(RANDOM, RANDOM, 500), (None, "r1", 2), ("r1", "r2", 2), (MARKER, MARKER, 50)]
)
def test_a_runs_record_and_its_span_count_as_before(span_has, row_has, seconds):
    log = logged(request(call(1, None, 100, span_has)))
    payload = {"model": MODEL, "responseId": row_has, "response": {"usage": USAGE}}
    log.write(
        "harness.model.responded", payload, chat_id="run", created_at=datetime.fromtimestamp(EPOCH_S + seconds, UTC)
    )
    assert_removal_changes_nothing(call_rows(log))


def test_a_crews_running_total_is_cut_by_a_run_that_was_removed():
    assert_removal_changes_nothing(call_rows(logged(request(kickoff(1, 2, 1000), kickoff(2, 4, 2500)))))


ADVICE = {"type": "advisor_message", "model": "claude-opus-4-1", "input_tokens": 5, "output_tokens": 7, "x": MARKER}
CACHE = {"cache_creation_input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 9}}
USAGES = {
    "plain": USAGE,
    "a tier": {"prompt_tokens": 100, "completion_tokens": 10, "service_tier": "flex"},
    "a cache's lifetime": {"input_tokens": 1, "output_tokens": 1} | CACHE,
    "an advisor": {"input_tokens": 1, "output_tokens": 1, "iterations": [ADVICE]},
    "audio": {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"audio_tokens": 40}},
    "an unknown count": USAGE | {MARKER: 3},
    "text for a count": USAGE | {"cachedInputTokens": MARKER},
    "a larger total": USAGE | {"totalTokens": 500},
    "none": None,
}
MODELS = [
    MODEL,
    {"provider": "anthropic", "modelId": "claude-sonnet-4-5"},
    {"provider": "openai", "modelId": "gemini-2.5-pro", "server": f"https://{MARKER}:pw@gateway.example/{MARKER}"},
    {"provider": "openai", "modelId": "gpt-5", "server": f"https://api.openai.com/v1?user={MARKER}"},
]


@pytest.mark.parametrize("name", USAGES)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["modelId"])
def test_all_that_a_price_depends_on_stays_and_no_text_does(name, model):
    texts = dict.fromkeys(["stepPath", "callId", "responseId", "warning", "noUsage", "prompt"], MARKER)
    payload = texts | {"model": model | {"x": MARKER}, "response": {"usage": USAGES[name], "text": MARKER}}
    recorded = Row.of("harness.model.responded", payload, id=MARKER, actor_id=MARKER, created_at_us=EPOCH_S * 10**6)
    assert_removal_changes_nothing([recorded])

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": model["provider"],
        "gen_ai.request.model": model["modelId"],
        "server.address": model.get("server", ""),
        "gen_ai.usage.raw": json.dumps(USAGES[name]),
        "gen_ai.prompt.0.content": MARKER,
    }
    rows = call_rows(logged(request(span(1, None, attributes, name=MARKER))))
    assert bill(rows)
    assert_removal_changes_nothing(rows)


def test_forks_failures_and_imported_times_count_as_before():
    responded = {"model": MODEL, "response": {"usage": USAGE}}
    ended = {"model": MODEL, "mayBeBilled": True, "error": {"causeCode": "ProcessEnded", "message": MARKER}}
    payloads = [
        ("responded", responded | {"inheritedFrom": {"runId": "origin"}}),
        ("responded", responded | {"callId": "lived"}),
        ("failed", ended | {"callId": "lived"}),
        ("failed", ended | {"callId": "died"}),
        ("failed", {"model": MODEL}),
        ("responded", responded | {"recordedAt": "2025-05-22T10:00:00Z"}),
    ]
    rows = [
        Row.of(f"harness.model.{end}", payload, number, created_at_us=EPOCH_S * 10**6 + 1, delivery_id="import")
        for number, (end, payload) in enumerate(payloads, 1)
    ]
    assert [line[2:4] for line in bill(rows).values()] == [(1, 0), (1, 1)]
    assert_removal_changes_nothing(rows)


@pytest.mark.parametrize("chat_id", ["chat", None])
def test_a_resend_after_an_expiry_counts_once_but_another_call_with_its_id_counts_too(chat_id):
    first = Row.of(
        "harness.model.responded", {"model": MODEL, "response": {"usage": USAGE}}, id="same", chat_id=chat_id
    )
    other = replace(first, payload_json=first.payload_json.replace("100", "200"))
    kept = kept_row(first, first)
    assert bill([kept, first]) == bill([kept, kept]) == bill([first])
    assert bill([kept, other]) == bill([first, replace(other, id="other")])


def test_a_span_whose_attributes_are_lost_keeps_the_usage_that_the_importer_read():
    [row, *_] = rows = call_rows(logged(request(call(1, None, 100))))
    note = json.dumps({"content": "0" * 64, "artifacts": [[["attributes"], "0" * 64]]})
    lost = replace(row, payload_json=json.dumps(row.payload | {"attributes": "artifact://"}), offloaded=note)
    assert bill([kept_row(lost, lost)]) == bill(rows)


@pytest.mark.parametrize("event_type", CALL_TYPES)
def test_a_row_that_cannot_be_read_stays_as_a_call_without_a_price(event_type):
    row = replace(Row.of(event_type), payload_json=f'{{"{MARKER}": ')
    [(_, cost, priced, unpriced, _)] = bill([kept_row(row, row)]).values()
    assert (cost, priced, unpriced) == (None, 0, 1)


@pytest.mark.parametrize(
    "server",
    ["api.openai.com", "https://api.groq.com/openai/ann", "http://ann.local:1", "https://ann:x@a.example/ann", "[ann"],
)
def test_a_servers_address_is_cut_to_what_decides_the_price(server):
    plain = plainest_address(server)
    assert "ann" not in plain
    assert (_provider_at(plain), _is_local(plain)) == (_provider_at(server), _is_local(server))
