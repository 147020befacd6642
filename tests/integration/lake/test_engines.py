"""The manual's queries on DuckDB, and the audit of the lake's chains."""

import pickle
import time
from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl
import pytest

from support.erasure import turn, write_spans
from support.lakes import await_same_rows, postgres_rows, start_lake
from support.manual import examples
from support.spans import request, span
from support.stacks import eventually
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.readers.lake import LakeAudit
from turnlog.replay import Runs
from turnlog.schemas import TurnlogError

NOW = datetime.now(UTC)


def call(tokens):
    return {"model": {"modelId": "gpt-4o"}, "response": {"usage": {"inputTokens": tokens, "outputTokens": 7}}}


def write_history(cluster, tenant):
    """Write a run and its fork, chats of two days, and traces in which a parent repeats its child's usage."""
    with (
        EventLogWriter(tenant, settings=cluster.settings) as writer,
        EventLog(tenant, settings=cluster.settings) as log,
    ):
        Runs(writer, log).execute("run", lambda run: run.tool_call("fetch", {"n": 1}, lambda: time.sleep(0.02)))
        Runs(writer, log).fork("run", log.last_sequence_number("run"), "fork")
        for number in range(40):
            began = NOW - timedelta(days=number % 2, minutes=number)
            of_call = {"chat_id": f"c{number % 3}", "tool_call_id": f"t{number}"}
            writer.write("tool.started", {"toolName": "search"}, created_at=began, **of_call)
            writer.write("tool.completed", created_at=began + timedelta(milliseconds=10 + number), **of_call)
            writer.write("harness.model.responded", call(100 + number), created_at=began, chat_id=of_call["chat_id"])
        for event_type in ("tool.started", "tool.completed"):  # imported without their times
            writer.write(event_type, {"toolName": "untimed"}, chat_id="c1", tool_call_id="u", created_at=NOW)
        usage = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": 5}
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
        spans = [span(1, None, usage, trace=9), span(2, 1, usage, trace=9), span(3, 1, tool, trace=9, during=(1, 3))]
        write_spans(writer, log, request(*spans, turn(0, "s", ["hello"])))
        assert writer.flush()


def test_the_manuals_queries_give_the_figures_of_costs_and_tools(cluster, monkeypatch):
    for role in ("stamper", "sink", "projector", "indexer"):
        cluster.start(role)
    start_lake(cluster)
    for tenant in ("acme", "globex"):
        write_history(cluster, tenant)
    tokens_query, tools_query = examples("docs/lake.md", "sql")
    monkeypatch.setenv("TURNLOG_HOME", str(cluster.home))

    def answer(query):
        connection = duckdb.connect()
        for name in ("sql", "register", "read_parquet"):
            monkeypatch.setattr(duckdb, name, getattr(connection, name))
        exec(examples("docs/lake.md", "py")[0], {})
        return connection.sql(query).fetchall()

    def costs():
        lines = cluster.json("costs", "--all-tenants", "--by", "tenant", "day")
        return sorted((x["tenant"], x["day"], x["pricedCalls"], x["inputTokens"], x["outputTokens"]) for x in lines)

    def tools():
        lines = [(name, x) for name in ("acme", "globex") for x in cluster.json("tools", "--tenant", name, "--json")]
        return sorted((name, x["name"], x["calls"], x["p95Ms"]) for name, x in lines)

    eventually(lambda: (cluster.home / "lake/_usage/_delta_log").exists())
    eventually(lambda: sum(calls for _, _, calls, _ in tools()) == 2 * 43)
    await_same_rows(cluster, len(postgres_rows(cluster)))
    assert sorted(answer(tools_query)) == [(*line[:3], pytest.approx(line[3], abs=0.01)) for line in tools()]

    cluster.run("erase", "c0", "--tenant", "acme", "--yes")
    billed = costs()
    assert sum(calls for _, _, calls, _, _ in billed) == 2 * 42
    eventually(lambda: [(name, str(day), *sums) for name, day, *sums in answer(tokens_query)] == billed)


def results_of(audit, rows, *, chats_descend=False):
    """Do as the manual's Spark job does, with two tasks."""
    signed = pl.DataFrame(list(audit.signed_chats()), ["tenant_id", "chat_id"], orient="row")
    everything = pl.concat([rows, signed], how="diagonal")
    everything = everything.sort("tenant_id", "chat_id", "sequence_number", descending=[False, chats_descend, False])
    results = {}
    for _, share in everything.group_by(pl.col("chat_id").hash() % 2, maintain_order=True):
        batches = pickle.loads(pickle.dumps(audit)).check(share.to_arrow().to_batches(3))
        results |= {line["chat_id"]: line for batch in batches for line in batch.to_pylist()}
    return results


def test_the_audit_finds_each_kind_of_damage_and_none_in_an_intact_lake(cluster):
    cluster.environment["TURNLOG_ARTIFACT_URL"] = str(cluster.home / "artifacts")
    settings = cluster.settings.override(artifact_url=str(cluster.home / "artifacts"))
    cluster.run("checkpoints", "new-key")
    cluster.start("stamper"), cluster.start("sink"), start_lake(cluster)
    chats = ["altered", "cut", "gap", "gone", "doubled", "hidden", "stray", "erased", "intact"]
    with EventLogWriter("acme", settings=settings) as writer:
        writer.write("note")
        for number in range(5):
            for chat in chats:
                writer.write("note", {"text": "a\0b" * number}, chat_id=chat, duration_ms=0.1 + number)
    await_same_rows(cluster, 46)
    with pytest.raises(TurnlogError, match=r"no checkpoints|still being filled"):
        LakeAudit(settings=settings)
    cluster.start("checkpointer")
    cluster.run("erase", "erased", "--tenant", "acme", "--yes")
    await_same_rows(cluster, 42)
    with EventLog("acme", settings=settings) as log:
        eventually(lambda: sum(result.anchored_rows for result in log.verify_all()) == 41)

    audit = LakeAudit(settings=settings)
    rows = pl.read_delta(audit.url, version=audit.version)
    results = results_of(audit, rows).values()
    assert [line["damage"] for line in results] == [None] * len(chats)
    assert sum(line["anchored_rows"] for line in results) == 41
    assert results_of(audit, rows, chats_descend=True) == results_of(audit, rows)

    def row(chat, *numbers):
        return (pl.col("chat_id") == chat) & pl.col("sequence_number").is_in(numbers)

    damaged = pl.concat(
        [
            rows.remove(row("cut", 5) | row("gap", 2) | row("gone", 1, 2, 3, 4, 5)),
            rows.filter(row("doubled", 3)),
            rows.filter(row("stray", 3)).with_columns(sequence_number=pl.lit(None, pl.Int64)),
        ]
    ).with_columns(actor_id=pl.when(row("altered", 2)).then(pl.lit("someone")))
    damaged = damaged.with_columns(day=pl.when(row("hidden", 2)).then(pl.date(2020, 1, 1)).otherwise("day"))
    assert {chat: line["damage"] for chat, line in results_of(audit, damaged).items()} == {
        "altered": "altered",
        "cut": "truncated",
        "gap": "missing",
        "gone": "removed",
        "doubled": "inserted",
        "hidden": "altered",
        "stray": "inserted",
        "erased": None,
        "intact": None,
    }
