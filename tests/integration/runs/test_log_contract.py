"""What the real log and the one in memory must both do."""

import asyncio
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
import pytest

from support.stacks import eventually
from turnlog.replay import (
    CapabilityDriftError,
    RunFailedError,
    RunLogError,
    Runs,
    StepFailedError,
    ToolCallFailedError,
)
from turnlog.schemas import InvalidEventError, Labels
from turnlog.schemas.records.removal import RemovalRequest
from turnlog.schemas.run_events import PAYLOAD_TYPES


class Crash(BaseException):
    """Like a kill: nothing is recorded about it."""


@pytest.fixture
def runs(ends):
    return Runs(*ends)


@pytest.fixture
def reader(ends):
    return ends[1]


class Model:
    """Answers each call differently, and can be told to crash at one."""

    def __init__(self):
        self.prompts, self.crash_at = [], None

    def __call__(self, run, prompt):
        def call():
            if len(self.prompts) == self.crash_at:
                self.crash_at = None
                raise Crash
            self.prompts.append(prompt)
            return {"text": f"{prompt}{len(self.prompts)}", "usage": {"inputTokens": 100, "outputTokens": 10}}

        return run.model_call(call, provider="openai", model="gpt-4o-mini", messages=[prompt], tools=[{"name": "t"}])


@pytest.fixture
def model():
    return Model()


def types(reader, run_id="r"):
    return [
        row.event_type.removeprefix("harness.") for row in reader.iterate(run_id) if row.event_type != "RunHeartbeat"
    ]


def calls_by_step(reader, run_id="r", **options):
    return {step.step_path: step.priced_calls for step in reader.report(run_id, **options).steps}


def test_writing_and_reading(ends):
    writer, reader = ends
    for n, event_id in enumerate("abac"):
        writer.write("odd" if n % 2 else "even", {"id": event_id}, chat_id="c", id=event_id)
    writer.write("other", chat_id="c", id="a")
    assert writer.flush().delivered == 5
    assert reader.wait_for("c", "c").sequence_number == 3
    rows = reader.all_events("c")
    assert [(row.id, row.prev_hash) for row in rows[1:]] == [("b", rows[0].row_hash), ("c", rows[1].row_hash)]
    assert [row.id for row in reader.iterate("c", 1, types="odd", until=2)] == ["b"]
    assert [letter.code for letter in eventually(lambda: list(reader.dead_letters()))] == ["id_conflict"]
    with pytest.raises(TimeoutError):
        reader.wait_for("other chat", "a", timeout=0.05)
    with pytest.raises(InvalidEventError):
        writer.write("note", chat_id="a\0")


def test_reading_newest_first(ends):
    writer, log = ends
    ids = [writer.write("odd" if number % 2 else "even", chat_id="c") for number in range(1, 101)]
    log.wait_for("c", ids[-1])
    assert [row.id for row in log.iterate_back("c")] == ids[::-1]
    assert [row.sequence_number for row in log.iterate_back("c", 35, types="odd")] == list(range(33, 0, -2))
    assert list(log.iterate_back("c", 1)) == list(log.iterate_back("other")) == []


def test_the_latest_labels_show_in_the_summary_even_if_the_chat_has_had_them_before(ends):
    writer, log = ends
    assert writer.label("c", Labels()) is None
    first = Labels("ann", "s1", {"b": "2"})
    for labels in (first, Labels("bob", "s2", {"a": "1", "b": "3"}), first):
        log.wait_for("c", writer.label("c", labels))
    summary = log.fold("summary", "c").state
    assert [summary[name] for name in ("userId", "sessionId", "tags")] == ["ann", "s1", {"a": "1", "b": "2"}]
    assert log.session_chats("s1") == ["c"]
    with pytest.raises(InvalidEventError, match="tags must be a mapping"):
        Labels(tags=["a"])


def test_a_chat_that_has_expired_on_request_is_used_again(ends):
    writer, log = ends
    log.wait_for("c", writer.write("note", {"n": 1}, chat_id="c", id="same"))
    log.wait_for("c", writer.request_expiry("c", RemovalRequest("test")))
    assert log.wait_for("c", writer.write("note", {"n": 2}, chat_id="c", id="same")).sequence_number == 3
    assert [(row.sequence_number, row.event_type) for row in log.iterate("c")] == [(2, "turnlog.expired"), (3, "note")]
    assert [row.sequence_number for row in log.iterate("c", after=2)] == [3]
    assert log.last_sequence_number("c") == 3
    writer.request_expiry("c", RemovalRequest("test"))  # in one batch with the events after it
    writer.write("note", {"n": 3}, chat_id="c", id="same")
    log.wait_for("c", writer.write("note", chat_id="c"))
    assert [row.payload.get("n") for row in log.iterate("c")] == [None, 3, None]


