"""Lists count as current only once the lag has been watched for long enough to tell."""

import asyncio
from types import SimpleNamespace

import psycopg

from turnlog.runtime.worker.lag import Lag
from turnlog.server import freshness

IDLE = Lag(0, 0)
JUST_SEEN = Lag(500, 0)
OUTAGE = psycopg.OperationalError("away")


def answers_to(monkeypatch, *lags, apart_s=3):
    """Return whether the lists are current at each of the measurements, which are some seconds apart."""
    now = SimpleNamespace(seconds=0, lag=None)

    def measure():
        if now.lag is OUTAGE:
            raise OUTAGE
        return {"projector": now.lag}

    monkeypatch.setattr(freshness, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(freshness, "LagMeter", lambda _: SimpleNamespace(measure=measure))
    monkeypatch.setattr(freshness, "_PATIENCE_S", 60)
    meter = freshness.FreshnessMeter(None)
    answers = []
    for lag in lags:
        now.seconds += apart_s
        now.lag = lag
        answers.append(asyncio.run(meter.read()).is_current)
    return answers


def test_a_busy_pipeline_is_current_once_it_has_been_seen_to_keep_up(monkeypatch):
    assert answers_to(monkeypatch, JUST_SEEN, JUST_SEEN, JUST_SEEN, Lag(500, 6)) == [False, False, True, False]


def test_the_backlog_of_an_outage_is_not_current_for_being_newly_seen(monkeypatch):
    assert answers_to(monkeypatch, IDLE, OUTAGE, OUTAGE, JUST_SEEN, IDLE) == [True, False, False, False, True]


def test_the_inspector_hears_of_a_stall_at_its_second_question(monkeypatch):
    answers = answers_to(monkeypatch, IDLE, IDLE, IDLE, IDLE, JUST_SEEN, Lag(500, 1.99), apart_s=1.99)
    assert answers[-2:] == [True, False]


def test_each_question_of_the_inspector_gets_a_new_measurement(monkeypatch):
    assert answers_to(monkeypatch, IDLE, OUTAGE, apart_s=1.99) == [True, False]
