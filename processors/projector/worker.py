"""Starting a projector process."""

import asyncio
import fcntl
import itertools
import logging
import os
import signal
from functools import partial
from pathlib import Path

from turnlog.processors.projector.app import Projector
from turnlog.processors.projector.store import EntityStore
from turnlog.processors.projector.workarounds import faust_logging, faust_shutdown
from turnlog.processors.projector.workarounds.faust_boot import ConsumerOnlyApp
from turnlog.processors.projector.workarounds.faust_transport import Transport
from turnlog.projections import Projection
from turnlog.projections.loading import load_projections
from turnlog.runtime import Settings
from turnlog.runtime.kafka import Topic
from turnlog.runtime.migrate import migrate_projections
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables import generations
from turnlog.runtime.postgres.tables.offsets import recorded_topics
from turnlog.runtime.worker.starting import wait_out_outages
from turnlog.schemas.ids import derive_id

_CRASH_CHECK_EVERY_S = 0.5

log = logging.getLogger(__name__)


def run_projector(settings: Settings) -> None:
    """Register the projections, create their topics, and keep them live.

    Once it has started it never returns: the process exits with status 0 on SIGINT or SIGTERM, and 1 on an error.
    """
    projections = load_projections(settings.projections)
    cursors = wait_out_outages("projector", partial(_register, settings, projections))
    faust_logging.quiet_logs([ConsumerOnlyApp, EntityStore, Transport])
    folder = _claim_folder(settings, cursors.topic_id)
    asyncio.run(_serve(settings, projections, cursors.partitions, folder))


def _register(settings: Settings, projections: dict[str, Projection]) -> Topic:
    """Set up the projections' topics, record their versions, and return the topic of the cursors."""
    with connect(settings) as connection:
        recorded_topics(connection, [settings.stamped_topic])  # `migrate` comes first
        migrate_projections(settings, projections)
        cursors = recorded_topics(connection, [settings.cursors_topic])[settings.cursors_topic]
        generations.register(connection, {name: projection.version for name, projection in projections.items()})
    return cursors


async def _serve(settings: Settings, projections: dict[str, Projection], partition_count: int, folder: Path) -> None:
    projector = Projector(settings, projections, partition_count, folder)
    app = projector.app
    app.finalize()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    started = asyncio.create_task(app.start())
    stopped = asyncio.create_task(stop.wait())
    while not stop.is_set():
        failed_to_start = started.done() and started.exception() is not None
        if app.crashed or failed_to_start:
            break
        projector.beat_while_starting()
        await asyncio.wait([stopped], timeout=_CRASH_CHECK_EVERY_S)
    if stop.is_set():
        projector.end_upkeep()
        await faust_shutdown.leave_group(app)
        os._exit(0)
    log.error("the projector must start again: %r", faust_shutdown.crash_reason(app) or started.exception())
    os._exit(1)


def _claim_folder(settings: Settings, topic_id: str) -> Path:
    """Lock and return the first data folder that no other projector holds. The lock lasts as long as the process."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    root = settings.home / "projector"
    root.mkdir(mode=0o700, exist_ok=True)
    for slot in itertools.count():
        folder = root / f"{derive_id(topic_id)}-{slot}"
        folder.mkdir(exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(descriptor)
    return folder
