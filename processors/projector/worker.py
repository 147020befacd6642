"""Starting a projector process."""

import asyncio
import fcntl
import itertools
import logging
import os
import signal
from pathlib import Path

from turnlog.processors.projector.app import Projector
from turnlog.projections import Projection
from turnlog.projections.loading import load_projections
from turnlog.runtime import Settings
from turnlog.runtime.migrate import migrate_projections
from turnlog.runtime.postgres import generations
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.offsets import recorded_topics
from turnlog.schemas.ids import derive_id

_STOP_TIMEOUT_S = 8


def run_projector(settings: Settings) -> None:
    projections = load_projections(settings.projections)
    with connect(settings) as connection:
        recorded_topics(connection, [settings.stamped_topic])  # `migrate` comes first
        migrate_projections(settings, projections)
        cursors = recorded_topics(connection, [settings.cursors_topic])[settings.cursors_topic]
        generations.register(connection, {name: projection.version for name, projection in projections.items()})
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs ten errors a second while Kafka is away
    # Faust narrates each step under the name of the module that subclasses it.
    for module in ("app", "store", "transport"):
        logging.getLogger(f"{__package__}.{module}").setLevel(logging.WARNING)
    asyncio.run(_serve(settings, projections, cursors.partitions, _claim_folder(settings, cursors.topic_id)))


async def _serve(settings: Settings, projections: dict[str, Projection], partition_count: int, folder: Path) -> None:
    app = Projector(settings, projections, partition_count, folder).app
    app.finalize()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    started, stopped = asyncio.create_task(app.start()), asyncio.create_task(stop.wait())
    while not stop.is_set() and not app.crashed and not (started.done() and started.exception()):
        await asyncio.wait([stopped], timeout=0.5)
    if stop.is_set():
        # Leaving the group is a courtesy that speeds up the rebalance; Faust's full shutdown can hang.
        await asyncio.wait([asyncio.create_task(app.consumer._thread.stop())], timeout=_STOP_TIMEOUT_S)
        os._exit(0)
    logging.getLogger(__name__).error("the projector must start again: %r", app._crash_reason or started.exception())
    os._exit(1)


def _claim_folder(settings: Settings, topic_id: str) -> Path:
    """The first that no other projector on this machine holds. The lock lasts as long as the process."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root := settings.home / "projector").mkdir(mode=0o700, exist_ok=True)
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
