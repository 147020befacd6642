"""Keeping queued events when the process ends, is told to, or forks."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import signal
import threading
from typing import Protocol
from weakref import WeakSet

# This is within the ten seconds that container runtimes allow after SIGTERM.
_PATIENCE_S = 5


class Guarded(Protocol):
    """What this module needs of a writer, and of its delivery."""

    def flush(self, timeout: float | None) -> object:
        """Deliver or spool the queued events. The handler of SIGTERM calls this, so it may interrupt a write."""

    def close(self, timeout: float | None) -> object:
        """Deliver or spool the queued events, and stop. This is called as the process exits."""

    def forget_parent(self) -> None:
        """Drop what belongs to the parent process. This is called in the child after a fork."""


open_writers: WeakSet[Guarded] = WeakSet()
"""The guarded writers. Each removes itself once it has closed, and this set keeps none alive."""
open_deliveries: set[Guarded] = set()
"""The deliveries that may still hold events. One outlives a writer that the application has dropped."""


def guard(writer: Guarded) -> None:
    """See that a writer is closed at exit, flushed on SIGTERM, and reset in a forked child."""
    open_writers.add(writer)
    if multiprocessing.parent_process():  # which ends its children without running `atexit`
        multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
    _guard_against_sigterm()


def _guard_against_sigterm() -> None:
    if threading.current_thread() is not threading.main_thread():
        return  # Python lets no other thread set a handler
    # An application's own handler is left alone: it ends the process in a way that runs `atexit`.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _flush_and_terminate)


def _flush_and_terminate(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    for delivery in list(open_deliveries):
        delivery.flush(_PATIENCE_S)
    os.kill(os.getpid(), number)


@atexit.register
def _close_all() -> None:
    for writer in list(open_writers):
        writer.close(_PATIENCE_S)
    for abandoned in list(open_deliveries):
        abandoned.close(_PATIENCE_S)


def _after_fork() -> None:
    for guarded in [*open_writers, *open_deliveries]:
        guarded.forget_parent()
    open_deliveries.clear()
    # A Python handler misses a signal that comes just before a blocking call, and a pool then waits for ever for
    # its worker. It stays for an open writer, which the child may use on a thread that could not set it again.
    if not open_writers and signal.getsignal(signal.SIGTERM) == _flush_and_terminate:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_after_fork)
