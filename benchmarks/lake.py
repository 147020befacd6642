"""The lake: what it costs to keep up, its size, scans on three engines beside Postgres, an audit, and a refill."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import duckdb
from deltalake import DeltaTable
from harness import Cluster, fresh_stack, own_cluster, turnlog, worker
from meters import Processes, cpu_seconds, peak_mib
from options import Options, parse_options
from pipeline import write_through
from programs import BENCHMARKS, BUILD, CURRENT, Client, Program, wait_until
from results import Section
from workloads import agent_mix

from turnlog.operations.indexing.indexer import Indexer
from turnlog.operations.indexing.usage import UsageIndex
from turnlog.runtime.lake.table import FILLED, Lake
from turnlog.runtime.postgres.tables.offsets import sink_offsets

ROWS = 10_000_000
STEPS = 20
MANUAL = (BENCHMARKS.parent / "docs/lake.md").read_text()
SCANS = {
    "events by tenant and type": "SELECT tenant_id, event_type, count(*) FROM events GROUP BY 1, 2",
    "tokens in payloads": """
        SELECT tenant_id, sum(CAST(get_json_object(payload, '$.response.usage.outputTokens') AS bigint)) FROM events
        WHERE event_type = 'harness.model.responded' GROUP BY 1
    """,
    "a phrase in all payloads": "SELECT count(*) FROM events WHERE payload LIKE '%the %'",
}


def examples(language: str) -> list[str]:
    """Return the manual's blocks of code in one language."""
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def for_postgres(query: str) -> str:
    """Spell one of the scans in Postgres's SQL."""
    query = re.sub(r"get_json_object\(payload, '\$\.(.*?)'\)", r"payload #>> string_to_array('\1', '.')", query)
    return query.replace("FROM events", "FROM harness_event_log").replace("payload LIKE", "payload::text LIKE")


def is_current(cluster: Cluster, lake: Lake) -> bool:
    """Tell whether the lake has all that Postgres has."""
    lake.refresh()
    stored = {
        at.number: offset for at, offset in sink_offsets(cluster.database, cluster.settings.stamped_topic).items()
    }
    return bool(lake.counter(FILLED)) and lake.offsets(stored) == stored


