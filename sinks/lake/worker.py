"""Running one of the lake's workers."""

import logging
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from turnlog.runtime import Settings
from turnlog.runtime.lake.table import Lake
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.sight import require_role
from turnlog.runtime.postgres.tables.lake import register, require_address
from turnlog.runtime.postgres.tables.offsets import recorded_topics, stored_progress
from turnlog.runtime.worker.groups import CUSTOM_SINKS, LAKE_SINK
from turnlog.runtime.worker.starting import wait_out_outages
from turnlog.schemas import TurnlogError
from turnlog.sinks.custom import run_sink
from turnlog.sinks.lake.appending import Appender
from turnlog.sinks.lake.keeper import Keeper
from turnlog.sinks.lake.timing import Timing

_ROLE = f"{CUSTOM_SINKS}.{LAKE_SINK}"

log = logging.getLogger(__name__)


def run_lake(settings: Settings) -> None:
    """Append rows and keep the table up, until SIGINT or SIGTERM. An error in either ends both, and is raised."""
    timing = Timing.within(settings.lake_erasure_seconds)

    def prepare() -> tuple[Appender, Lake]:
        lake = open_lake(settings)
        return Appender(lake, timing.gather_s), Lake(lake.url)

    appender, keepers_lake = wait_out_outages(_ROLE, prepare, loop_name=_ROLE)
    log.info("the lake is at %s", keepers_lake.url)
    stop = threading.Event()

    def end_the_sink(_: object) -> None:
        if not stop.is_set():
            os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(1, "turnlog-keeper") as threads:
        keeping = threads.submit(Keeper(settings, keepers_lake, timing, _ROLE, stop).run)
        keeping.add_done_callback(end_the_sink)
        try:
            run_sink(LAKE_SINK, appender, settings=replace(settings, metrics_port=None))  # The probes are served.
        finally:
            stop.set()
            keeping.result()


def open_lake(settings: Settings) -> Lake:
    """Open the log's lake, and make it if there is none. Raises TurnlogError if the table cannot continue the log."""
    url = settings.lake_address()
    with connect(settings) as connection:
        require_role(connection, "lake")
        require_address(connection, url)
        topic = recorded_topics(connection, [settings.stamped_topic])[settings.stamped_topic]
        progress = stored_progress(connection, topic.name)
        lake = Lake.open_or_create(url, topic.topic_id, [progress[number].next_offset for number in sorted(progress)])
        if lake.topic_id != topic.topic_id:
            raise TurnlogError(f"the lake at {url} is of another log, or of a topic that was replaced; delete it")
        register(connection, url, lake.id)
    return lake
