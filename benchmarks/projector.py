"""The projector's rate beside stock Faust's, its cost in long and short chats, and its memory."""

import time
from contextlib import closing
from pathlib import Path

from harness import cpu_seconds, fresh_stack, own_cluster, turnlog, wait_until, worker
from workloads import agent_mix

from turnlog.operations.projections import LiveProjections
from turnlog.producers import EventLogWriter
from turnlog.runtime.worker.lag import lag_by_stage

EVENTS = 400_000
PEER_EVENTS = 20_000


def write(events):
    with EventLogWriter() as writer:
        for event_type, payload, optional in events:
            writer.write(event_type, payload, **optional)
        assert writer.flush(timeout=300)


def write_and_project(settings, events):
    write(events)
    wait_until(lambda: not any(lag_by_stage(settings).values()), 0.2)


def rate_beside_faust():
    """Each side has the machine to itself, and works off the same backlog into its tables and topics."""
    with own_cluster() as cluster:
        settings = cluster.settings
        with worker("stamper"), worker("sink"):
            with worker("projector"), closing(LiveProjections(settings)) as live:
                live.catch_up(["messages"])
            write(agent_mix(EVENTS, chats=2000))
            wait_until(lambda: (lag := lag_by_stage(settings))["stamper"] + lag["sink"] == 0)
        with worker("projector") as projector:
            start, cpu_before = time.perf_counter(), cpu_seconds(projector)
            wait_until(lambda: lag_by_stage(settings)["projector"] == 0, 0.2)
            ours, cpu = EVENTS / (time.perf_counter() - start), cpu_seconds(projector) - cpu_before
            with worker("sink"):
                turnlog("projections", "audit")
        result = settings.home / "peer-rate"
        with worker(str(Path(__file__).with_name("faust_projector.py")), str(PEER_EVENTS), str(result)):
            wait_until(lambda: result.exists() and result.read_text())
    theirs = float(result.read_text())
    print(f"\nprojector, agent mix: {ours:,.0f} events/s ({1e6 * cpu / EVENTS:.0f} us of CPU each)")
    print(f"stock Faust, a record at a time: {theirs:,.0f} events/s; ratio {ours / theirs:.1f}")


def cost_by_chat_length():
    with own_cluster("stamper", "sink") as cluster, worker("projector") as projector:
        settings = cluster.settings
        write_and_project(settings, agent_mix(200_000, chats=1, prefix="long"))
        costs = {"short": 0, "long": 0}
        for seed in range(1, 4):
            for label, prefix in (("short", f"short{seed}"), ("long", "long")):
                before = cpu_seconds(projector)
                write_and_project(settings, agent_mix(20_000, chats=1, seed=seed, prefix=prefix))
                costs[label] += 1e6 * (cpu_seconds(projector) - before) / 60_000
    print(f"CPU per event in a new chat: {costs['short']:.0f} us; after 200,000 rows: {costs['long']:.0f} us")


def memory_by_chat_count():
    with own_cluster("stamper", "sink") as cluster, worker("projector") as projector:
        settings = cluster.settings
        for step in range(10):
            write_and_project(settings, agent_mix(60_000, chats=10_000, seed=step, prefix=f"step{step}"))
            if step in (0, 4, 9):
                print(f"memory after {10_000 * (step + 1):,} chats: {projector.memory_info().rss / 2**20:.0f} MiB")


if __name__ == "__main__":
    with fresh_stack():
        rate_beside_faust()
        cost_by_chat_length()
        memory_by_chat_count()
