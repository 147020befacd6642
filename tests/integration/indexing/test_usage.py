"""The usage index gives the costs that the log gives, whether it is empty, behind or up to date."""

import random
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.costs import group_costs
from support.indexing import as_role
from support.span_calls import RANDOM, SESSIONS, call, kickoff
from support.spans import EPOCH_S, read, request
from support.stacks import eventually
from turnlog.operations.indexing import usage
from turnlog.operations.indexing.indexer import Indexer
from turnlog.operations.removal.erasure import part_request
from turnlog.projections.cost.pricing.prices import PriceBook
from turnlog.readers.queries.selection import Selection
from turnlog.readers.usage import costs
from turnlog.readers.usage.queue import stale_chats
from turnlog.runtime.artifacts import ArtifactStore, split_event
from turnlog.runtime.postgres.tables.stale_chats import is_queued
from turnlog.schemas import InvalidEventError
from turnlog.schemas.indexes import USAGE_REMOVALS
from turnlog.schemas.records.removal import EXPIRED, Part
from turnlog.schemas.times import to_datetime

BY = ["chat", "day", "model"]
BOOK = PriceBook()
EPOCH_US = EPOCH_S * 10**6
GPT = {"provider": "openai", "modelId": "gpt-4o"}
# Their rates change with the context's length, and with the time of day.
MODELS = [
    GPT,
    {"provider": "google", "modelId": "gemini-2.5-pro"},
    {"provider": "deepseek", "modelId": "deepseek-chat"},
    {"provider": "nobody", "modelId": "odd \x00 name"},
]
calls_of = costs.calls_of


@pytest.fixture(autouse=True)
def never_from_the_log_alone(stored, monkeypatch):
    """Have every read use the index, since the log alone would agree with itself."""
    index(stored)
    monkeypatch.setattr(costs, "calls_of", None)


def index(stored, turns=None):
    settings = as_role(stored.cluster.settings, "turnlog_indexer")
    calls = usage.UsageIndex(settings)
    stored.connection.execute("UPDATE turnlog_stale_chats SET new_rows = 0")
    with closing(Indexer(settings, [usage.UsageRemovals(calls), calls])) as indexer:
        if turns is None:
            eventually(lambda: not indexer.give_turns() and not stale_chats(selection_of(stored), 10))
        for _ in range(turns or 0):
            indexer.give_turns()


def selection_of(stored):
    return Selection(stored.database, stored.tenant)


def assert_exact(stored):
    from_the_log = group_costs(calls_of(selection_of(stored), stored.log.resolve, None, None), BY, BOOK)
    assert stored.log.costs(BY) == from_the_log
    assert stored.log.costs(["tenant"]) == group_costs(
        calls_of(selection_of(stored), stored.log.resolve, None, None), ["tenant"], BOOK
    )
    return from_the_log


def assert_the_view_agrees(stored):
    lines = assert_exact(stored).values()
    query = (
        "SELECT coalesce(sum(input_tokens), 0), coalesce(sum(cached_tokens), 0) FROM turnlog_usage WHERE tenant_id = %s"
    )
    expected = (sum(line.tokens.input for line in lines), sum(line.tokens.cached for line in lines))
    assert stored.database.fetch(query, [stored.tenant]) == [expected]


def all_in_the_index(stored):
    query = """
        SELECT call::text FROM turnlog_calls AS call WHERE tenant_id = %(tenant)s
        UNION ALL SELECT record FROM turnlog_call_records WHERE tenant_id = %(tenant)s
    """
    return repr(stored.database.fetch(query, {"tenant": stored.tenant}))


def span_events(stored, span, scope=None):
    return [replace(event, tenant_id=stored.tenant) for _, event in read(request(span, scope=scope))]


