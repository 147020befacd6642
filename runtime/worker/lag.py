"""How far behind each stage is."""

import time
from collections import deque
from typing import NamedTuple

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.offsets import sink_offsets
from turnlog.runtime.settings import Settings
from turnlog.runtime.worker.groups import committed_offsets, group_of

_REMEMBERED_ENDS = 1000


class Lag(NamedTuple):
    events: int
    seconds: float


class LagMeter:
    """It tells an offset's age from when an earlier measurement first saw it."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._admin = settings, kafka.admin(settings)
        self._ends: dict[tuple[str, Partition], deque[tuple[int, float]]] = {}

    def measure(self) -> dict[str, Lag]:
        # Upstream first: an event that moves on meanwhile is then counted twice, not missed.
        settings = self._settings
        with connect(settings) as connection:
            lags = {
                role: self._behind(role, committed_offsets(self._admin, group_of(settings, role), topic))
                for role, topic in (("stamper", settings.events_topic), ("projector", settings.stamped_topic))
            }
            return lags | {"sink": self._behind("sink", sink_offsets(connection))}

    def _behind(self, stage: str, offsets: dict[Partition, int]) -> Lag:
        now, events, oldest = time.monotonic(), 0, time.monotonic()
        for partition, end in kafka.end_offsets(self._admin, offsets).items():
            seen = self._ends.setdefault((stage, partition), deque())
            if len(seen) < _REMEMBERED_ENDS and (not seen or seen[-1][0] < end):
                seen.append((end, now))
            while seen and (seen[0][0] <= offsets[partition] or seen[0][0] > end):
                seen.popleft()
            events, oldest = events + abs(end - offsets[partition]), min(oldest, seen[0][1] if seen else now)
        return Lag(events, now - oldest)


def lag_by_stage(settings: Settings) -> dict[str, int]:
    """In offsets."""
    return {stage: lag.events for stage, lag in LagMeter(settings).measure().items()}
