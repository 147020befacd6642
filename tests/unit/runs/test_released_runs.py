"""The unfinished runs that release 0.1.0 has recorded go on in this one."""

import json
from datetime import datetime

import pytest

from support import released_agents as agents
from support.manual import ROOT
from turnlog.replay import NondeterminismError
from turnlog.replay.engine.ordering import turnstile


@pytest.fixture
def resume(log, runs, world):
    for line in (ROOT / "tests/stored/runs-0.1.0.jsonl").read_text().splitlines():
        row = json.loads(line)
        created_at = datetime.fromisoformat(row["createdAt"])
        log.write(row["type"], row["payload"], chat_id=row["chatId"], id=row["id"], created_at=created_at)
    world.is_mended = True
    return lambda agent, **options: runs.execute(agent.__name__, lambda run: agent(run, world, list), **options)


@pytest.mark.parametrize(
    ("agent", "output", "effects"),
    [
        (agents.nested, ["plan 1", ["pay 2", "ship 1"]], ["ship"]),
        (agents.retried, "refund 2", []),
        (agents.caught, ["pay 4", "ship 1"], ["ship"]),
        (agents.with_a_set, "mail 1", []),
        (agents.threaded, ["a", "b", "c"], []),
        (agents.tool_in_a_tool, ["look 1", "pay 2"], []),
    ],
)
def test_only_the_unfinished_calls_are_made(resume, world, agent, output, effects):
    assert (resume(agent), world.effects) == (output, effects)


def test_a_failed_run_can_be_retried(resume, world):
    assert (resume(agents.failed, retry=True), world.effects) == ("pay 1", ["ship"])


def test_a_model_failure_that_was_not_recorded_does_not_pay_again(resume, world, monkeypatch):
    monkeypatch.setattr(turnstile, "_PATIENCE_S", 0.2)
    with pytest.raises(NondeterminismError, match="gpt-4o with"):
        resume(agents.fell_back)
    assert world.effects == []


@pytest.mark.usefixtures("resume")
def test_their_failures_count_once(log):
    errors = {name: log.fold("summary", name).state["errors"] for name in ("retried", "caught", "failed")}
    assert errors == {"retried": 1, "caught": 3, "failed": 1}
