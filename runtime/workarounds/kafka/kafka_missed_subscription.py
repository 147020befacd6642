"""A change of subscription that meets a broker's restart can be lost, which leaves a topic with no reader.

The consumer group is then stable, and no member has any partition of the topic. Subscribing to the same topics again
is not sure to help: only a subscription that the broker has seen change is sure to cause a rebalance. So the member
drops the topic for a few seconds, and then takes it up again.

Remove this module when a changed subscription always leads to a rebalance, even across a broker's restart.
"""

import logging
from collections.abc import Callable, Collection

_INSPECT_GROUP_EVERY_S = 10
# Long enough for the broker to see the narrower subscription.
_NARROW_S = 3

log = logging.getLogger(__name__)


class MissedTopicWatch:
    """Tells a group's member when to narrow its subscription, and for how long. Times are `time.monotonic()`'s.

    `find_unassigned` is given topics, and returns those that no member of the group reads.
    """

    def __init__(self, group: str, find_unassigned: Callable[[set[str]], set[str]]) -> None:
        self._group = group
        self._find_unassigned = find_unassigned
        self._inspect_at = 0.0
        self._narrow_until = 0.0

    def must_stay_narrow(self, now: float) -> bool:
        """Return whether the broker may not have seen the narrower subscription yet."""
        return now < self._narrow_until

    def postpone_inspection(self, now: float) -> None:
        """Give the group a full interval to settle before it is inspected."""
        self._inspect_at = now + _INSPECT_GROUP_EVERY_S

    def narrower_topics(self, topics: set[str], assigned: Collection[str], now: float) -> set[str] | None:
        """Return the topics to subscribe to for a moment if the group has missed one of `topics`, or else None.

        `assigned` names the topics of which this member has a partition.
        """
        if len(topics) == 1 or topics.issubset(assigned):
            self.postpone_inspection(now)
            return None
        if now < self._inspect_at:
            return None
        self.postpone_inspection(now)
        missed = self._find_unassigned(topics)
        if not missed:
            return None
        log.warning("no member of %s has been given %s; subscribing anew", self._group, sorted(missed))
        self._narrow_until = now + _NARROW_S
        if missed == topics:
            return {min(missed)}  # a subscription cannot be empty
        return topics - missed
