import pytest

from support.agents import World
from turnlog.replay import MemoryLog, Runs
from turnlog.replay.engine import suspension


@pytest.fixture
def log():
    return MemoryLog()


@pytest.fixture
def runs(log):
    return Runs(log, log)


@pytest.fixture
def world():
    return World()


@pytest.fixture
def quick_suspensions(monkeypatch):
    monkeypatch.setattr(suspension, "_QUIET_WITH_BRANCHES_S", 0.1)
