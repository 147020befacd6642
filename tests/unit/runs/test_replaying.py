"""A resume gives the agent what happened, in the order in which it happened, and stops one that strays."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, as_completed, wait
from contextlib import suppress
from uuid import UUID

import pytest

from support.agents import USAGE, ask, crashing, raising
from turnlog.producers import keep_only
from turnlog.replay import (
    MemoryLog,
    NondeterminismError,
    RunFailedError,
    RunLogError,
    Runs,
    RunSuspended,
    StepFailedError,
    ToolCallFailedError,
)
from turnlog.replay.engine.ordering import turnstile


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(turnstile, "_PATIENCE_S", 0.3)


@pytest.mark.parametrize("order_on_resume", [("ann", "bob"), ("bob", "ann")])
def test_threads_that_send_one_prompt_get_their_own_answers_back(runs, world, order_on_resume):
    order = ["ann", "bob"]

    def reply(name):
        time.sleep(0.2 if name == "ann" else 0)
        return {"text": f"Dear {name}", "usage": USAGE}

    def serve(run, name):
        time.sleep(0.05 * order.index(name))
        return world.tool(run, "mail", [name, ask(run, lambda: reply(name))["text"]])

    def agent(run):
        with ThreadPoolExecutor(2) as pool:
            mailed = list(pool.map(serve, [run, run], ["ann", "bob"]))
        world.crash_once()
        return mailed

    with crashing():
        runs.execute("r", agent)
    order[:] = order_on_resume
    assert runs.execute("r", agent) == ["mail 2", "mail 1"]
    assert world.effects == [("mail", ["bob", "Dear bob"]), ("mail", ["ann", "Dear ann"])]


def test_tasks_that_send_one_prompt_get_their_own_answers_back(runs, world):
    async def reply(delay_s):
        await asyncio.sleep(delay_s)
        return world.answer()

    async def agent(run):
        answers = await asyncio.gather(ask(run, lambda: reply(0.1)), ask(run, lambda: reply(0)))
        await world.tool(run, "mail", [each["text"] for each in answers])
        world.crash_once()

    with crashing():
        asyncio.run(runs.execute_async("r", agent))
    asyncio.run(runs.execute_async("r", agent))
    assert world.effects == [("mail", ["answer 2", "answer 1"])]


@pytest.mark.parametrize("winner", ["a", "b"])
@pytest.mark.parametrize(
    "first_of", [lambda all: next(as_completed(all)), lambda all: min(wait(all, None, FIRST_COMPLETED).done, key=id)]
)
def test_a_race_of_threads_has_the_same_winner(runs, world, winner, first_of):
    def quote(run, name):
        return run.step(name, lambda _: time.sleep(0.05 if name == winner else 0.15) or name)

    def agent(run):
        with ThreadPoolExecutor(2) as pool:
            first = first_of([pool.submit(quote, run, name) for name in "ab"]).result()
        world.tool(run, "book", first)
        world.crash_once()
        return first

    with crashing():
        runs.execute("r", agent)
    assert (runs.execute("r", agent), world.effects) == (winner, [("book", winner)])


def test_a_call_that_timed_out_times_out_again_and_is_not_made(runs, log, world):
    async def slow():
        world.do("slow")
        await asyncio.sleep(60)

    async def agent(run):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await run.tool_call("slow", {}, slow)
        world.crash_once()

    with crashing():
        asyncio.run(runs.execute_async("r", agent))
    asyncio.run(runs.execute_async("r", agent))
    assert (world.effects, log.hydrate("r").pending_tool_calls) == (["slow"], [])


def test_a_run_that_is_cancelled_from_outside_resumes_at_once(runs, world):
    async def agent(run):
        await world.tool(run, "pay")
        return await run.tool_call("ship", {}, lambda: asyncio.sleep(60 if world.do("ship") == "ship 2" else 0, "ok"))

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runs.execute_async("r", agent), 0.3)
        return await asyncio.wait_for(runs.execute_async("r", agent, wait=False), 4)

    assert (asyncio.run(main()), world.effects) == ("ok", ["pay", "ship", "ship"])


class Overloaded(Exception):
    def __init__(self, status_code, *, headers):
        self.status_code = status_code
        self.headers = headers

    def __str__(self):
        return f"status {self.status_code}"


def test_a_models_failure_is_recorded_and_raised_again(runs, log, world):
    models = [raising(Overloaded(529, headers={"key": "secret"})), world.answer]

    def agent(run):
        try:
            said = ask(run, lambda: models.pop(0)())["text"]
        except Overloaded as error:
            said = [str(error), error.status_code, type(error).__name__]
        world.tool(run, "pay", said)
        world.crash_once()

    with crashing():
        runs.execute("r", agent)
    runs.execute("r", agent)
    assert world.effects == [("pay", ["status 529", 529, "Overloaded"])]
    assert [(item.status, item.error) for item in log.timeline("r").items if item.kind == "model"] == [
        ("failed", "status 529")
    ]
    assert "secret" not in "".join(row.payload_json for row in log.iterate("r"))


KEYS_OF_SETS = """
import dataclasses, enum, pydantic
from turnlog.replay import MemoryLog, Runs
class Mail(pydantic.BaseModel):
    to: set[str]
