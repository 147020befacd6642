"""The thread that keeps the table up. Each worker has one, and one of those at a time has the turn."""

import logging
import threading
import time
import uuid
from contextlib import suppress

from turnlog.runtime import Settings, metrics
from turnlog.runtime.lake.table import FILLED, Lake
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.lake import give_up_turn, lag_s, note_current, take_turn
from turnlog.runtime.worker.health import HEALTH
from turnlog.runtime.worker.loop import RECOVERABLE
from turnlog.runtime.worker.step import StaleStateError
from turnlog.sinks.lake.change import Change
from turnlog.sinks.lake.filling import fill_page, has_reached, postgres_offsets
from turnlog.sinks.lake.merging import merge, merges_of
from turnlog.sinks.lake.purging import purge
from turnlog.sinks.lake.sweeping import sweep
from turnlog.sinks.lake.timing import Timing
from turnlog.sinks.lake.usage import UsageCopy

_ROUNDS_PER_TURN = 3
_MIN_TURN_S = 5
_USAGE_SHARE_OF_TIME = 0.05
_LOOP_NAME = "keeper"

log = logging.getLogger(__name__)


class Keeper:
    """Does rounds of upkeep. The turn only saves work: two keepers at once cannot both commit."""

    def __init__(self, settings: Settings, lake: Lake, timing: Timing, role: str, stop: threading.Event) -> None:
        self._settings = settings
        self._lake = lake
        self._timing = timing
        self._role = role
        self._stop = stop
        self._database = Database(settings)
        self._usage = UsageCopy(lake.url)
        self._id = uuid.uuid4().hex
        self._turn_s = max(_MIN_TURN_S, _ROUNDS_PER_TURN * timing.round_s)
        self._renew_turn_at = 0.0
        self._sweep_at = 0.0
        self._purge_at = 0.0
        self._longest_purge_s = 0.0
        self._copy_usage_at = 0.0
        # The offsets that Postgres had at some moment, which the lake has yet to reach.
        self._goal: tuple[float, dict[int, int]] | None = None

    def run(self) -> None:
        """Do rounds until the worker is to stop. An outage is waited out, and any other error is raised."""
        try:
            while not self._stop.is_set():
                if not self._try_round():
                    self._stop.wait(self._timing.round_s)
        finally:
            self._give_up_turn()
            self._database.close()

    def _try_round(self) -> bool:
        try:
            has_more = self.do_round()
        except RECOVERABLE as error:
            log.warning("the lake's upkeep starts again: %s", error)
            HEALTH.beat(self._role, str(error), _LOOP_NAME)
            self._give_up_turn()
            # Each failed try may leave files behind, until a sweep takes them.
            self._stop.wait(self._timing.gather_s)
            return False
        HEALTH.beat(self._role, None, _LOOP_NAME)
        return has_more

    def _give_up_turn(self) -> None:
        with suppress(*RECOVERABLE):
            give_up_turn(self._database.connection, self._id)

    def do_round(self) -> bool:
        """Do what is due if this worker has the turn, and return whether more is to do at once."""
        metrics.LAKE_LAG.labels("lake").set(lag_s(self._database.connection, self._lake.id))
        if not self._take_turn():
            self._usage.forget()
            return False
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + self._timing.gather_s
            sweep(self._lake, self._timing.grace_s, self._go_on)
        self._purge()
        has_merged = self._merge()
        metrics.LAKE_FILES.labels("lake").set(len(self._lake.data_files()))
        if not self._lake.counter(FILLED):
            fill_page(self._change(), self._database, self._settings)
            return True
        self._note_progress()
        self._copy_usage()
        return has_merged

    def _take_turn(self) -> bool:
        has_turn = take_turn(self._database.connection, self._lake.id, self._id, self._turn_s)
        self._renew_turn_at = time.monotonic() + self._turn_s / _ROUNDS_PER_TURN
        return has_turn

    def _go_on(self) -> None:
        HEALTH.stay_alive(_LOOP_NAME)
        if self._stop.is_set():
            raise StaleStateError("the worker is stopping")
        if time.monotonic() >= self._renew_turn_at and not self._take_turn():
            raise StaleStateError("another worker has become the keeper")

    def _change(self) -> Change:
        return Change(self._lake, self._go_on)

    def _purge(self) -> None:
        change = self._change()
        started_at = time.monotonic()
        files = self._lake.data_files()
        if started_at < self._purge_at or all(file.kind != "removals" for file in files):
            return
        purge(change, files)
        self._purge_at = started_at + self._timing.purge_s
        self._longest_purge_s = max(self._longest_purge_s, time.monotonic() - started_at)

    def _merge(self) -> bool:
        """Merge for at most a round's time, so that no removal waits for it. Return whether anything was merged."""
        stop_at = time.monotonic() + self._timing.round_s
        groups = merges_of(self._lake.data_files())
        for group in groups:
            merge(self._change(), group)
            if time.monotonic() > stop_at:
                break
        return bool(groups)

    def _copy_usage(self) -> None:
        started_at = time.monotonic()
        if started_at >= self._copy_usage_at:
            self._usage.update(self._database)
            pause_s = (time.monotonic() - started_at) / _USAGE_SHARE_OF_TIME
            self._copy_usage_at = started_at + max(self._timing.gather_s, pause_s)

    def _note_progress(self) -> None:
        """Tell Postgres of the newest moment whose rows the lake has."""
        now = (time.monotonic(), postgres_offsets(self._database, self._settings))
        self._lake.refresh()
        appended = self._lake.offsets(now[1])
        for seen_at, stored in (now, self._goal or now):
            if has_reached(appended, stored):
                # A removal may wait for the purge before its own, and its sweep for the one after.
                erasure_s = self._timing.erasure_s + int(3 * self._longest_purge_s)
                note_current(self._database.connection, self._lake.id, time.monotonic() - seen_at, erasure_s)
                self._goal = now
                return
        self._goal = self._goal or now
