"""Keeping a group's member subscribed to a list of topics that can change."""

import logging
import time
from collections.abc import Callable, Collection
from functools import cached_property

from confluent_kafka.admin import AdminClient

from turnlog.runtime import kafka
from turnlog.runtime.settings import Settings

_INSPECT_GROUP_EVERY_S = 10
# Only a subscription that the broker has seen change is sure to cause a rebalance.
_NARROW_S = 3

log = logging.getLogger(__name__)


class Subscription:
    """A change that meets a broker's restart can leave a topic with no reader, so it looks for that too."""

    def __init__(self, settings: Settings, group: str, subscribe: Callable[[list[str]], object]) -> None:
        self._settings, self._group, self._subscribe = settings, group, subscribe
        self._topics: set[str] = set()
        self._narrow_until = self._inspect_at = 0.0

    @cached_property
    def _admin(self) -> AdminClient:
        return kafka.admin(self._settings)

    def follow(self, wanted: Collection[str], assigned: Collection[str]) -> None:
        now = time.monotonic()
        if now < self._narrow_until:
            return
        if self._topics != set(wanted):
            self._change_to(set(wanted))
        elif len(self._topics) == 1 or self._topics.issubset(assigned):
            self._inspect_at = now + _INSPECT_GROUP_EVERY_S
        elif now >= self._inspect_at:
            self._inspect_at = now + _INSPECT_GROUP_EVERY_S
            if unread := kafka.unassigned_topics(self._admin, self._group, self._topics):
                log.warning("no member of %s has been given %s; subscribing anew", self._group, sorted(unread))
                self._change_to(self._topics - unread or {min(unread)})
                self._narrow_until = now + _NARROW_S

    def _change_to(self, topics: set[str]) -> None:
        self._subscribe(sorted(topics))
        self._topics, self._inspect_at = topics, time.monotonic() + _INSPECT_GROUP_EVERY_S
