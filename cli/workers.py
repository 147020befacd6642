"""The commands for a production deployment."""

import logging
import signal
import threading
from argparse import Namespace

from ..operations.repair import repair as run_repair
from ..processors.stamper import Stamper
from ..projections.loading import load_projections
from ..runtime import Settings
from ..runtime.loop import BatchLoop
from ..runtime.memory import manage_memory
from ..runtime.migrate import migrate as run_migrations
from ..runtime.migrate import migrate_projections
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


def run(arguments: Namespace) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    manage_memory()
    settings = Settings.load()
    if arguments.role == "projector":
        from ..processors.projector.worker import run_projector  # Faust is slow to import

        run_projector(settings)
        return
    if arguments.role == "server":
        from ..server.worker import run_server

        run_server(settings.override(http_host=arguments.host, http_port=arguments.port))
        return
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    BatchLoop(settings, Stamper(settings) if arguments.role == "stamper" else PostgresSink(settings)).run(stop)
