"""Erasure and expiry leave the bill as it was."""

import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.erasure import places_with, turn, write_spans
from support.span_calls import kickoff
from support.spans import EPOCH_S, request, trace_id
from support.stacks import eventually
from turnlog.operations.removal.erasure import Eraser, erasure_request, is_clean
from turnlog.operations.removal.retention import Policy, expire
from turnlog.operations.tenancy.tenants import grant_analyst
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.readers.queries.call_rows import CallRows
from turnlog.readers.queries.selection import Selection
from turnlog.readers.usage.costs import costs_of_all_tenants
from turnlog.replay import Runs
from turnlog.runtime.worker.loop import BatchLoop
from turnlog.schemas.records.removal import RemovalRequest
from turnlog.sinks.postgres import spend
from turnlog.sinks.postgres.rows import RowSink

RESPONDED = "harness.model.responded"
THEN = datetime.fromtimestamp(EPOCH_S, UTC)
BY = ["chat", "day", "model"]


def response(text, tokens_in=1000, **fields):
    usage = {"inputTokens": tokens_in, "outputTokens": 10}
    return {"model": {"modelId": "gpt-4o"}, "stepPath": text[:30], "response": {"usage": usage, "text": text}} | fields


@pytest.fixture
def eraser(stack, tenant):
    with Eraser(stack.settings, tenant) as eraser:
        yield eraser


def test_the_bill_is_the_same_after_each_erasure_in_every_interface(
    stack, tenant, writer, log, eraser, api, http_ends, tmp_path
):
    marker = f"marker-{tenant[-8:]}"
    twin = {"gen_ai.response.id": marker}
    write_spans(
        writer,
        log,
        request(turn(0, marker, [marker], twin), turn(1, marker, [marker * 30_000]), turn(2, marker, ["last"])),
        request(turn(0, "sdk", [marker], twin) | {"traceId": trace_id(7)}, scope="another"),
    )
    writer.write("RunStarted", {"runId": "run"}, chat_id="run")
    writer.write(RESPONDED, response(marker, 100, responseId=marker), chat_id="run", created_at=THEN, actor_id=marker)
    log.wait_for("run", writer.write(RESPONDED, response(marker * 30_000 + "\0"), chat_id="run", id=marker))
    Runs(writer, log).fork("run", 3, "fork")
    log.wait_for(None, writer.write(RESPONDED, response(marker, 7)))
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps([{"model": "gpt-4o", "input_mtok": 1, "output_mtok": 0}]))
    stack.sql(f"CREATE ROLE \"{tenant}\" LOGIN PASSWORD 'test'")
    grant_analyst(eraser.database, tenant, tenant)
    analyst_url = make_conninfo(stack.settings.database_address(), user=tenant, password="test")

    def bills():
        with EventLog(tenant, settings=stack.settings, database_url=analyst_url) as analyst:
            return [
                log.costs(BY),
                log.costs(BY, since=THEN + timedelta(seconds=5), before=THEN + timedelta(days=1)),
                log.costs(BY, chat_ids=["run", trace_id(1)]),
                log.costs(["tenant"], prices=prices),
                analyst.costs(BY),
                api.read("/v1/costs"),
                [reader.report(chat).total for reader in (log, http_ends[1]) for chat in ("run", "fork", trace_id(1))],
            ]

    before = bills()
    session = log.session_report(marker).total
    assert (before[3][tenant,].priced_calls, before[3][tenant,].cost_usd * 10**6) == (5, 100 + 200 + 300 + 1000 + 7)
    for chat_id in (trace_id(0), "run", "run", trace_id(1), trace_id(7)):
        eraser.erase_chat(chat_id, "me")
        assert bills() == before
    assert log.session_report(marker).total == http_ends[1].session_report(marker).total == session

    eraser.erase_tenant("me")
    assert bills() == before
    assert places_with(stack, marker, "artifacts") == set()
    assert log.session_report(marker).total.is_total_of_nothing
    assert stack.json("costs", "--tenant", tenant) == api.read("/v1/costs")["costs"]

    with psycopg.connect(analyst_url) as analyst, psycopg.connect(stack.settings.database_address()) as server:
        server.execute("SET ROLE turnlog_server; SET turnlog.tenant_id = 'another'")
        assert server.execute("SELECT FROM turnlog_spend").fetchall() == []
        stack.sql("DELETE FROM turnlog_analysts WHERE tenant_id = %s", tenant)
        assert analyst.execute("SELECT FROM turnlog_spend").fetchall() == []


