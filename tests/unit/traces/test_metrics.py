from support.spans import read, request, span
from turnlog.runtime import Settings
from turnlog.runtime.metrics import REGISTRY
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.records.row import RowRecord
from turnlog.sinks.postgres import usage_metrics
from turnlog.sinks.postgres.usage_metrics import UsageMetrics


def call(number, tokens_in, more, **fields):
    usage = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": 1}
    return span(number, None, usage | more, **fields)


def test_the_token_counter_leaves_out_twins_and_totals():
    spans = [
        call(1, 100, {"gen_ai.response.id": "r1"}),
        call(2, 100, {"gen_ai.response.id": "r1"}, trace=2),
        call(3, 100, {"gen_ai.response.id": "r2"}),
        call(4, 100, {}),
        call(5, 200, {"gen_ai.operation.name": "invoke_agent"}),
    ]
    events = [event for _, event in read(request(*spans), tenant_id="counted")]
    UsageMetrics(Settings()).note(RowColumns.of([RowRecord(1, b"", b"", event) for event in events]))
    assert REGISTRY.get_sample_value("turnlog_tenant_tokens_total", {"tenant": "counted", "direction": "input"}) == 200


def test_a_long_trace_is_remembered_for_as_long_as_it_makes_calls(monkeypatch):
    monkeypatch.setattr(usage_metrics, "_REMEMBERED_MARKS", 6)
    for count in range(1, 12):
        tenant_id = f"long-{count}"
        spans = [call(number, number, {"gen_ai.response.id": f"r{number}"}) for number in range(1, count + 1)]
        spans.append(call(99, 1000, {"gen_ai.operation.name": "invoke_agent"}))
        events = [event for _, event in read(request(*spans), tenant_id=tenant_id)]
        UsageMetrics(Settings()).note(RowColumns.of([RowRecord(1, b"", b"", event) for event in events]))
        counted = REGISTRY.get_sample_value("turnlog_tenant_tokens_total", {"tenant": tenant_id, "direction": "input"})
        assert counted == sum(range(count + 1))
