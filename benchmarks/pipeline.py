"""Events per second from `write` to queryable rows, beside a bare binary COPY of the same rows."""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing

import psycopg
from harness import cpu_seconds, fresh_stack, own_cluster, wait_until, worker

from turnlog.operations.projections import LiveProjections
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import Settings

CHATS = 2000
TENANTS = 20


def workload(run, count):
    """Deltas whose records have about 350 bytes, over interleaved chats."""
    rng = random.Random(run)
    words = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(5000)]
    texts = [" ".join(rng.choices(words, k=60))[:240] for _ in range(20_000)]
    for number in range(count):
        chat = rng.randrange(CHATS)
        payload = {"messageId": f"m{number // (20 * CHATS)}", "delta": rng.choice(texts)}
        yield f"tenant-{chat % TENANTS}", f"run{run}-chat-{chat}", payload


def time_pipeline(run, count, processes, database):
    events = list(workload(run, count))
    cpu_before = {name: cpu_seconds(process) for name, process in processes.items()}
    with EventLogWriter() as writer:
        start, writer_before = time.perf_counter(), time.process_time()
        last_ids = {}
        for tenant, chat, payload in events:
            last_ids[tenant, chat] = writer.write("content.delta", payload, tenant_id=tenant, chat_id=chat)
        assert writer.flush(timeout=300).delivered == count
        writer_cpu = time.process_time() - writer_before
    wait_until_stored(database, last_ids)
    if "projector" in processes:
        with closing(LiveProjections(Settings.load())) as live:
            live.catch_up(["messages", "summary"])
    seconds = time.perf_counter() - start
    cpu = {name: cpu_seconds(process) - cpu_before[name] for name, process in processes.items()}
    return count / seconds, {name: 1e6 * used / count for name, used in {"writer": writer_cpu, **cpu}.items()}


def wait_until_stored(database, last_ids):
    query = """
        SELECT count(*) FROM unnest(%s::text[], %s::text[], %s::text[]) AS wanted (tenant, chat, id), LATERAL (
            SELECT FROM harness_event_log
            WHERE tenant_id = tenant AND CASE WHEN chat_id IS NULL THEN '' ELSE chat_id END = chat AND id = wanted.id LIMIT 1
        ) AS found
    """
    wanted = [[tenant for tenant, _ in last_ids], [chat for _, chat in last_ids], list(last_ids.values())]
    wait_until(lambda: database.execute(query, wanted, prepare=False).fetchone()[0] == len(last_ids), 0.1)


def time_bare_copy(run, count, database):
    """The rows are encoded beforehand, and go in the same order into a table with the same indexes and history."""
    database.execute("CREATE TABLE IF NOT EXISTS bare (LIKE harness_event_log INCLUDING ALL)")
    rows = f"SELECT * FROM harness_event_log WHERE chat_id LIKE 'run{run}-%' ORDER BY ctid"
    with tempfile.TemporaryFile() as file, database.cursor() as cursor:
        with cursor.copy(f"COPY ({rows}) TO STDOUT (FORMAT binary)") as copy:
            file.writelines(copy)
        assert cursor.rowcount == count, f"the pipeline stored {cursor.rowcount} of {count} events"
        file.seek(0)
        database.execute("CHECKPOINT")
        start = time.perf_counter()
        with cursor.copy("COPY bare FROM STDIN (FORMAT binary)") as copy:
            while block := file.read(1 << 17):
                copy.write(block)
        seconds = time.perf_counter() - start
    database.execute("CHECKPOINT")
    return count / seconds


def spread(values, digits=0):
    low, middle, high = (f"{value:,.{digits}f}" for value in (min(values), statistics.median(values), max(values)))
    return f"{middle:>9}  ({low} to {high})"


def measure(arguments, servers, roles):
    rates, copy_rates, cpus = [], [], []
    with own_cluster("_".join(roles)) as settings, ExitStack() as running:
        database = running.enter_context(psycopg.connect(settings.database_address(), autocommit=True))
        processes = servers | {role: running.enter_context(worker(role)) for role in roles}
        time_pipeline(0, 50_000, processes, database)  # warms up the broker's JIT compiler
        for run in range(1, arguments.runs + 1):
            rate, cpu = time_pipeline(run, arguments.events, processes, database)
            rates.append(rate)
            cpus.append(cpu)
            copy_rates.append(time_bare_copy(run, arguments.events, database))
        with EventLog("tenant-0") as log:
            assert all(log.verify(chat.chat_id) for chat in log.chats())
    print(
        f"\n{', '.join(roles)}: {arguments.events:,} events a run; median of {arguments.runs} runs (lowest to highest)"
    )
    print(f"{'write to queryable, events/s':<36}{spread(rates)}")
    print(f"{'bare COPY, rows/s':<36}{spread(copy_rates)}")
    print(f"{'share of bare COPY, %':<36}{spread([100 * a / b for a, b in zip(rates, copy_rates, strict=True)])}")
    for name in cpus[0]:
        print(f"{f'CPU per event, {name}, us':<36}{spread([cpu[name] for cpu in cpus], 1)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=300_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with fresh_stack() as processes:
        servers = {name: processes[name] for name in ("kafka", "postgres")}
        measure(arguments, servers, ["stamper", "sink"])
        measure(arguments, servers, ["stamper", "sink", "projector"])


if __name__ == "__main__":
    main()
