"""The commands for a production deployment."""

import gc
import logging
import signal
import threading
from argparse import Namespace
from pkgutil import resolve_name

from ..runtime import Settings
from ..runtime.loop import BatchLoop
from ..runtime.migrate import migrate as run_migrations
from .output import note
from .parser import ROLES


def migrate(arguments: Namespace) -> None:
    run_migrations(Settings.load())
    note("the tables and topics are up to date")


def run(arguments: Namespace) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    # A batch makes many objects and no cycles; collecting after every 700 would only walk them again.
    gc.set_threshold(200_000)
    settings = Settings.load()
    BatchLoop(settings, resolve_name(f"turnlog.{ROLES[arguments.role]}")(settings)).run(stop)
