"""Stops the processes that a stack's state records, whether or not their supervisor still runs."""

import signal
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from turnlog.deploy.local.state import WORKERS, StackState

_STOP_TIMEOUT_S = 15
_EXIT_POLL_S = 0.05


def stop_processes(state: StackState) -> None:
    """Stop the workers, and then Kafka and Postgres, which the workers need in order to finish their batches."""
    _stop_together(state, WORKERS)
    _stop_together(state, ("kafka", "postgres"))


def _stop_together(state: StackState, names: Iterable[str]) -> None:
    """Ask the named processes to stop. Kill those that outlast the timeout, and their children."""
    family: list[psutil.Process] = []
    for name in names:
        if name not in state.processes:
            continue
        process = state.processes[name].running()
        if process is None:
            continue
        with suppress(psutil.NoSuchProcess):
            family += [process, *process.children()]
            # On SIGTERM, Postgres would wait for every client to leave.
            process.send_signal(signal.SIGINT if name == "postgres" else signal.SIGTERM)
    for stuck in await_exit(family, _STOP_TIMEOUT_S):
        with suppress(psutil.NoSuchProcess):
            stuck.kill()
    await_exit(family, _STOP_TIMEOUT_S)


def await_exit(processes: list[psutil.Process], timeout_s: float) -> list[psutil.Process]:
    """Wait for the processes to end, and return those that still run after the timeout.

    A zombie counts as ended, since in a container nothing may ever reap it.
    """
    deadline = time.monotonic() + timeout_s
    while True:
        _, remaining = psutil.wait_procs(processes, timeout=_EXIT_POLL_S)
        processes = [process for process in remaining if _is_running(process)]
        if not processes or time.monotonic() >= deadline:
            return processes


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
