"""Beside Quix Streams and Faust: from the events topic to queryable rows, and from `write` to a subscriber."""

import multiprocessing
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from confluent_kafka.admin import NewTopic
from harness import PARTITIONS, fresh_stack, measured, own_cluster, peak_mib, wait_until, worker
from results import Section, p99
from workloads import agent_mix, as_events

from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import kafka
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.records.event import record_key
from turnlog.schemas.times import now_us

RUNS = range(1, 4)
PEERS = Path(__file__).with_name("peers")
PEERS_PYTHON = str(Path(__file__).parents[1] / "build/peers/bin/python")
LATENCY_RATE, LATENCY_S = 2000, 8


@contextmanager
def peer(script, count, *arguments):
    """Peers get JSON, which they read fastest. Yields the cluster, with the topic that they read."""
    with own_cluster() as cluster, ExitStack() as running:
        topic, admin = f"{cluster.settings.topic_prefix}-json", kafka.admin(cluster.settings)
        admin.create_topics([NewTopic(topic, PARTITIONS, 1)])[topic].result()
        for number in range(count):
            command = worker(str(PEERS / script), topic, *arguments, python=PEERS_PYTHON)
            cluster.processes[f"worker {number + 1}"] = running.enter_context(command)

        def all_have_partitions():
            members = admin.describe_consumer_groups([topic])[topic].result().members
            return sum(bool(each.assignment and each.assignment.topic_partitions) for each in members) == count

        wait_until(all_have_partitions)
        time.sleep(6 if script == "faust_app.py" else 0)  # it can drop records while it recovers its table
        yield cluster, topic, msgspec.json.encode


@contextmanager
def ours(*roles, stampers=1):
    with own_cluster("stamper", "sink", *roles) as cluster, ExitStack() as running:
        for number in range(1, stampers):
            cluster.processes[f"stamper {number + 1}"] = running.enter_context(worker("stamper"))
        yield cluster, cluster.settings.events_topic, EVENTS.encode


def work_off(section, label, side, count, servers):
    """The workers are frozen while the backlog is written. A first, short run warms them up."""
    with side as (cluster, topic, encode):
        producer = kafka.producer(cluster.settings, {})
        for run, size in ((0, 3000), *((run, count) for run in RUNS)):
            events = list(as_events(agent_mix(size, seed=run, prefix=f"run{run}")))
            records = [(record_key(event.tenant_id, event.chat_id), encode(event)) for event in events]
            keys = [event.key for event in events[-20_000:]]
            for process in cluster.processes.values():
                process.suspend()
            for key, value in records:
                producer.produce(topic, value, key)
            producer.flush()
            with measured(section if run else Section(""), label, size, cluster.processes | servers):
                for process in cluster.processes.values():
                    process.resume()
                cluster.wait_until_stored(keys)
        section.add(f"{label}: peak memory of all workers, MiB", sum(map(peak_mib, cluster.processes.values())))
        cluster.verify(3000 + len(RUNS) * count)
    return section.median(f"{label}: events/s")


def throughput(servers):
    with Section("events topic to queryable rows, agent mix") as section:
        rate = max(work_off(section, f"turnlog, {n} stampers", ours(stampers=n), 200_000, servers) for n in (1, 2))
        quix = [work_off(section, f"Quix x{n}", peer("quix_app.py", n, "0.5"), 100_000, servers) for n in (2, 3)]
        faust = [work_off(section, f"Faust x{n}", peer("faust_app.py", n), 10_000, servers) for n in (1, 2)]
        section.add("ratio to Quix Streams at its best", rate / max(quix))
        section.add("ratio to Faust at its best", rate / max(faust))


def subscribe(chat_id, expected, results):
    with EventLog("tenant-0") as log:
        rows = log.tail(chat_id, timeout=60)
        results.put("listening")
        results.put([(now_us() - row.created_at_us) / 1000 for _, row in zip(range(expected), rows, strict=False)])


def latency_of(section, label, send):
    """The same subscriber follows one of 20 chats for every side. The first second of each run is left out."""
    for run in RUNS:
        events = list(as_events(agent_mix(LATENCY_RATE * LATENCY_S, 20, run, f"run{run}")))
        results, chat_id = multiprocessing.get_context("spawn").Queue(), f"run{run}-0"
        arguments = chat_id, sum(event.chat_id == chat_id for event in events), results
        multiprocessing.get_context("spawn").Process(target=subscribe, args=arguments).start()
        results.get()
        start = time.perf_counter()
        for number, event in enumerate(events):
            if (early_s := start + number / LATENCY_RATE - time.perf_counter()) > 0:
                time.sleep(early_s)
            event.created_at_us = now_us()
            send(event)
        delays_ms = results.get(timeout=90)
        section.add(f"{label}: p99, ms", p99(delays_ms[len(delays_ms) // LATENCY_S :]))
    return section.median(f"{label}: p99, ms")


def quix_latency(section, interval_s):
    with peer("quix_app.py", 1, interval_s) as (cluster, topic, encode):
        cluster.database.execute("""
            CREATE FUNCTION wake() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NOTIFY turnlog_rows; RETURN NULL; END';
            CREATE TRIGGER wake AFTER INSERT ON harness_event_log FOR EACH STATEMENT EXECUTE FUNCTION wake()
        """)
        producer = kafka.producer(cluster.settings, {"linger.ms": 5, "delivery.report.only.error": True})

        def send(event):
            producer.produce(topic, encode(event), record_key(event.tenant_id, event.chat_id))

        return latency_of(section, f"Quix, committing every {interval_s} s", send)


def latency(servers):
    with Section(f"write to a live subscriber, at {LATENCY_RATE:,} events/s") as section:
        with ours("projector"), EventLogWriter() as writer:
            own = latency_of(section, "turnlog, projections live", writer.send)
        best = min(quix_latency(section, interval_s) for interval_s in ("0.01", "0.03", "0.1"))
        section.add("as a share of Quix Streams at its best, %", 100 * own / best)


if __name__ == "__main__":
    with fresh_stack() as servers:
        for part in sys.argv[1:] or ("throughput", "latency"):
            globals()[part](servers)
