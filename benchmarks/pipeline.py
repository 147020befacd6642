"""From `write` to queryable rows: beside a bare COPY and the per-event design, and on each workload."""

import gc
import multiprocessing
import sys
import tempfile
import time
import zlib

import msgspec
import psutil
from harness import fresh_stack, measured, own_cluster, peak_mib
from peers import per_event
from results import Section
from workloads import agent_mix, as_events, deltas, with_random_ids, with_resends

from turnlog.producers import EventLogWriter

RUNS = range(1, 4)
EVENTS = 300_000
PER_EVENT_EVENTS = 6000
WORKLOADS = {
    "agent mix": lambda n, run: agent_mix(n, seed=run, prefix=f"run{run}"),
    "one hot chat": lambda n, run: agent_mix(n, 1, run, f"run{run}"),
    "200,000 cold chats": lambda n, run: agent_mix(n, 200_000, run, f"run{run}"),
    "20% resends": lambda n, run: with_resends(agent_mix(n, seed=run, prefix=f"run{run}"), 0.2, run),
    "ids in random order": lambda n, run: with_random_ids(agent_mix(n, seed=run, prefix=f"run{run}"), run),
}


def write_through(section, label, cluster, servers, workload):
    """Returns how many distinct events it wrote."""
    events = list(workload)
    gc.freeze()  # the workload itself is not the writer's garbage
    processes = {"writer": psutil.Process()} | cluster.processes | servers
    with EventLogWriter() as writer, measured(section, label, len(events), processes):
        ids = [writer.write(event_type, payload, **optional) for event_type, payload, optional in events]
        assert writer.flush(timeout=300).delivered == len(events)
        last = list(zip(events[-20_000:], ids[-20_000:], strict=True))
        cluster.wait_until_stored([(each["tenant_id"], each["chat_id"], event_id) for (_, _, each), event_id in last])
        if "projector" in processes:
            cluster.catch_up()
    gc.unfreeze()
    return len(set(ids))


def bare_copy(database, prefix):
    """The rows are encoded beforehand, and go in the same order into a table with the same indexes and history."""
    database.execute("CREATE TABLE IF NOT EXISTS bare (LIKE harness_event_log INCLUDING ALL)")
    rows = f"SELECT * FROM harness_event_log WHERE chat_id LIKE '{prefix}-%' ORDER BY ctid"
    with tempfile.TemporaryFile() as file, database.cursor() as cursor:
        with cursor.copy(f"COPY ({rows}) TO STDOUT (FORMAT binary)") as copy:
            file.writelines(copy)
        file.seek(0)
        database.execute("CHECKPOINT")
        start = time.perf_counter()
        with cursor.copy("COPY bare FROM STDIN (FORMAT binary)") as copy:
            while block := file.read(1 << 17):
                copy.write(block)
        rate = cursor.rowcount / (time.perf_counter() - start)
    database.execute("CHECKPOINT")
    return rate


def warm_up(cluster, servers):
    """For the broker's JIT compiler."""
    return write_through(Section(""), "", cluster, servers, deltas(50_000, prefix="warm"))


def beside_copy(section, label, servers, *roles):
    with own_cluster(*roles) as cluster:
        rows = warm_up(cluster, servers)
        for run in RUNS:
            rows += write_through(section, label, cluster, servers, deltas(EVENTS, seed=run, prefix=f"run{run}"))
            section.add(f"{label}: bare COPY, rows/s", bare_copy(cluster.database, f"run{run}"))
        for role, process in cluster.processes.items():
            section.add(f"{label}: peak memory, {role}, MiB", peak_mib(process))
        cluster.verify(rows)
    share = section.median(f"{label}: events/s") / section.median(f"{label}: bare COPY, rows/s")
    section.add(f"{label}: share of bare COPY, %", 100 * share)


def per_event_design(section):
    labels = {count: f"per-event design, {count} processes: events/s" for count in (2, 4, 8)}
    with own_cluster() as cluster:
        for count, label in labels.items():
            for run in RUNS:
                shares = [[] for _ in range(count)]
                for event in as_events(deltas(PER_EVENT_EVENTS, seed=run, prefix=f"run{count}-{run}")):
                    shares[zlib.crc32(event.chat_id.encode()) % count].append(msgspec.structs.asdict(event))
                with multiprocessing.Pool(count) as pool:
                    start = time.perf_counter()
                    pool.starmap(per_event.store, [(cluster.settings.database_url, share) for share in shares])
                    section.add(label, PER_EVENT_EVENTS / (time.perf_counter() - start))
        cluster.verify(len(labels) * len(RUNS) * PER_EVENT_EVENTS)
    best = max(map(section.median, labels.values()))
    section.add("ratio to the per-event design at its best", section.median("projector stopped: events/s") / best)


def ceiling(servers):
    with Section("write to queryable, 350-byte events") as section:
        beside_copy(section, "projector stopped", servers, "stamper", "sink")
        per_event_design(section)
        beside_copy(section, "projections live", servers, "stamper", "sink", "projector")


def checkpoints(servers):
    """The two take turns, so that both meet the same noise."""
    with Section("the cost of checkpoints") as section:
        for run in RUNS:
            for label, roles in {"without": (), "with": ("checkpointer",)}.items():
                with own_cluster("stamper", "sink", *roles) as cluster:
                    rows = warm_up(cluster, servers)
                    cluster.verify(rows + write_through(section, label, cluster, servers, deltas(EVENTS, seed=run)))
        section.add(
            "throughput lost, %", 100 - 100 * section.median("with: events/s") / section.median("without: events/s")
        )


def workloads(servers):
    with Section("write to queryable, by workload, projector stopped") as section:
        for name, workload in WORKLOADS.items():
            with own_cluster("stamper", "sink") as cluster:
                rows = warm_up(cluster, servers)
                rows += sum(write_through(section, name, cluster, servers, workload(200_000, run)) for run in RUNS)
                cluster.verify(rows)
        rates = [section.median(f"{name}: events/s") for name in WORKLOADS]
        section.add("the worst as a share of the agent mix, %", 100 * min(rates) / rates[0])


if __name__ == "__main__":
    with fresh_stack() as servers:
        for part in sys.argv[1:] or ("ceiling", "checkpoints", "workloads"):
            globals()[part](servers)