def test_history_that_expires_and_is_imported_again_counts_once(stack, tenant, writer, log):
    def write_history():
        write_spans(writer, log, request(turn(0, "s", ["hello"])))
        log.wait_for("run", writer.write(RESPONDED, response("a"), chat_id="run", id="call", created_at=THEN))

    write_history()
    before = log.costs(BY)
    assert len(list(expire(stack.settings, Policy(tenant, timedelta(days=1), None)))) == 2
    assert log.costs(BY) == before
    write_history()
    assert log.costs(BY) == before
    for chat_id in (trace_id(0), "run"):
        log.wait_for(chat_id, writer.request_expiry(chat_id, RemovalRequest("me")))
    assert log.costs(BY) == before


def test_a_crews_total_is_cut_by_its_run_before_whichever_of_the_two_is_erased(writer, log, eraser):
    kickoffs = [(1, 2, 1000), (2, 4, 2500), (3, 2, 1000), (4, 4, 2500)]
    write_spans(writer, log, request(*(kickoff(*each, session="st"[each[0] > 2]) for each in kickoffs)))
    for number in (1, 4):
        eraser.erase_chat(trace_id(number), "me")
    assert [log.report(trace_id(number)).total.tokens.input for number in range(1, 5)] == [1000, 1500] * 2


def test_a_read_that_an_erasure_overtakes_has_each_call_once(tenant, writer, log, eraser):
    for number in range(1001):
        last_id = writer.write(RESPONDED, response("a", number), chat_id="c")
    log.wait_for("c", last_id)
    rows = CallRows(Selection(eraser.database, tenant), log.resolve, spans=False).of_tenant()
    first = next(rows)
    eraser.erase_chat("c", "me")
    assert [row.sequence_number for row in (first, *rows)] == list(range(1, 1002))


@contextmanager
def running_sink(settings):
    stop = threading.Event()
    sink = threading.Thread(target=BatchLoop(settings, RowSink(settings)).run, args=[stop])
    sink.start()
    try:
        yield
    finally:
        stop.set()
        sink.join()


def test_counting_holds_up_no_row_and_a_sink_that_dies_midway_loses_no_call(cluster, monkeypatch):
    settings = cluster.settings.override(artifact_url=str(cluster.home / "artifacts"))
    cluster.start("stamper")
    is_counting, dies = threading.Event(), threading.Event()

    def count_until_death(row, resolved):
        is_counting.set()
        dies.wait()
        raise ConnectionError("the sink has died")

    with EventLogWriter("t", settings=settings) as writer, Eraser(settings, "t") as eraser:
        # No sink runs yet, so the calls and their tombstone come in one batch.
        writer.write(RESPONDED, response("the-marker\0"), chat_id="c", duration_ms=1.5)
        writer.write(RESPONDED, response("the-marker" * 30_000), chat_id="c")
        writer.write(RESPONDED, response("lost " * 60_000), chat_id="c")
        writer.flush(60)
        [lost] = [file for file in cluster.home.glob("artifacts/*/*/*") if b"lost" in file.read_bytes()]
        lost.unlink()
        erasure = erasure_request(eraser.log, "c", "me")
        eraser.send([erasure])
        eraser.workers.await_group("stamper", settings.events_topic)

        monkeypatch.setattr(spend, "kept_row", count_until_death)
        with running_sink(settings):
            eventually(is_counting.is_set)
            assert eraser.log.wait_for("other", writer.write("note", chat_id="other"), 60)
            assert not is_clean(eraser.database, settings, erasure)
            midway = eraser.log.costs(["tenant"])
        dies.set()
        monkeypatch.undo()
        with running_sink(settings):
            eraser.await_clean(erasure)

    assert costs_of_all_tenants(settings, ["tenant"]) == midway
    assert (midway["t",].priced_calls, midway["t",].tokens.input) == (3, 3000)
    assert places_with(cluster, "the-marker", "artifacts") == set()
