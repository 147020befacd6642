"""Starting a worker in this process, by the name of its role."""

import os
import threading
from collections.abc import Callable

from turnlog.operations.indexing.catalog import all_indexes
from turnlog.operations.indexing.indexer import Indexer
from turnlog.operations.removal.retention import expire_regularly
from turnlog.operations.tenancy.analyst_guard import guard_against_analysts
from turnlog.processors.stamper.step import Stamper
from turnlog.runtime import Settings
from turnlog.runtime.worker.health import serve_health
from turnlog.runtime.worker.loop import BatchLoop, run_until_signalled, set_by_stop_signals
from turnlog.runtime.worker.resources import allow_many_open_files, manage_memory
from turnlog.sinks.checkpointer import Checkpointer
from turnlog.sinks.postgres.entities import EntitySink
from turnlog.sinks.postgres.rows import RowSink

Worker = Callable[[Settings], None]
"""The main function of a role. It runs until the process is told to stop."""

_INDEXER_NICENESS = 10


def worker_of(role: str) -> Worker:
    """Return the main function of any role but the server."""
    if role == "projector":
        # Faust is slow to import, so only this role does.
        from turnlog.processors.projector.worker import run_projector

        return run_projector
    if role == "lake":
        from turnlog.sinks.lake.worker import run_lake  # which needs an extra

        return run_lake
    workers = {"stamper": _run_stamper, "sink": _run_sink, "checkpointer": _run_checkpointer, "indexer": _run_indexer}
    return workers[role]


def run_worker(worker: Worker, settings: Settings) -> None:
    """Set this process up for long service, with its probes and metrics, and run the worker until it stops."""
    serve_health(settings)
    allow_many_open_files()
    manage_memory()
    worker(settings)


def _run_stamper(settings: Settings) -> None:
    run_until_signalled(BatchLoop(settings, Stamper(settings)))


def _run_sink(settings: Settings) -> None:
    """Entities have a loop, a thread and a connection of their own, so that no row waits for them."""
    loops = BatchLoop(settings, RowSink(settings)), BatchLoop(settings, EntitySink(settings))
    threading.Thread(target=guard_against_analysts, args=[settings], name="turnlog-guard", daemon=True).start()
    run_until_signalled(*loops)


def _run_checkpointer(settings: Settings) -> None:
    """The checkpointer also applies retention, whose exports need the checkpoints."""
    loop = BatchLoop(settings, Checkpointer(settings))
    threading.Thread(target=expire_regularly, args=[settings], name="turnlog-retention", daemon=True).start()
    run_until_signalled(loop)


def _run_indexer(settings: Settings) -> None:
    """On a machine that is full, storing the rows goes before indexing them."""
    os.nice(_INDEXER_NICENESS)
    Indexer(settings, all_indexes(settings)).run(set_by_stop_signals())