def test_the_sequence_of_events_and_their_payloads(runs, reader, model):
    def plan(session):
        model(session, "plan")
        return session.tool_call("search", {"q": 1}, list, call_id="c1")

    def agent(run):
        run.session("planner", plan)
        run.step("write", lambda step: model(step, "write"), kind="ai.generate")
        run.step("check", lambda step: step.tool_call("lint", {}, lambda: True))

    runs.execute("r", agent, manifest={"v": 1})
    opening = ["StepScheduled", "StepAttemptStarted", "session.started", "execute_step.started"]
    closing = ["execute_step.succeeded", "session.completed", "StepCompleted"]
    model_call, tool_call = ["model.called", "model.responded"], ["tool_call.started", "tool_call.succeeded"]
    assert types(reader) == [
        *("RunStarted", "session.started", *model_call, *tool_call, "session.completed"),
        *(*opening, *model_call, *closing, *opening, *tool_call, *closing, "RunCompleted"),
    ]
    for row in reader.iterate("r", types=PAYLOAD_TYPES):
        msgspec.convert(row.payload, PAYLOAD_TYPES[row.event_type])
    assert [row.payload["caller"] for row in reader.iterate("r", types="harness.tool_call.started")] == [
        "model",
        "code",
    ]
    assert [row.payload["usage"]["inputTokens"] for row in reader.iterate("r", types="harness.session.completed")] == [
        100,
        100,
        0,
    ]
    assert (calls_by_step(reader), reader.report("r").unattributed.priced_calls) == ({"write": 1}, 1)


@pytest.mark.parametrize("crash_at", range(6))
def test_a_resume_makes_only_the_unfinished_calls(runs, reader, model, crash_at):
    def twice(step):
        return [model(step, "same")["text"], model(step, "same")["text"]]

    def agent(run):
        planned = run.session("planner", twice)
        nested = run.step("outer", lambda step: step.step("inner", twice))
        return [*planned, *nested, *run.sub_run("child", twice)]

    model.crash_at = crash_at
    with pytest.raises(Crash):
        runs.execute("r", agent)
    expected = [f"same{n}" for n in range(1, 7)]
    assert runs.execute("r", agent) == expected
    length = len(types(reader))
    assert (runs.execute("r", agent), len(types(reader)), len(model.prompts)) == (expected, length, 6)
    state = runs.replay("r")
    [sub_run] = state["subRuns"]
    assert (state["status"], len(state["steps"]["outer.inner"]["attempts"])) == ("completed", 1)
    assert runs.replay(sub_run["runId"])["parentRunId"] == "r"
    assert reader.report("r").total.priced_calls == 4
    assert calls_by_step(reader, include_subruns=True) == {"outer.inner": 2, f"{sub_run['runId']}/(unattributed)": 2}


def test_a_failed_step_retries_with_new_calls_and_a_failed_run_can_be_retried(runs, reader, model):
    def picky(step):
        if (text := step.step("ask", lambda inner: model(inner, "try")["text"])) != "try5":
            raise ValueError(text)
        return text

    def agent(run):
        return [run.step("first", lambda step: model(step, "once")["text"]), run.step("picky", picky, attempts=2)]

    for _ in range(2):
        with pytest.raises(RunFailedError, match="ValueError: try3"):
            runs.execute("r", agent)
    assert reader.report("r").status == "failed"
    assert runs.execute("r", agent, retry=True) == ["once1", "try5"]
    attempts = runs.replay("r")["steps"]["picky"]["attempts"]
    assert [(each["attempt"], each["status"]) for each in attempts] == [
        (1, "failed"),
        (2, "failed"),
        (3, "failed"),
        (4, "completed"),
    ]
    assert calls_by_step(reader) == {"first": 1, "picky.ask": 4}


