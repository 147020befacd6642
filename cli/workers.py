"""The commands for a production deployment."""

import signal
import threading
from argparse import Namespace
from collections.abc import Callable

from ..operations.growth import grow as run_growth
from ..operations.repair import repair as run_repair
from ..operations.retention import expire_regularly
from ..processors.stamper import Stamper
from ..projections.loading import load_projections
from ..runtime import Settings
from ..runtime.health import serve_health
from ..runtime.logs import log_as_json
from ..runtime.loop import BatchLoop, Step
from ..runtime.migrate import migrate as run_migrations
from ..runtime.migrate import migrate_projections
from ..runtime.registry import read_framed_records
from ..runtime.resources import allow_many_open_files, manage_memory
from ..sinks.checkpointer import Checkpointer
from ..sinks.postgres import PostgresSink
from .output import note


def migrate(arguments: Namespace) -> None:
    settings = Settings.load()
    run_migrations(settings)
    migrate_projections(settings, load_projections(settings.projections))
    note("the tables and topics are up to date")


def repair(arguments: Namespace) -> None:
    for action in run_repair(Settings.load()):
        print(action)


def grow(arguments: Namespace) -> None:
    for action in run_growth(Settings.load(), arguments.partitions):
        print(action)


def run(arguments: Namespace) -> None:
    log_as_json(arguments.role)
    settings = Settings.load(http_host=arguments.host, http_port=arguments.port)
    work = _worker(arguments.role)
    serve_health(settings)
    read_framed_records(settings)
    allow_many_open_files()
    manage_memory()
    work(settings)


def _worker(role: str) -> Callable[[Settings], None]:
    """Faust and FastAPI are slow to import, so only the role that needs one does."""
    if role == "projector":
        from ..processors.projector.worker import run_projector

        return run_projector
    if role == "server":
        from ..server.worker import run_server

        return run_server
    if role == "checkpointer":
        return _run_checkpointer
    steps: dict[str, Callable[[Settings], Step]] = {"stamper": Stamper, "sink": PostgresSink}
    return lambda settings: _run_loop(BatchLoop(settings, steps[role](settings)))


def _run_checkpointer(settings: Settings) -> None:
    """It also applies retention, whose exports need the checkpoints."""
    loop = BatchLoop(settings, Checkpointer(settings))
    threading.Thread(target=expire_regularly, args=[settings], name="turnlog-retention", daemon=True).start()
    _run_loop(loop)


def _run_loop(loop: BatchLoop) -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    loop.run(stop)
