"""What the benchmarks share: a stack of their own, and the CPU time of its processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from turnlog.runtime import Settings


def turnlog(*arguments, **options):
    command = [sys.executable, "-P", "-m", "turnlog.cli", *map(str, arguments)]
    return subprocess.run(command, check=True, **{"stdout": subprocess.PIPE} | options).stdout


@contextmanager
def fresh_stack():
    """Yields the stack's processes by name. Settings for any other cluster are ignored."""
    for name in [name for name in os.environ if name.startswith("TURNLOG_") and name != "TURNLOG_CACHE"]:
        del os.environ[name]
    # /var/tmp is on a disk, where /tmp may be in memory.
    with tempfile.TemporaryDirectory(prefix="turnlog-bench-", dir="/var/tmp") as home:
        os.environ["TURNLOG_HOME"] = home
        try:
            turnlog("up", "--detach")
            listed = json.loads(turnlog("status", "--json"))["processes"]
            yield {name: psutil.Process(process["pid"]) for name, process in listed.items()}
        finally:
            turnlog("down")


def cpu_seconds(process):
    """With its children, such as Postgres's backends."""
    total = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


@contextmanager
def worker(*command):
    """A turnlog role, or a script. Yields the process once it has said that it reads its partitions."""
    arguments = command if command[0].endswith(".py") else ["-P", "-m", "turnlog.cli", "run", *command]
    with tempfile.NamedTemporaryFile("r") as said, psutil.Popen([sys.executable, *arguments], stderr=said) as process:
        try:
            wait_until(lambda: process.poll() is not None or " reads " in Path(said.name).read_text())
            assert process.poll() is None, Path(said.name).read_text()
            yield process
        finally:
            process.terminate()


@contextmanager
def own_cluster(name):
    """Topics and a database of their own on the running stack, with no workers."""
    local, before = Settings.load(), dict(os.environ)
    with psycopg.connect(local.database_address(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    os.environ["TURNLOG_DATABASE_URL"] = make_conninfo(local.database_address(), dbname=name)
    os.environ.update(TURNLOG_TOPIC_PREFIX=name, TURNLOG_PARTITIONS="8")
    try:
        turnlog("migrate", stderr=subprocess.DEVNULL)
        yield Settings.load()
    finally:
        os.environ.clear()
        os.environ.update(before)


def wait_until(condition, every_s=0.05, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the benchmark is stuck"
        time.sleep(every_s)