Copy = dataclasses.make_dataclass("Copy", ["to"])
names = set("abcdefgh")
args = {"to": names, "mixed": {1, "a", None, frozenset(names)}, "model": Mail(to=names), "data": [Copy(names)]}
log = MemoryLog()
def agent(run):
    run.step("s", lambda step: step.tool_call("mail", args, lambda: names), input=args)
    run.model_call(dict, provider="p", model="m", messages=[args])
Runs(log, log).execute("r", agent)
print([row.payload.get(name) for row in log.iterate("r") for name in ("callKey", "inputHash", "result")])
"""


def test_keys_do_not_depend_on_the_process():
    def keys(seed):
        return subprocess.check_output([sys.executable, "-c", KEYS_OF_SETS], env=os.environ | {"PYTHONHASHSEED": seed})

    assert keys("1") == keys("2")


@pytest.mark.parametrize(
    ("changed", "requested"),
    [
        (lambda run, world: world.tool(run, "refund", {"usd": 41}), 'the tool refund with {"usd":41}'),
        (lambda run, world: ask(run, world.answer, "Why?"), "the model gpt-4o-mini"),
        (lambda run, world: run.step("new", lambda _: world.do("step")), "the step new"),
        (lambda run, world: world.tool(run, "mail"), "the tool mail"),
        (lambda run, world: None, "its end"),
    ],
)
def test_a_resume_that_strays_is_stopped_before_it_makes_a_call(runs, world, changed, requested):
    def agent(run):
        world.tool(run, "refund", {"usd": 40})
        world.tool(run, "mail")
        world.crash_once()
        return "done"

    def swallowing(run):
        with suppress(Exception):
            changed(run, world)

    with crashing():
        runs.execute("r", agent)
    with pytest.raises(NondeterminismError) as raised:
        runs.execute("r", swallowing)
    assert raised.value.recorded == 'the tool refund with {"usd":40} (row 2)'
    assert raised.value.requested.startswith(requested)
    assert (runs.execute("r", agent, wait=False), len(world.effects), world.answers) == ("done", 2, 0)


@pytest.mark.usefixtures("impatient")
def test_a_branch_that_strays_stops_the_call_of_another_that_was_cut_off(runs, world):
    amounts = [40, 41]

    def cut_off():
        time.sleep(0.1)
        world.do("ship")
        world.crash_once()

    def agent(run):
        with ThreadPoolExecutor(2) as pool:
            paid = pool.submit(world.tool, run, "refund", amounts.pop(0))
            shipped = pool.submit(run.tool_call, "ship", {}, cut_off)
            return [paid.result(), shipped.result()]

    with crashing():
        runs.execute("r", agent)
    with pytest.raises(NondeterminismError, match=r"refund with 40.*refund with 41"):
        runs.execute("r", agent)
    assert world.effects == [("refund", 40), "ship"]


@pytest.mark.usefixtures("impatient")
def test_a_resume_with_a_smaller_pool_is_no_stray(runs, world):
    sizes = [3, 1]
    together = threading.Barrier(3)

    def agent(run):
        def pay(name):
            return run.tool_call("pay", name, lambda: [together.wait(), world.do("pay")] and name)

        with ThreadPoolExecutor(sizes.pop(0)) as pool:
            paid = list(pool.map(pay, "abc"))
        world.crash_once()
        return [*paid, world.tool(run, "ship")]

    with crashing():
        runs.execute("r", agent)
    assert runs.execute("r", agent) == ["a", "b", "c", "ship 4"]


def test_calls_inside_a_tool_and_threads_with_an_outer_handle_are_no_stray(runs, world):
    def agent(run):
        def in_a_thread(_):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(world.tool, run, "look").result()

        def unfinished():
            paid = world.tool(run, "pay")
            world.crash_once()
            return paid

        finished = run.tool_call("think", {}, lambda: ask(run, world.answer)["text"])
        return [finished, run.step("s", in_a_thread), run.tool_call("buy", {}, unfinished), world.tool(run, "ship")]

    with crashing():
        runs.execute("r", agent)
    assert runs.execute("r", agent) == ["answer 1", "look 1", "pay 2", "ship 3"]


def test_another_input_is_refused(runs, world):
    def agent(run):
        world.crash_once()
        return run.input

    with crashing():
        runs.execute("r", agent, input={"order": 1})
    with pytest.raises(RunLogError, match=r'{"order":1}.*{"order":2}'):
        runs.execute("r", agent, input={"order": 2})
    assert runs.execute("r", agent) == {"order": 1}


def test_a_result_that_cannot_be_recorded_is_not_paid_for_again_unasked(runs, world):
    results = [object(), "receipt"]

    def agent(run):
        return run.step("pay", lambda step: step.tool_call("pay", {}, lambda: world.do("pay") and results.pop(0)))

    for _ in range(2):
        with pytest.raises(RunLogError, match=r"the tool pay with {} has been called, but .* holds a object"):
            runs.execute("r", agent)
    assert world.effects == ["pay"]
    assert runs.execute("r", agent, retry=True) == "receipt"


def test_a_run_whose_rows_were_scrubbed_is_not_resumed(world):
    log = MemoryLog(scrub=keep_only("toolName"))

    def agent(run):
        world.tool(run, "pay")
        world.crash_once()

    with crashing():
        Runs(log, log).execute("r", agent)
    with pytest.raises(RunLogError, match="scrub hook"):
        Runs(log, log).execute("r", agent)
    assert world.effects == ["pay"]


def test_a_change_to_a_result_does_not_reach_the_record(runs):
    seen = []

    def body(step):
        result = step.tool_call("list", {}, lambda: [1])
        seen.append(list(result))
        result.append(2)
        raise ValueError

    with pytest.raises(Exception, match="ValueError"):
        runs.execute("r", lambda run: run.step("s", body, backoff=0))
    assert seen == [[1]] * 3


@pytest.mark.parametrize("ending", [list, raising(NameError("a bad release"))], ids=["returns", "raises"])
@pytest.mark.parametrize("in_a_step", [False, True])
def test_code_that_ends_before_its_record_does_has_strayed(runs, world, ending, in_a_step):
    def execute(body):
        return runs.execute("r", (lambda run: run.step("s", body)) if in_a_step else body)

    def paying(run):
        return [world.tool(run, "refund"), world.crash_once()][0]

    with crashing():
        execute(paying)
    with pytest.raises(NondeterminismError, match="the tool refund"):
        execute(lambda _: ending())
    assert (execute(paying), world.effects) == ("refund 1", ["refund"])


@pytest.mark.usefixtures("impatient")
def test_a_thread_beside_a_step_cannot_stray(runs, world):
    amounts = [40, 41]

    def agent(run):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: time.sleep(0.05) or world.tool(run, "refund", amounts.pop(0)))
            run.step("s", lambda _: time.sleep(0.2))
        world.crash_once()

    with crashing():
        runs.execute("r", agent)
    with pytest.raises(NondeterminismError):
        runs.execute("r", agent)
    assert world.effects == [("refund", 40)]


@pytest.mark.usefixtures("impatient", "quick_suspensions")
def test_a_stray_beside_an_approval_is_reported(runs, world):
    async def execute(*names):
        async def agent(run):
            await asyncio.gather(run.approval("ok"), *(world.tool(run, name) for name in names))

        await asyncio.wait_for(runs.execute_async("r", agent), 10)

    with pytest.raises(RunSuspended):
        asyncio.run(execute("a", "b"))
    with pytest.raises(NondeterminismError, match="the tool b"):
        asyncio.run(execute("a"))


def test_tasks_may_pass_a_semaphore_in_another_order(runs, world):
    orders = ["abcd", "dcba"]

    async def pay(run, gate, name):
        async with gate:
            await run.tool_call("pay", name, lambda: world.do(name))
            if name == "b":
                world.crash_once()

    async def agent(run):
        gate = asyncio.Semaphore(1)
        async with asyncio.TaskGroup() as group:
            for name in orders.pop(0):
                group.create_task(pay(run, gate, name))

    with pytest.raises(BaseExceptionGroup):
        asyncio.run(runs.execute_async("r", agent))
    asyncio.run(runs.execute_async("r", agent))
    assert sorted(world.effects) == list("abcd")


def test_a_race_has_the_same_winner_for_an_agent_that_is_slow_to_look(runs):
    def agent(run):
        with ThreadPoolExecutor(2) as pool:
            quotes = [pool.submit(run.step, name, lambda _, s=s: time.sleep(s)) for name, s in (("a", 0.3), ("b", 0))]
            time.sleep(0.03)
            seen.append([quotes.index(each) for each in wait(quotes, None, FIRST_COMPLETED).done])
        raise KeyboardInterrupt

    seen = []
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            runs.execute("r", agent)
    assert seen == [[1], [1]]


def test_a_time_out_during_a_replay_does_not_pay_again(runs, world):
    pauses_s = [0, 0.5]

    async def pay(run):
        while True:
            with suppress(TimeoutError):
                return await asyncio.wait_for(
                    run.tool_call("pay", {}, lambda: asyncio.sleep(0.05, world.do("pay"))), 0.3
                )

    async def poll(run):
        await asyncio.sleep(pauses_s.pop(0))
        await run.tool_call("poll", {}, list)

    async def agent(run):
        await asyncio.gather(pay(run), poll(run))
        world.crash_once()

    with crashing():
        asyncio.run(runs.execute_async("r", agent))
    asyncio.run(runs.execute_async("r", agent))
    assert world.effects == ["pay"]


def test_branches_that_differ_only_by_a_uuid_are_told_apart(runs, world):
    users = [UUID(int=1), UUID(int=2)]
    seen = []

    async def serve(run, user):
        return str(user), (await ask(run, world.answer))["text"]

    async def agent(run):
        seen.append(dict(await asyncio.gather(*(serve(run, user) for user in users))))
        users.reverse()
        world.crash_once()

    with crashing():
        asyncio.run(runs.execute_async("r", agent))
    asyncio.run(runs.execute_async("r", agent))
    assert seen[0] == seen[1]


def test_the_causes_of_a_failure_are_the_same_on_a_resume(runs, world):
    seen = []

    def agent(run):
        with pytest.raises(StepFailedError) as raised:
            run.step("s", lambda step: step.tool_call("get", {}, raising(KeyError("k"))), attempts=1)
        tool = raised.value.__cause__
        seen.append((type(tool), tool.cause_code, isinstance(tool.__cause__, KeyError), tool.__cause__.args))
        world.crash_once()

    with crashing():
        runs.execute("r", agent)
    runs.execute("r", agent)
    assert seen == [(ToolCallFailedError, "KeyError", True, ("k",))] * 2


def test_another_producers_rows_do_no_harm(runs, log):
    log.write("RunStarted", chat_id="r")
    log.write("StepAttemptStarted", {"callKey": "k"}, chat_id="r")
    log.write("RunFailed", {"error": "boom"}, chat_id="r")
    with pytest.raises(RunFailedError, match="boom"):
        runs.execute("r", lambda _: 1)
    assert runs.execute("r", lambda _: 1, retry=True) == 1