def test_failures_that_the_agent_handled_are_replayed_not_repeated(runs, model):
    made = []

    def fail(_=None):
        made.append("call")
        raise KeyError("gone")

    def agent(run):
        with pytest.raises(ToolCallFailedError) as tool:
            run.tool_call("get", {}, fail)
        with pytest.raises(StepFailedError) as step:
            run.step("get", fail, attempts=1)
        model(run, "then")
        return [tool.value.cause_code, step.value.cause_code]

    model.crash_at = 0
    with suppress(Crash):
        runs.execute("r", agent)
    assert (runs.execute("r", agent), made) == (["KeyError"] * 2, ["call"] * 2)


def test_a_changed_manifest_is_refused_with_the_difference(runs, reader, model):
    model.crash_at = 0
    with suppress(Crash):
        runs.execute("r", lambda run: model(run, "a"), manifest={"model": "a", "tools": {"x": 1}})
    with pytest.raises(CapabilityDriftError) as raised:
        runs.execute("r", lambda run: model(run, "a"), manifest={"tools": {"y": 1}, "model": "b"})
    assert raised.value.differences == [
        'model was "a" and is now "b"',
        "tools.x was removed: 1",
        "tools.y was added: 1",
    ]
    assert (model.prompts, reader.report("r").status) == ([], "running")


def test_a_fork_inherits_results_but_not_their_cost(runs, reader, model):
    def agent(style):
        return lambda run: [run.step(name, lambda step, name=name: model(step, style + name)["text"]) for name in "ab"]

    runs.execute("r", agent("old "), manifest={"style": "old"})
    at = next(reader.iterate("r", types="StepCompleted")).sequence_number
    for _ in range(2):
        runs.fork("r", at, "f", manifest={"style": "new"})
    assert runs.execute("f", agent("new "), manifest={"style": "new"}) == ["old a1", "new b3"]
    assert (calls_by_step(reader), calls_by_step(reader, "f")) == ({"a": 1, "b": 1}, {"b": 1})
    assert runs.replay("f")["forkedFrom"] == {"runId": "r", "sequenceNumber": at}
    runs.fork("f", reader.last_sequence_number("f"), "g")
    assert (runs.execute("g", agent("newer "), manifest={"style": "new"}), calls_by_step(reader, "g")) == (
        ["old a1", "new b3"],
        {},
    )
    for arguments in (("r", at + 1, "f"), ("r", at, "r"), ("r", 999, "h")):
        with pytest.raises(RunLogError):
            runs.fork(*arguments)


def test_step_paths_are_right_under_threads(runs, reader, model):
    def branch(parent, name):
        return parent.step(name, lambda step: [model(parent, f"group.{name}")["text"] for _ in range(2)])

    def group(step):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda name: branch(step, name), "abcd"))

    runs.execute("r", lambda run: run.step("group", group))
    for row in reader.iterate("r", types="harness.model.responded"):
        assert row.payload["response"]["text"].startswith(row.payload["stepPath"])
    assert calls_by_step(reader) == {f"group.{name}": 2 for name in "abcd"}


def test_async_runs_stamp_step_paths_and_resume(runs, reader):
    made = []

    async def call(name):
        await asyncio.sleep(0)
        made.append(name)
        return {"text": name, "usage": {"inputTokens": 1, "outputTokens": 1}}

    async def agent(run):
        def ask(name):
            return run.model_call(lambda: call(name), provider="openai", model="gpt-4o-mini", messages=["same"])

        answers = await asyncio.gather(*(run.step(name, lambda _, name=name: ask(name)) for name in "abc"))
        if "crashed" not in made:
            made.append("crashed")
            raise Crash
        return [answer["text"] for answer in answers]

    with pytest.raises(Crash):
        asyncio.run(runs.execute_async("r", agent))
    assert asyncio.run(runs.execute_async("r", agent)) == list("abc")
    assert (sorted(made), calls_by_step(reader)) == (["a", "b", "c", "crashed"], dict.fromkeys("abc", 1))


def test_results_look_the_same_the_first_time_and_mistakes_are_not_retried(runs):
    point, made = dataclasses.make_dataclass("Point", ["x"]), []
    assert runs.execute("r", lambda run: run.tool_call("t", {}, lambda: point((1, 2))) == {"x": [1, 2]})
    with pytest.raises(RunLogError, match="cannot be recorded"):
        runs.execute("s", lambda run: run.step("a", lambda _: made.append(1) or object()))
    assert made == [1]
    with pytest.raises(RunLogError, match="comes twice"):
        runs.execute("t", lambda run: [run.step("a", lambda _: 1) for _ in range(2)])