def response(stored, chat_id, tokens_in, at_us=None, model=GPT, **fields):
    tokens = {"inputTokens": tokens_in, "outputTokens": tokens_in // 10} | fields.pop("usage", {})
    payload = {"model": model, "response": {"usage": tokens}} | fields
    return stored.event(chat_id, "harness.model.responded", payload, at_us)


@pytest.mark.parametrize("name", SESSIONS)
def test_twins_that_are_indexed_one_by_one(stored, name):
    scopes, spans, expected = SESSIONS[name]
    for scope, span in reversed(list(zip(scopes, spans, strict=True))):
        stored.store(span_events(stored, span, scope))
        assert_exact(stored)
        index(stored)
        assert_the_view_agrees(stored)
    lines = stored.log.costs(["tenant"]).values()
    figures = [(each.priced_calls, each.unpriced_calls, each.tokens.input, each.tokens.cached) for each in lines]
    assert figures == ([expected] if any(expected) else [])


def random_batches(stored, rng):
    """Return lists of events: calls that are recorded, traced or both, failures, totals, and a crew's runs."""
    batches = [span_events(stored, kickoff(900, 2, 1000)), span_events(stored, kickoff(901, 4, 2500))]
    for number in range(1, 30):
        second = number * 7000
        at_us = EPOCH_US + (second + 1) * 10**6
        tokens_in = rng.choice([100, 200_000, 200_001, rng.randrange(10, 400_000)])
        response_id = rng.choice([None, f"r{number}", f"{RANDOM}{number}"])
        chat_id = rng.choice(["a", "b", None])
        more = rng.choice([{}, {}, {"totalOf": 3}, {"usage": {"webSearches": 2}}, {"warning": "a \x00 warning"}])
        for trace in rng.sample(range(6), rng.choice([0, 0, 1, 2])):
            span = call(
                number * 10 + trace, rng.choice([None, 999]), tokens_in, response_id, during=(second, second + 1)
            )
            batches.append(span_events(stored, span | {"traceId": f"{trace + 1:032x}"}, f"scope {trace}"))
        for _ in range(rng.randrange(4)):
            fields = {"responseId": response_id, "callId": f"call {number}", **more}
            batches.append([response(stored, chat_id, tokens_in, at_us, rng.choice(MODELS), **fields)])
        if rng.random() < 0.1:
            failure = {"callId": f"call {number}", "mayBeBilled": True, "error": {"causeCode": "ProcessEnded"}}
            batches.append([stored.event(rng.choice(["a", "c"]), "harness.model.failed", failure, at_us)])
    rng.shuffle(batches)
    return batches


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_writes_removals_and_turns(stored, seed, monkeypatch):
    monkeypatch.setattr(usage, "_ROWS_PER_TURN", 3)
    monkeypatch.setattr("turnlog.runtime.postgres.log_table.reading.search._ROWS_PER_PAGE", 2)
    rng = random.Random(seed)
    for events in random_batches(stored, rng):
        stored.store(events)
        if rng.random() < 0.03 and events[0].chat_id:
            stored.remove(events[0].chat_id, EXPIRED)
        if rng.random() < 0.2:
            assert_exact(stored)
            index(stored, turns=1)
    assert_exact(stored)
    index(stored)
    assert_the_view_agrees(stored)


def assert_each_period_is_exact(stored, bounds_s, calls):
    """Cut time at each bound, and expect the same costs from the log as from the index, and so many calls in all."""
    index(stored)
    for bound in (to_datetime(EPOCH_US + int(second * 10**6)) for second in bounds_s):
        counted = 0
        for since, before in ((None, bound), (bound, None)):
            from_the_log = group_costs(calls_of(selection_of(stored), stored.log.resolve, since, before), BY, BOOK)
            assert from_the_log == stored.log.costs(BY, since=since, before=before)
            counted += sum(line.priced_calls + line.unpriced_calls for line in from_the_log.values())
        assert counted == calls


def test_a_span_and_a_runs_record_on_two_sides_of_a_periods_bound_count_once(stored):
    stored.store(span_events(stored, call(1, None, 100, "r1", during=(0, 10))))
    stored.store([response(stored, "run", 100, EPOCH_US + 10 * 10**6, responseId="r1")])
    assert_each_period_is_exact(stored, [-1, 5, 11], calls=1)


@pytest.mark.parametrize("later_s", [1, 90 * 86_400])
def test_spans_of_two_traces_on_two_sides_of_a_periods_bound_count_once(stored, later_s):
    stored.store(span_events(stored, call(1, None, 100, RANDOM, during=(0, 2)), "a"))
    stored.store(span_events(stored, call(2, None, 100, RANDOM, during=(later_s, later_s + 1), trace=2), "b"))
    assert_each_period_is_exact(stored, [0.5], calls=1)


def test_a_span_and_its_child_on_two_sides_of_a_periods_bound_count_once(stored):
    for span in (call(1, None, 100, during=(0, 9)), call(2, 1, 100, during=(6, 7))):
        stored.store(span_events(stored, span))
    assert_each_period_is_exact(stored, [5], calls=1)


def test_a_mistaken_failure_and_the_calls_end_on_two_sides_of_a_periods_bound_count_once(stored):
    for call_id in ("lived", "died"):
        failure = {"callId": call_id, "model": GPT, "mayBeBilled": True, "error": {"causeCode": "ProcessEnded"}}
        stored.store([stored.event("run", "harness.model.failed", failure, EPOCH_US + 1)])
    stored.store([response(stored, "run", 100, EPOCH_US + 10 * 10**6, callId="lived")])
    assert_each_period_is_exact(stored, [5], calls=2)


def test_a_resend_of_an_expired_call_in_a_later_period_counts_once(stored):
    event = response(stored, "c", 100, EPOCH_US + 1)
    stored.store([event])
    stored.remove("c", EXPIRED)
    stored.store([replace(event, created_at_us=EPOCH_US + 10 * 10**6)])
    assert_each_period_is_exact(stored, [5], calls=1)


def test_calls_of_one_day_keep_their_own_rates(stored):
    hours = [EPOCH_US + hour * 3600 * 10**6 for hour in range(24)]
    sizes = (100, 128_001, 200_000, 200_001)
    stored.store([response(stored, "c", size, at_us, model) for at_us in hours for size in sizes for model in MODELS])
    index(stored)
    assert_exact(stored)
    [line] = stored.log.costs(["tenant"], since=to_datetime(hours[1]), before=to_datetime(hours[3])).values()
    assert line.priced_calls + line.unpriced_calls == 2 * len(sizes) * len(MODELS)


def test_a_corrected_price_corrects_the_past(stored, tmp_path):
    stored.store([response(stored, "c", 1_000_000, EPOCH_US)])
    index(stored)
    (tmp_path / "prices.json").write_text('[{"model": "gpt-4o", "input_mtok": 1, "output_mtok": 5}]')
    assert stored.log.costs(["tenant"], prices=tmp_path / "prices.json")[stored.tenant,].cost_usd == Decimal("1.5")
    assert stored.log.costs(["tenant"], since="7d") == {}


def test_a_new_call_of_a_long_chat_leaves_its_other_calls_alone(stored):
    versions = "SELECT DISTINCT xmin::text FROM turnlog_calls WHERE tenant_id = %s"
    for count in (1, 2):
        stored.store([response(stored, "c", 100) for _ in range(5)])
        index(stored)
        assert len(stored.database.fetch(versions, [stored.tenant])) == count


def test_an_erasure_keeps_the_bill_and_no_text(stored):
    marker = "ann@example.org"
    stored.store([response(stored, "c", 100, EPOCH_US, GPT | {"server": f"https://x/{marker}"}, warning=marker)])
    stored.store(span_events(stored, call(1, None, 300, marker, name=marker)))
    index(stored)
    assert marker in all_in_the_index(stored)
    before = stored.log.costs(["tenant"])[stored.tenant,].cost_usd
    for chat_id in list(stored.log.chat_ids()):
        stored.remove(chat_id)
    index(stored)
    assert marker not in all_in_the_index(stored)
    assert stored.log.costs(["tenant"])[stored.tenant,].cost_usd == before


def test_an_erased_call_of_no_chat_keeps_its_bill_and_no_text(stored):
    indexed, never_stored = (response(stored, None, 100, warning="ann@example.org") for _ in range(2))
    stored.store([indexed])
    index(stored)
    assert "ann@" in all_in_the_index(stored)
    stored.store([never_stored, part_request(stored.tenant, Part(event_ids=[indexed.id, never_stored.id]), "test")])
    assert is_queued(stored.database, USAGE_REMOVALS, stored.tenant, "")
    assert stored.log.costs(["tenant"])[stored.tenant,].priced_calls == 2
    index(stored)
    assert "ann@" not in all_in_the_index(stored)
    assert_the_view_agrees(stored)


def test_a_trace_whose_first_page_fills_a_turn(stored, monkeypatch):
    monkeypatch.setattr(usage, "_ROWS_PER_TURN", 2)
    monkeypatch.setattr("turnlog.runtime.postgres.log_table.reading.search._ROWS_PER_PAGE", 2)
    stored.store([event for number in (1, 2, 3) for event in span_events(stored, call(number, None, 100 * number))])
    index(stored, turns=1)
    assert not stale_chats(selection_of(stored), 10)
    assert_the_view_agrees(stored)


def test_a_payload_with_a_time_before_the_year_1(stored):
    event = response(stored, "c", 100, EPOCH_US + 1, timestamp="0001-01-01T00:00:00+14:00")
    stored.store([replace(event, attributes={"delivery_id": "import"})])
    index(stored, turns=1)
    assert_the_view_agrees(stored)


def test_an_offloaded_span_waits_for_a_store_that_is_not_mounted(stored):
    stored.store(span_events(stored, call(1, None, 100, more={"input.value": "long " * 200_000})))
    store = Path(stored.cluster.settings.artifact_url)
    away = store.rename(store.with_name("away"))
    try:
        index(stored, turns=1)
    finally:
        away.rename(store)
    assert stale_chats(selection_of(stored), 10)
    index(stored)
    assert_the_view_agrees(stored)


def test_a_span_whose_artifact_is_no_json_counts_by_what_its_row_has(stored):
    events = span_events(stored, call(1, None, 100, more={"input.value": "long " * 200_000}))
    [event] = [each for each in events if each.event_type == "otel.span"]
    event, artifacts = split_event(event)
    name = next(iter(artifacts))
    digest = name.rpartition("/")[2]
    broken = sha256(b"\xff{").hexdigest()
    ArtifactStore.of(stored.cluster.settings).write_file(name.replace(digest, broken), b"\xff{")
    note = event.attributes["offloaded"].replace(digest, broken)
    stored.store([replace(event, attributes=event.attributes | {"offloaded": note})])
    index(stored, turns=1)
    assert not stale_chats(selection_of(stored), 10)
    assert stored.log.costs(["tenant"])[stored.tenant,].tokens.input == 100


def test_models_have_their_calls_failures_and_latencies(stored):
    def start(call_id, second):
        payload = {"callId": call_id, "request": {"model": "gpt-4o"}}
        return stored.event("run", "harness.model.called", payload, EPOCH_US + second * 10**6)

    dated = GPT | {"modelId": "gpt-4o-2024-08-06"}
    stored.store([start("1", 0), start("2", 1)])
    stored.store([response(stored, "run", 100, EPOCH_US + 4 * 10**6, dated, callId="1")])
    stored.store([stored.event("run", "harness.model.failed", {"callId": "2"}, EPOCH_US + 3 * 10**6)])
    failed = {"status": {"code": 2}}
    spans = [
        call(1, None, 0, during=(1, 3), **failed),  # The run has recorded this failure too.
        call(2, None, 0, during=(100, 101), **failed),
        call(3, 2, 0, during=(100, 101), **failed),
        call(4, None, 500, during=(200, 203)),
    ]
    for span in spans:
        stored.store(span_events(stored, span))
    index(stored)
    assert stored.log.model_stats() == [("gpt-4o", 4, 2, 2000, 4000, 4000)]
    assert stored.log.model_stats(since=datetime.fromtimestamp(EPOCH_S + 150, UTC)) == [
        ("gpt-4o", 1, 0, 3000, 3000, 3000)
    ]


def test_an_unknown_grouping_lists_the_known_ones(stored):
    with pytest.raises(InvalidEventError, match="'users'; use tenant, chat, day, model, user, session or tag:NAME"):
        stored.log.costs(["users"])


def test_calls_have_their_chats_labels_before_and_after_they_are_indexed(stored):
    stored.store([response(stored, chat_id, 100) for chat_id in ("labelled", "labelled", "bare")])
    stored.connection.execute(
        """INSERT INTO turnlog_entities (
            generation, first_sequence_number, sequence_number, listed_at,
            tenant_id, projection, chat_id, key, user_id, tags
        ) VALUES (1, 1, 1, now(), %s, 'summary', 'labelled', '', 'ann', '{"it''s 100%%": "yes"}')""",
        [stored.tenant],
    )
    for _ in ("stale", "indexed"):
        found = stored.log.costs(["user", "session", "tag:it's 100%"])
        assert {key: line.priced_calls for key, line in found.items()} == {("", "", ""): 1, ("ann", "", "yes"): 2}
        index(stored)
