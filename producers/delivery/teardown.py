"""Keeping queued events when the process ends, is told to, or forks."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import signal
import threading
from typing import Protocol

# Within the ten seconds that container runtimes allow after SIGTERM.
_PATIENCE_S = 5


class Guarded(Protocol):
    def flush(self, timeout: float | None) -> object: ...
    def close(self, timeout: float | None) -> object: ...
    def forget_parent(self) -> None: ...


open_writers: set[Guarded] = set()


def guard(writer: Guarded) -> None:
    open_writers.add(writer)
    if multiprocessing.parent_process():  # which ends its children without running `atexit`
        multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
    _guard_against_sigterm()


def _guard_against_sigterm() -> None:
    """An application's own handler is left alone: it ends the process in a way that runs `atexit`."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _flush_and_terminate)


def _flush_and_terminate(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    for writer in list(open_writers):
        writer.flush(_PATIENCE_S)
    os.kill(os.getpid(), number)


@atexit.register
def _close_all() -> None:
    for writer in list(open_writers):
        writer.close(_PATIENCE_S)


def _after_fork() -> None:
    for writer in open_writers:
        writer.forget_parent()


os.register_at_fork(after_in_child=_after_fork)