def keep_up(options: Options, cluster: Cluster, servers: Processes) -> None:
    """Write the rows in bursts at full speed. The lake's CPU time includes its merging."""
    rows = options.scaled(ROWS)
    with Section("the lake beside the pipeline") as section, worker("lake") as process:
        lake = Lake(cluster.settings.lake_address())
        wait_until(partial(is_current, cluster, lake))
        watched = {"lake": process, "stamper": cluster.processes["stamper"]}
        before = {name: cpu_seconds(each) for name, each in watched.items()}
        for step in range(STEPS):
            workload = agent_mix(rows // STEPS, seed=step, prefix=f"step{step}")
            write_through(section, "bursts", cluster, servers | {"lake": process}, workload)
        stored_at = time.perf_counter()
        wait_until(partial(is_current, cluster, lake), 0.2)
        section.add("from the last stored row until the lake has it, s", time.perf_counter() - stored_at)
        time.sleep(15)  # for the last merges
        used_us = {name: 1e6 * (cpu_seconds(each) - before[name]) / rows for name, each in watched.items()}
        section.add("CPU per event in all, lake, us", used_us["lake"])
        section.add("RATIO the lake's CPU to the stamper's", used_us["lake"] / used_us["stamper"])
        section.add("cores of the lake at the bursts' rate", used_us["lake"] * section.median("bursts: events/s") / 1e6)
        section.add("peak memory of the lake, MiB", peak_mib(process))
        lake.refresh()
        lake_bytes = sum(file.size_bytes for file in lake.data_files())
        postgres_bytes = cluster.value_of("SELECT pg_total_relation_size('harness_event_log')")
        section.add("files", len(lake.data_files()))
        section.add("bytes per row, lake", lake_bytes / rows)
        section.add("bytes per row, Postgres with its indexes", postgres_bytes / rows)
        section.add("RATIO the lake's bytes to Postgres's", lake_bytes / postgres_bytes)
    cluster.verify(rows)


def timed(section: Section, label: str, action: Callable[[], list]) -> list[list[str]]:
    """Add the time that the action takes, and return its rows, sorted and as text."""
    began = time.perf_counter()
    rows = action()
    section.add(f"{label}, s", time.perf_counter() - began)
    return sorted(list(map(str, row)) for row in rows)


def scans(options: Options, cluster: Cluster, spark: Client) -> None:
    """Each engine has both cores and a first run that does not count, and all must give the same answer."""
    cluster.database.execute("VACUUM ANALYZE harness_event_log")
    exec(examples("py")[0], {})
    engines = {
        "Postgres": lambda query: cluster.database.execute(for_postgres(query)).fetchall(),
        "DuckDB": lambda query: duckdb.sql(query).fetchall(),
        "Spark": lambda query: spark.call("query", query),
    }
    with Section("scans over all rows") as section:
        for name, query in SCANS.items():
            expected, *others = (timed(Section(""), "", partial(engine, query)) for engine in engines.values())
            assert others == [expected, expected]
            for _, engine in options.turns(engines):
                timed(section, f"{name}, {engine}", partial(engines[engine], query))
            for engine in ("DuckDB", "Spark"):
                section.add_ratio(f"{name}, Postgres to {engine}", f"{name}, Postgres, s", f"{name}, {engine}, s")


def manual(options: Options, spark: Client) -> None:
    """Run the manual's queries and its audit on Spark, and check their answers."""
    rows = options.scaled(ROWS)
    tokens_query, tools_query = examples("sql")
    with Section("the manual's jobs on Spark") as section:
        section.add("executors", spark.call("executors"))
        tokens = timed(section, "tokens by tenant and day", partial(spark.call, "query", tokens_query))
        lines = map(json.loads, turnlog("costs", "--all-tenants", "--by", "tenant", "day").splitlines())
        fields = ("tenant", "day", "pricedCalls", "inputTokens", "outputTokens")
        assert tokens == sorted([str(line[field]) for field in fields] for line in lines)

        tools = timed(section, "slow tools", partial(spark.call, "query", tools_query))
        [[ended]] = spark.call("query", "SELECT count(*) FROM events WHERE event_type = 'tool.completed'")
        assert sum(int(calls) for _, _, calls, _ in tools) == int(ended)

        began = time.perf_counter()
        spark.call("execute", examples("py")[2] + "results.createOrReplaceTempView('results')")
        [sums] = spark.call("query", "SELECT sum(rows), sum(anchored_rows), count(damage) FROM results")
        section.add("verifying every chain, rows/s", rows / (time.perf_counter() - began))
        assert sums == [str(rows), str(rows), "0"], sums


def erase_and_refill(cluster: Cluster) -> None:
    """Erase one chat, and then delete the lake and have it filled from Postgres."""
    url = cluster.settings.lake_address()
    with Section("erasing from the lake, and filling it") as section:
        with worker("lake"):
            turnlog("erase", "step0-0", "--tenant", "tenant-0", "--yes")
            began = time.perf_counter()
            left = cluster.value_of("SELECT count(*) FROM harness_event_log")
            wait_until(lambda: DeltaTable(url).count() == left, 0.5)
            section.add("from an erasure until the newest version lacks the chat, s", time.perf_counter() - began)
        shutil.rmtree(url)
        began = time.perf_counter()
        with worker("lake") as process:
            wait_until(partial(is_current, cluster, Lake(url)), 0.5, 3600)
            section.add("filling, rows/s", left / (time.perf_counter() - began))
            section.add("filling, peak memory, MiB", peak_mib(process))
        assert DeltaTable(url).count() == left


def index_usage(cluster: Cluster) -> None:
    """Fill the usage index, and let the lake copy its sums."""
    with closing(Indexer(cluster.settings, [UsageIndex(cluster.settings)])) as indexer:
        cluster.database.execute("UPDATE turnlog_stale_chats SET new_rows = 0")
        while indexer.give_turns():
            pass
    with worker("lake"):
        wait_until(Path(cluster.settings.lake_address(), "_usage/_delta_log").exists)


def spark_client() -> Program:
    """Return the driver, which has both turnlog and Spark on its path."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(BUILD / "peers/spark")]))
    return Program(CURRENT.client("spark.py").command, {"PYTHONPATH": path})


if __name__ == "__main__":
    chosen = parse_options(__doc__, ["keep_up", "engines", "refill"])
    with fresh_stack() as stack, own_cluster("stamper", "sink", "checkpointer") as log:
        keep_up(chosen, log, stack)
        if "engines" in chosen.parts:
            index_usage(log)
            with Client(spark_client()) as driver:
                driver.call("execute", examples("py")[1])
                scans(chosen, log, driver)
                manual(chosen, driver)
        if "refill" in chosen.parts:
            erase_and_refill(log)
