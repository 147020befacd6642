"""Keeps a consumer group's member subscribed to a list of topics that can change."""

import time
from collections.abc import Callable, Collection
from functools import cached_property

from confluent_kafka.admin import AdminClient

from turnlog.runtime import kafka
from turnlog.runtime.settings import Settings
from turnlog.runtime.workarounds.kafka.kafka_missed_subscription import MissedTopicWatch


class TopicSubscription:
    """Tracks the topics that one member is subscribed to, and calls `subscribe` whenever they must change."""

    def __init__(self, settings: Settings, group: str, subscribe: Callable[[list[str]], object]) -> None:
        self._settings = settings
        self._group = group
        self._subscribe = subscribe
        self._topics: set[str] = set()
        self._watch = MissedTopicWatch(group, self._find_unassigned)

    def follow(self, wanted: Collection[str], assigned: Collection[str]) -> None:
        """Subscribe to the `wanted` topics if they have changed, or if the group has missed one of them.

        `assigned` names the topics of which this member has a partition. Call this before each poll.
        """
        now = time.monotonic()
        if self._watch.must_stay_narrow(now):
            return
        if self._topics != set(wanted):
            self._change_to(set(wanted))
        elif narrower := self._watch.narrower_topics(self._topics, assigned, now):
            self._change_to(narrower)

    def _change_to(self, topics: set[str]) -> None:
        if topics:  # Kafka refuses an empty list. The topics that have gone bring no more records.
            self._subscribe(sorted(topics))
        self._topics = topics
        self._watch.postpone_inspection(time.monotonic())

    def _find_unassigned(self, topics: set[str]) -> set[str]:
        return kafka.unassigned_topics(self._admin, self._group, topics)

    @cached_property
    def _admin(self) -> AdminClient:
        return kafka.admin(self._settings)
