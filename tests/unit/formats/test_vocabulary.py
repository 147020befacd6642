import pytest
from ulid_transform import ulid_to_timestamp

from turnlog.schemas import DomainEventTypes, InvalidEventError, ids, resolve_domain_event_type
from turnlog.schemas.records.event import new_event


def make(event_type="note", chat_id="c", **optional):
    return new_event("t", chat_id, "e", event_type, 0, "{}", optional)


@pytest.mark.parametrize(
    ("severity", "event_types"),
    [
        ("audit", ["interrupt.requested", "interrupt.timeout", "tool.retried", "safety.blocked", "export.queued"]),
        ("error", ["tool.failed", "harness.tool_call.failed", "StepFailed", "domain.shop.job.failed"]),
        ("warning", ["job.timeout", "stream.truncated"]),
        ("info", ["tool.started", "session.created", "never.seen.before"]),
    ],
)
def test_severity_follows_the_type(severity, event_types):
    assert {make(event_type).severity for event_type in event_types} == {severity}


def test_only_plugin_events_have_a_domain_and_a_kind():
    assert make("domain.shop.job.completed").attributes == {"domain": "shop", "kind": "job.completed"}
    assert make("job.completed").attributes == {}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"actor_type": "robot"}, "actor_type must be one of"),
        ({"severity": "loud"}, "severity must be one of"),
        ({"chat_id": ""}, "chat_id is empty"),
        ({"chat_id": 7}, "chat_id must be a string"),
        ({"chat_id": "é" * 257}, "1 to 512 bytes"),
        ({"session_id": "a\0"}, "NUL"),
        ({"job_id": "\ud83e"}, "lone surrogate"),
        ({"duration_ms": float("nan")}, "duration_ms"),
        ({"duration_ms": -1}, "duration_ms"),
        ({"chatid": "c"}, "no field 'chatid'"),
    ],
)
def test_a_bad_field_is_named(fields, cause):
    with pytest.raises(InvalidEventError, match=cause):
        make(**fields)


@pytest.mark.parametrize(("given", "text"), [(0, "0"), (-0.0, "0"), (4200, "4200"), (12.5, "12.5"), (0.12345, "0.123")])
def test_durations_keep_microseconds(given, text):
    assert make(duration_ms=given).attributes == {"duration_ms": text}


def test_the_resolver_gives_only_declared_types():
    config = DomainEventTypes("compliance", ["redaction.applied"])
    assert resolve_domain_event_type(config, "redaction.applied") == "compliance.redaction.applied"
    with pytest.raises(InvalidEventError, match="declares no kind"):
        resolve_domain_event_type(config, "other")


@pytest.mark.parametrize("prefix", ["tool", "harness.model", "domain", ""])
def test_a_prefix_may_not_collide_with_core_types(prefix):
    with pytest.raises(InvalidEventError, match="collides"):
        DomainEventTypes(prefix, ["started"])


def test_ids_rise_even_when_the_clock_steps_back(monkeypatch):
    clock = iter([5_000_000_000, 5_000_000_000, 1_000_000_000, 6_000_000_000])
    monkeypatch.setattr(ids, "time", type("Clock", (), {"time_ns": clock.__next__}))
    sequence = ids.IdSequence()
    made = [sequence.next() for _ in range(4)]
    assert made == sorted(set(made))
    assert [ulid_to_timestamp(each) for each in made] == [5000, 5000, 5000, 6000]
