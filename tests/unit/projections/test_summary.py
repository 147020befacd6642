"""A chat's summary: its times, its pending interrupts, and the status of its traces."""

import itertools

import pytest

from turnlog.projections import fold, summary
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.times import to_iso


def summarise(events):
    rows = [
        Row.of(event_type, payload, number, **dict(*columns))
        for number, (event_type, payload, *columns) in enumerate(events, 1)
    ]
    return fold(summary, rows).state


def asked(name, **more):
    return "interrupt.requested", {"interruptId": str(name), **more}


def answered(name, decision="approve"):
    return "interrupt.resolved", {"interruptId": str(name), "decision": decision}


def span(start_s, end_s, *, failed=False, parent="p", kind="internal", role=None, trace="t", **more):
    status = {"code": "error" if failed else "ok"}
    payload = {"traceId": trace, "parentSpanId": parent, "kind": kind, "role": role, "status": status, **more}
    columns = {
        "created_at_us": int(start_s * 1e6),
        "duration_ms": (end_s - start_s) * 1000,
        "severity": "error" if failed else "info",
    }
    return "otel.span", payload, columns


def root(start_s=0, end_s=10, **more):
    return span(start_s, end_s, parent=None, **more)


def test_the_times_are_the_earliest_and_the_latest():
    state = summarise(("note", {}, {"created_at_us": at_us}) for at_us in (5, 9, 1, 3))
    assert (state["firstAt"], state["lastAt"]) == (to_iso(1), to_iso(9))


@pytest.mark.parametrize("more", [{}, {"operationId": "o"}])
@pytest.mark.parametrize("left", [0, -1])
@pytest.mark.parametrize("count", [51, 200, 1200])
def test_a_chat_waits_until_the_last_of_many_interrupts_is_answered(count, left, more):
    names = list(range(count))
    events = [asked(name, **more) for name in names]
    last = names.pop(left)
    events += map(answered, names)
    assert summarise(events)["status"] == "waiting"
    settled = summarise([*events, answered(last)])
    assert (settled["status"], len(settled["interrupts"])) == ("active", 50)


def test_any_number_of_pending_approvals_fits_a_live_state():
    events = [asked(f"{number}{'é' * 2000}", operationId="o", timeoutAt="\0" * 2000) for number in range(2000)]
    assert len(to_json(summarise(events)).encode()) < 500_000


def test_a_run_that_is_retried_still_waits():
    events = [("RunStarted", {}), asked("i", operationId="o"), ("RunFailed", {}), ("RunRetried", {})]
    assert summarise([*events, answered("i", "aprove")])["status"] == "waiting"
    assert summarise(events)["status"] == "waiting"


TRACES = {
    "no root yet": ("active", [span(1, 2, failed=True), span(3, 4, role="model")]),
    "a root": ("completed", [root(), span(1, 2, role="model")]),
    "a failed root": ("failed", [root(failed=True), span(1, 2, role="model")]),
    "an agent that raised under an OK root": ("failed", [root(), span(1, 9, failed=True), span(2, 3, role="model")]),
    "a model call that failed last": ("failed", [root(), span(1, 9), span(2, 3, failed=True, role="model")]),
    "a failed tool": ("completed", [root(), span(1, 2, role="model"), span(3, 4, failed=True, role="tool")]),
    "a retried model call": ("completed", [root(), span(1, 2, failed=True), span(2, 4, role="model")]),
    "a retry with no usage": ("completed", [root(), span(1, 2, failed=True), span(3, 4)]),
    "a retry inside a call": ("completed", [root(), span(1, 5, role="model"), span(2, 3, failed=True)]),
    "a request that failed harmlessly": ("completed", [root(), span(8, 9, failed=True, kind="client")]),
    "a failure after the root": ("completed", [root(), span(9, 12, failed=True), span(11, 40, kind="consumer")]),
    "an answer after the root": ("failed", [root(), span(1, 9, failed=True), span(11, 12, role="model")]),
    "a remote parent": ("failed", [span(0, 9, failed=True, hasRemoteParent=True), span(1, 2)]),
    "the widest entry": ("completed", [span(0, 9, kind="consumer"), span(1, 2, failed=True, kind="server")]),
    "a root above an entry": ("completed", [root(), span(1, 20, failed=True, kind="server")]),
    "a later trace": ("completed", [root(failed=True), root(20, 21, trace="u"), span(30, 31, failed=True)]),
    "a later trace with no root": ("failed", [root(), span(20, 21, failed=True, kind="server", trace="u")]),
    "a later trace under way": ("active", [root(), span(20, 21, trace="u")]),
}


@pytest.mark.parametrize(("status", "spans"), TRACES.values(), ids=TRACES)
def test_a_trace_has_one_status_in_any_order_of_its_spans(status, spans):
    assert {summarise(order)["status"] for order in itertools.permutations(spans)} == {status}


def test_the_state_of_many_traces_is_small_and_outlasts_work_in_the_background():
    earlier = [root(-at_s, -at_s + 1, trace=str(at_s)) for at_s in range(2, 500)]
    background = [span(at_s, at_s + 1, role="model") for at_s in range(11, 500)]
    state = summarise([*earlier, span(1, 9, failed=True), root(), *background])
    assert state["status"] == "failed"
    assert len(to_json(state)) < 2000


def test_a_run_and_a_pending_interrupt_go_before_a_trace():
    assert summarise([("RunStarted", {}), root()])["status"] == "active"
    assert summarise([("RunFailed", {}), root()])["status"] == "failed"
    assert summarise([asked("i"), root()])["status"] == "waiting"
    assert summarise([asked("i"), root(), answered("i")])["status"] == "completed"


def test_the_failure_of_a_tools_span_counts_once():
    events = [span(1, 2, failed=True, role="tool"), ("tool.failed", {}, {"id": "00f067aa0ba902b7.ended"})]
    assert summarise(events)["errors"] == 1
    assert summarise([*events, ("tool.failed", {}, {"id": "mine.ended"})])["errors"] == 2


def failed(name, parent, end_s, message):
    event_type, payload, columns = span(0, end_s, failed=True, parent=parent)
    return event_type, payload | {"status": {"code": "error", "message": message}}, columns | {"id": name}


@pytest.mark.parametrize(
    ("spans", "errors"),
    [
        ([("a", "b", 5, "refused"), ("b", "c", 5.1, "step failed"), ("c", None, 5.2, "agent failed")], 1),
        ([("a", "b", 1, "refused"), ("b", "c", 5, "refused"), ("c", None, 9, "")], 1),
        ([("a", "c", 5, "refused"), ("b", "c", 5, "timed out"), ("c", None, 5, "agent failed")], 2),
        ([("a", "b", 1, "refused"), ("b", None, 9, "out of steps")], 2),
    ],
)
def test_a_failure_that_climbs_through_spans_counts_once_in_any_order(spans, errors):
    for order in itertools.permutations(spans):
        assert summarise(failed(*each) for each in order)["errors"] == errors


def test_the_state_of_many_failed_spans_is_small():
    pairs = [(failed(f"a{n}", f"b{n}", n, "no"), failed(f"b{n}", "c", n, "no")) for n in range(1, 500)]
    state = summarise(itertools.chain.from_iterable(pairs))
    assert state["errors"] == 499
    assert len(to_json(state)) < 4000
