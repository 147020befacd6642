"""What the benchmarks share: a stack of their own, and the CPU time of its processes."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress

import psutil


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
