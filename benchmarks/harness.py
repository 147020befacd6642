"""What the benchmarks share: a stack of their own, workers, and what those use."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from turnlog.operations.projections import LiveProjections
from turnlog.readers import EventLog
from turnlog.runtime import Settings
from turnlog.runtime.postgres.log_table import EVENT_BY_KEY, columns_of

PARTITIONS = 8
_cluster_numbers = itertools.count()


def turnlog(*arguments, **options):
    command = [sys.executable, "-P", "-m", "turnlog.cli", *map(str, arguments)]
    return subprocess.run(command, check=True, **{"stdout": subprocess.PIPE} | options).stdout


@contextmanager
def fresh_stack(*, workers=False):
    """Yields the stack's processes by name. Settings for any other cluster are ignored."""
    for name in [name for name in os.environ if name.startswith("TURNLOG_") and name != "TURNLOG_CACHE"]:
        del os.environ[name]
    # /var/tmp is on a disk, where /tmp may be in memory.
    with tempfile.TemporaryDirectory(prefix="turnlog-bench-", dir="/var/tmp") as home:
        os.environ["TURNLOG_HOME"] = home
        try:
            turnlog("up", "--detach", *([] if workers else ["--no-workers"]), stderr=subprocess.DEVNULL)
            if not workers:
                turnlog("checkpoints", "new-key", stderr=subprocess.DEVNULL)
            listed = json.loads(turnlog("status", "--json"))["processes"]
            yield {name: psutil.Process(process["pid"]) for name, process in listed.items()}
        finally:
            turnlog("down", stderr=subprocess.DEVNULL)


@contextmanager
def worker(*command, python=sys.executable):
    """A turnlog role, or a script. Yields the process once it has said that it reads or listens."""
    arguments = command if command[0].endswith(".py") else ["-P", "-m", "turnlog.cli", "run", *command]
    with tempfile.NamedTemporaryFile("r") as said, psutil.Popen([python, *arguments], stderr=said) as process:
        process.said = Path(said.name).read_text
        try:
            wait_until(
                lambda: process.poll() is not None or " reads " in process.said() or " listens " in process.said()
            )
            assert process.poll() is None, process.said()
            yield process
        finally:
            process.terminate()


class Cluster:
    def __init__(self, settings, database):
        self.settings, self.database, self.processes = settings, database, {}

    def wait_until_stored(self, keys):
        """`keys` are in the order written. Most of the time it asks about one, which costs the servers little."""
        last_ids = {(tenant, chat): event_id for tenant, chat, event_id in keys}
        query = f"""
            SELECT count(*) FROM unnest(%b::text[], %b::text[], %b::text[]) AS wanted (tenant, chat, id), {EVENT_BY_KEY}
        """
        everything = [(*chat, event_id) for chat, event_id in last_ids.items()]
        for wanted in (keys[-1:], keys[-200:], everything[-5000:]):
            columns, count = columns_of(wanted), len(wanted)
            wait_until(lambda: self.database.execute(query, columns, prepare=False).fetchone()[0] == count, 0.02, 60)  # noqa: B023

    def catch_up(self):
        with closing(LiveProjections(self.settings, 600)) as live:
            live.catch_up(["messages", "summary"])

    def verify(self, rows):
        """Every side must leave this many rows, and a sample of whole chains."""
        assert (found := self.database.execute("SELECT count(*) FROM harness_event_log").fetchone()[0]) == rows, found
        with EventLog("tenant-0") as log:
            results = [log.verify(chat.chat_id) for chat in itertools.islice(log.chats(), 300)]
        assert results and all(results)


@contextmanager
def own_cluster(*roles):
    """Topics, a database and these workers, on the running stack."""
    local, before, name = Settings.load(), dict(os.environ), f"bench{next(_cluster_numbers)}"
    with psycopg.connect(local.database_address(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        os.environ.update(
            TURNLOG_DATABASE_URL=make_conninfo(local.database_address(), dbname=name),
            TURNLOG_BOOTSTRAP_SERVERS=local.kafka_address(),
            TURNLOG_TOPIC_PREFIX=name,
            TURNLOG_PARTITIONS=str(PARTITIONS),
            TURNLOG_HTTP_PORT="0",
            TURNLOG_ARTIFACT_URL=str(local.home / name),
        )
        try:
            turnlog("migrate", stderr=subprocess.DEVNULL)
            with (
                psycopg.connect(os.environ["TURNLOG_DATABASE_URL"], autocommit=True) as database,
                ExitStack() as running,
            ):
                cluster = Cluster(Settings.load(), database)
                cluster.processes = {role: running.enter_context(worker(role)) for role in roles}
                if "projector" in roles:
                    cluster.catch_up()
                yield cluster
        finally:
            os.environ.clear()
            os.environ.update(before)
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def cpu_seconds(process):
    """With its children, such as Postgres's backends; but not with the benchmark's own."""
    if process.pid == os.getpid():
        return time.process_time()
    total = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


def peak_mib(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


@contextmanager
def measured(section, label, events, processes):
    """Adds the rate of the block, and each process's CPU time for an event."""
    before, start = {name: cpu_seconds(process) for name, process in processes.items()}, time.perf_counter()
    yield
    section.add(f"{label}: events/s", events / (time.perf_counter() - start))
    for name, process in processes.items():
        section.add(f"{label}: CPU per event, {name}, us", 1e6 * (cpu_seconds(process) - before[name]) / events)


def wait_until(condition, every_s=0.05, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the benchmark is stuck"
        time.sleep(every_s)
