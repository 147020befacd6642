"""Waiting for the workers."""

import time
from collections.abc import Callable, Collection, Mapping

from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.offsets import recorded_topics, sink_offsets
from turnlog.runtime.worker.groups import committed_offsets, group_of
from turnlog.schemas import TurnlogError

_POLL_S = 0.1


class Workers:
    """Waits for the workers to catch up. Each wait raises TurnlogError after `timeout_s` seconds."""

    def __init__(self, settings: Settings, database: Database, timeout_s: float) -> None:
        self._settings = settings
        self._database = database
        self._timeout_s = timeout_s
        self._admin = kafka.admin(settings)

    def wait(self, is_done: Callable[[], bool], awaited: str) -> None:
        """Poll until `is_done` returns True. `awaited` names what is waited for, in the error of a time-out."""
        deadline = time.monotonic() + self._timeout_s
        while not is_done():
            if time.monotonic() > deadline:
                raise TurnlogError(f"waited {self._timeout_s:g} s for {awaited}; `turnlog status` shows if it runs")
            time.sleep(_POLL_S)

    def await_group(self, role: str, topic: str) -> None:
        """Wait until the role's consumer group has processed all that the topic holds by now."""
        group = group_of(self._settings, role)
        self._await_ends(lambda: committed_offsets(self._admin, group, topic), [topic], role)

    def await_sink(self, topics: Collection[str]) -> None:
        """Wait until the sink has stored all that the topics hold by now."""
        self._await_ends(lambda: sink_offsets(self._database.connection), topics, "sink")

    def await_stored(self) -> None:
        """Wait until every event that Kafka has by now is a row or a dead letter in Postgres."""
        self.await_group("stamper", self._settings.events_topic)
        self.await_sink([self._settings.stamped_topic])

    def _await_ends(self, offsets: Callable[[], Mapping[Partition, int]], topics: Collection[str], role: str) -> None:
        recorded = recorded_topics(self._database.connection, topics).values()
        partitions = [Partition(topic.name, number) for topic in recorded for number in range(topic.partitions)]
        ends = kafka.end_offsets(self._admin, partitions)

        def are_reached() -> bool:
            reached = offsets()
            return all(reached[partition] >= end for partition, end in ends.items())

        self.wait(are_reached, f"the {role}")
