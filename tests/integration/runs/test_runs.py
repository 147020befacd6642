"""Runs through real processes and the command line."""

import json
import re
import signal
import subprocess
import sys

import pytest

from support.manual import examples
from support.samples import event
from support.stacks import eventually
from turnlog.readers import EventLog, EventRejectedError
from turnlog.schemas.avro.codec import EVENTS

# Runs the manual's agent, notes each call that it makes, and dies before or after one of its writes.
KILLER = """
import os, signal, sys
import example
from turnlog.producers import EventLogWriter

example.Runs.__init__.__kwdefaults__["lease"] = 1
run_id, kill_at = sys.argv[1], int(sys.argv[2])
for name in ("ask_model", "find_order"):
    def noted(argument, call=getattr(example, name)):
        print(argument, file=sys.stderr, flush=True)
        return call(argument)
    setattr(example, name, noted)

def write(self, event_type, *args, real=EventLogWriter.write, count=[0], **kwargs):
    event_id = real(self, event_type, *args, **kwargs)
    count[0] += event_type != "RunHeartbeat"
    if count[0] == kill_at:
        self.flush()  # Kafka has it, and Postgres not yet
        os.kill(os.getpid(), signal.SIGKILL)
    return event_id

EventLogWriter.write = write
example.main(run_id)
"""


def test_the_manuals_agent_survives_a_kill_after_each_of_its_events(stack, tmp_path):
    (tmp_path / "example.py").write_text(examples("docs/runs.md", "python")[0])

    def attempt(run_id, kill_at=0):
        command = [sys.executable, "-c", KILLER, run_id, str(kill_at)]
        return subprocess.run(command, env=stack.environment, cwd=tmp_path, capture_output=True, text=True)

    whole = attempt("whole")
    table = stack.run("report", "whole", "--tenant", "acme", "--table").stdout
    assert table.replace("whole", "run_1") == examples("docs/costs.md", "text")[0]
    with EventLog("acme", settings=stack.settings) as log:
        events = [row for row in log.iterate("whole") if row.event_type != "RunHeartbeat"]
        for kill_at in range(1, len(events) + 1):
            run_id = f"killed-{kill_at}"
            killed, resumed = attempt(run_id, kill_at), attempt(run_id)
            assert (killed.returncode, resumed.returncode) == (-signal.SIGKILL, 0), resumed.stderr
            assert (resumed.stdout, killed.stderr + resumed.stderr) == (whole.stdout, whole.stderr)
            report = log.report(run_id)
            assert (report.status, [step.priced_calls for step in report.steps]) == ("completed", [1, 1, 1])
            assert log.verify(run_id).ok
        assert not list(log.dead_letters())
        eventually(lambda: log.live("run", run_id) == log.fold("run", run_id).state)


def responded(model, day, **extra):
    usage = {"inputTokens": 1_000_000, "outputTokens": 0, **extra}
    payload = {"model": {"provider": "openai", "modelId": model}, "response": {"usage": usage}}
    return (
        json.dumps({"type": "harness.model.responded", "createdAt": f"2020-01-{day}T23:59:59Z", "payload": payload})
        + "\n"
    )


def test_cost_by_tenant_day_and_model(stack, tenant):
    text = responded("gpt-4o-mini", "01") * 2 + responded("gpt-4o-mini", "02") + responded("unknown", "02")
    for each in (tenant, f"{tenant}-2"):
        stack.run("ingest", "--tenant", each, "--chat", "r", input=text)
    assert [(each["day"], each["model"], each["costUsd"]) for each in stack.json("costs", "--tenant", tenant)] == [
        ("2020-01-01", "openai/gpt-4o-mini", 0.3),
        ("2020-01-02", "openai/gpt-4o-mini", 0.15),
        ("2020-01-02", "openai/unknown", None),
    ]
    period = ("--since", "2020-01-02", "--before", "2020-01-03")
    by_tenant = stack.json("costs", "--all-tenants", "--by", "tenant", *period)
    assert [(each["tenant"], each["costUsd"]) for each in by_tenant] == [(tenant, 0.15), (f"{tenant}-2", 0.15)]
    assert re.search(r"TOTAL .* 3\+1\? +0\.450000", stack.run("costs", "--tenant", tenant, "--table").stdout)
    assert stack.json("report", "r", "--tenant", tenant)[0]["total"]["costUsd"] == 0.45


def test_a_recorded_cost_is_rejected_from_a_file_and_from_kafka(stack, log, tenant):
    assert "costUsd" in stack.run("ingest", "--tenant", tenant, input=responded("m", "01", costUsd=1), status=1).stderr
    record = event(payload_json='{"usage":{"costUsd":1}}', tenant_id=tenant, event_type="harness.session.completed")
    stack.produce(0, EVENTS.encode(record))
    with pytest.raises(EventRejectedError, match="costUsd"):
        log.wait_for("c1", "e1")
