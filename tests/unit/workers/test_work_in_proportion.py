"""The sink, the checkpointer and the projector do about ten times the work for ten times the input."""

import gc
import time
import tracemalloc
from random import Random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from support.awkward import SHAPES, awkward_events
from support.projector import Clock, Projector
from support.samples import event
from support.work import assert_in_proportion, counted
from turnlog.integrity.checkpoint import Position
from turnlog.integrity.stamping import Head, stamp
from turnlog.projections import BUILT_IN
from turnlog.projections.cost.pricing import prices
from turnlog.runtime import Settings
from turnlog.runtime.metrics import REGISTRY
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.block import Block, RowColumns
from turnlog.schemas.records.row import RowRecord
from turnlog.sinks import checkpointer
from turnlog.sinks.postgres import tables
from turnlog.sinks.postgres.usage_metrics import UsageMetrics


def names(size, random):
    return [random.randbytes(8).hex() for _ in range(50 * size)]


def keys_of_a_large_config(size, random):
    yield "config.updated", {"config": dict.fromkeys(names(size, random), 1)}
    for number in range(size):
        yield "config.updated", {"config": {"n": number}}


def attempts_of_a_step(size, random):
    for number in random.sample(range(7 * size), 7 * size):
        yield "StepAttemptStarted", {"stepPath": "s", "attempt": number}


def branches_of_a_group(size, random):
    for _ in range(size):
        yield "ParallelBranchScheduled", {"groupId": "g", "branchId": random.randbytes(500).hex()}


def cuts_of_a_long_message(size, random):
    yield "content.delta", {"messageId": "m", "delta": "x" * 1000 * size}
    for _ in range(size):
        yield "stream.truncated", {"messageId": "m", "keepChars": 1000 * size}


def many_types(size, random):
    for _ in range(size):
        yield random.randbytes(250).hex(), {}


