"""Measures how far the stamper, the projector and the sink are behind their topics, and the indexer behind the log."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables.offsets import sink_offsets, stored_progress
from turnlog.runtime.postgres.tables.stale_chats import index_lag
from turnlog.runtime.settings import Settings
from turnlog.runtime.worker.groups import committed_input_offsets, committed_offsets, group_of

_REMEMBERED_ENDS = 1000


class Lag(NamedTuple):
    """How far one stage is behind, over all of its partitions."""

    events: int
    """The number of events and entities that are still to be processed."""
    seconds: float
    """The time since the meter first saw the oldest of those."""


class _Sighting(NamedTuple):
    end_offset: int
    seen_at: float


class _EndHistory:
    """Remembers when a partition was first seen to end at each offset that a stage has not reached yet."""

    def __init__(self) -> None:
        self._sightings: deque[_Sighting] = deque()

    def note(self, end_offset: int, now: float) -> None:
        if len(self._sightings) >= _REMEMBERED_ENDS:
            return
        if self._sightings:
            newest = self._sightings[-1]
            if end_offset <= newest.end_offset:
                return
        self._sightings.append(_Sighting(end_offset, now))

    def age_s(self, position: int, end_offset: int, now: float) -> float:
        """Return the age of the oldest sighting that still lies ahead of `position`, and forget those before it."""
        while self._sightings:
            oldest = self._sightings[0]
            # A sighting beyond the end is of records that Kafka has lost.
            if position < oldest.end_offset <= end_offset:
                return now - oldest.seen_at
            self._sightings.popleft()
        return 0.0


class LagMeter:
    """Measures lag again and again. It tells an offset's age from the measurement that first saw the offset."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin = kafka.admin(settings)
        self._histories: dict[tuple[str, Partition], _EndHistory] = defaultdict(_EndHistory)

    def measure(self) -> dict[str, Lag]:
        """Ask Kafka and Postgres, and return the lag of the "stamper", the "projector" and the "sink".

        The "indexer" is a stage too, once one has run.
        """
        settings = self._settings
        # Upstream first: an event that moves on meanwhile is then counted twice, not missed.
        inputs = committed_offsets(self._admin, group_of(settings, "stamper"), settings.events_topic)
        stamper = self._lag_at("stamper", inputs, {})
        projectors = group_of(settings, "projector")
        folded = committed_offsets(self._admin, projectors, settings.stamped_topic)
        # A projector that has committed nothing yet has every event before it.
        folded_inputs = {partition.number: 0 for partition, offset in folded.items() if offset == 0}
        folded_inputs |= committed_input_offsets(self._admin, projectors, folded)
        projector = self._lag_at("projector", folded, self._events_behind(inputs, folded_inputs))
        with connect(settings) as connection:
            progress = stored_progress(connection, settings.stamped_topic)
            stored_inputs = {number: each.input_offset for number, each in progress.items()}
            sink = self._lag_at("sink", sink_offsets(connection), self._events_behind(inputs, stored_inputs))
            indexer = index_lag(connection)
        lags = {"stamper": stamper, "projector": projector, "sink": sink}
        if indexer:
            lags["indexer"] = Lag(*indexer)
        return lags

    def _events_behind(self, inputs: dict[Partition, int], reached: Mapping[int, int | None]) -> dict[Partition, int]:
        """Return how many events the stamper has put in blocks after those whose input offsets a stage has reached."""
        return {
            Partition(self._settings.stamped_topic, partition.number): position - input_offset
            for partition, position in inputs.items()
            if (input_offset := reached.get(partition.number)) is not None
        }

    def _lag_at(self, stage: str, positions: dict[Partition, int], events_behind: dict[Partition, int]) -> Lag:
        now = time.monotonic()
        events = 0
        seconds = 0.0
        for partition, end_offset in kafka.end_offsets(self._admin, positions).items():
            position = positions[partition]
            # A position beyond the end means that Kafka has lost records, which must not look like being caught up.
            if position != end_offset:
                events += max(abs(end_offset - position), events_behind.get(partition, 0))
            history = self._histories[stage, partition]
            history.note(end_offset, now)
            seconds = max(seconds, history.age_s(position, end_offset, now))
        return Lag(events, seconds)


def lag_by_stage(settings: Settings) -> dict[str, int]:
    """Measure once, and return the number of events that each stage has still to process."""
    lags = LagMeter(settings).measure()
    return {stage: lag.events for stage, lag in lags.items()}
