from types import SimpleNamespace

from turnlog.runtime import Settings
from turnlog.runtime.kafka import subscription


def test_a_topic_that_no_member_reads_is_dropped_and_taken_up_again(monkeypatch):
    clock, unread, history = [0], set(), []
    monkeypatch.setattr(subscription, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(subscription, "kafka", SimpleNamespace(admin=id, unassigned_topics=lambda *_: unread))
    member = subscription.TopicSubscription(Settings(), "group", lambda topics: history.append((clock[0], topics)))
    for clock[0] in range(60):
        # Another member reads "b" for a while, then none, and then this one.
        unread = {"b"} if clock[0] > 25 else set()
        member.follow(["a", "b"], ["a", "b"] if len(history) == 3 else ["a"])
    assert history == [(0, ["a", "b"]), (30, ["a"]), (33, ["a", "b"])]