def many_fields_of_usage(size, random):
    usage = {"inputTokens": 1, "outputTokens": 1} | dict.fromkeys(names(size // 10, random), 1)
    yield "harness.model.responded", {"model": {"modelId": "gpt-4o"}, "response": {"usage": usage}}


OWN_SHAPES = {
    shape.__name__: shape
    for shape in (
        keys_of_a_large_config,
        attempts_of_a_step,
        branches_of_a_group,
        cuts_of_a_long_message,
        many_types,
        many_fields_of_usage,
    )
}
SHAPES_OF_ONE_LARGE_ENTITY = (
    "step_with_many_artifacts",
    "ends_of_a_large_tool_call",
    "keys_of_a_large_config",
    "branches_of_a_group",
    "cuts_of_a_long_message",
)
every_shape = pytest.mark.parametrize("shape", [*SHAPES, *OWN_SHAPES])


def batches_of(shape, size, rows_per_batch):
    if shape in SHAPES:
        events = awkward_events(shape, size)
    else:
        made = enumerate(OWN_SHAPES[shape](size, Random(0)))
        events = [event(f"e{place:08}", to_json(payload), event_type=name) for place, (name, payload) in made]
    heads = {(each.tenant_id, each.chat_id): Head() for each in events}
    rows = [verdict for verdict in stamp(heads, {}, events).verdicts if isinstance(verdict, RowRecord)]
    return [RowColumns.of(rows[start : start + rows_per_batch]) for start in range(0, len(rows), rows_per_batch)]


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.mark.parametrize(
    ("shape", "rows_per_batch"),
    [
        *[(shape, 10_000) for shape in [*SHAPES, *OWN_SHAPES]],
        *[(shape, 4) for shape in SHAPES_OF_ONE_LARGE_ENTITY],
    ],
)
def test_the_projector(shape, rows_per_batch, monkeypatch, clock):
    def work_at(size):
        projector = Projector(monkeypatch, BUILT_IN)
        batches = [list(batch.as_rows()) for batch in batches_of(shape, size, rows_per_batch)]
        with counted() as work:
            for rows in batches:
                projector.take(rows)
            projector.settle(clock)
        projector.assert_equal_to_folds()
        if shape == "deltas_of_a_long_message":
            work.allocated_bytes = 0  # CPython extends a string in place only while no tracer is set.
        return work

    assert_in_proportion(work_at, size=20 if rows_per_batch == 4 else 10)


@every_shape
def test_the_sink(shape, monkeypatch):
    monkeypatch.setattr(tables.log_table, "append_rows", lambda connection, types, values: list(values))
    monkeypatch.setattr(
        tables, "_LARGE_CHARS", 0
    )  # Rows of both sizes then get a fingerprint, which is the dearer way.
    result = SimpleNamespace(fetchall=lambda: [(0,)], rowcount=0)
    connection = SimpleNamespace(execute=lambda *statement, **options: result)
    UsageMetrics(Settings()).note(responses("first", ["gpt-4o"]))  # The prices are slow to load while work is counted.

    def work_at(size):
        usage = UsageMetrics(Settings())
        batches = batches_of(shape, size, 50)
        with counted() as work:
            for rows in batches:
                usage.note(tables.write_rows(connection, rows))
        return work

    assert_in_proportion(work_at, size=5)


@every_shape
def test_the_checkpointer(shape):
    def work_at(size):
        start = Position(topic_id="topic", next_offset=0)
        series = checkpointer._Series(name="series", signed=start, next_offset=0, oldest_offset=0)
        blocks = [Block(expected_offset=0, input_offset=0, rows=rows) for rows in batches_of(shape, size, 4)]
        with counted() as work:
            for block in blocks:
                series.note(block)
            series.stretches()
        return work

    assert_in_proportion(work_at)


def responses(tenant_id, model_ids, **payload):
    usage = {"inputTokens": 1_000_000, "outputTokens": 0}
    plain = event(tenant_id=tenant_id, event_type="harness.model.responded")
    payloads = [{"model": {"modelId": each}, "response": {"usage": usage}, **payload} for each in model_ids]
    return RowColumns.of([RowRecord(1, b"", b"", replace(plain, payload_json=to_json(each))) for each in payloads])


def test_a_flood_of_new_models_is_not_looked_up_and_leaves_the_others_priced(monkeypatch, clock):
    looked_up = []
    find_model = prices.find_model
    monkeypatch.setattr(prices, "find_model", lambda *names: looked_up.append(names) or find_model(*names))
    monkeypatch.setattr(time, "thread_time", lambda: 0.01 * len(looked_up))
    monkeypatch.setattr("turnlog.runtime.metrics._tenants", set())
    usage = UsageMetrics(Settings())
    usage.note(responses("flooding", ["gpt-4o", *[f"model-{number}" for number in range(1000)], "gpt-4o"]))
    assert len(looked_up) < 20
    usage.note(responses("beside", ["gpt-4o-mini"]))
    assert REGISTRY.get_sample_value("turnlog_tenant_skipped_calls_total", {"tenant": "flooding"}) > 980
    assert REGISTRY.get_sample_value("turnlog_tenant_cost_usd_total", {"tenant": "flooding"}) == 5
    assert REGISTRY.get_sample_value("turnlog_tenant_cost_usd_total", {"tenant": "beside"}) == 0.15


def test_the_metrics_keep_nothing_of_long_names():
    usage = UsageMetrics(Settings())
    usage.note(responses("long", ["gpt-4o"]))
    tracemalloc.start()
    for number in range(10):
        name = f"{number}{'x' * 250_000}"
        odd_usage = {"usage": {"inputTokens": 1, "outputTokens": 1, name: 1}}
        usage.note(responses("long", [name], responseId=name, response=odd_usage))
    del name, odd_usage
    gc.collect()
    kept_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept_bytes < 200_000


def test_a_call_that_the_metrics_cannot_read_is_left_out(monkeypatch):
    monkeypatch.setattr("turnlog.sinks.postgres.usage_metrics.model_call", lambda row: 1 / 0)
    monkeypatch.setattr("turnlog.runtime.metrics._tenants", set())
    UsageMetrics(Settings()).note(responses("unread", ["gpt-4o"]))
    assert REGISTRY.get_sample_value("turnlog_tenant_events_total", {"tenant": "unread"}) == 1
