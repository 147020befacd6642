"""What a step's later attempt, and a retry of a failed run, make again."""

import asyncio
import uuid
from contextlib import suppress
from datetime import datetime

import pytest

from support.agents import ask, crashing, raising
from turnlog.replay import RunFailedError, StepFailedError, ToolCallFailedError, idempotency_key
from turnlog.schemas import TurnlogError


def failing(times, then, error=TimeoutError):
    tries = []

    def call():
        tries.append(1)
        if len(tries) <= times:
            raise error("no answer")
        return then()

    return call


def test_a_refund_is_paid_once_though_the_model_after_it_times_out_twice(runs, log, world):
    model = failing(2, world.answer)

    def body(step):
        return [world.tool(step, "refund"), ask(step, model)["text"]]

    assert runs.execute("r", lambda run: run.step("refund", body)) == ["refund 1", "answer 1"]
    assert world.effects == ["refund"]
    assert (len(log.hydrate("r").tool_calls), log.fold("summary", "r").state["errors"]) == (1, 2)


def test_each_failure_counts_once_however_far_it_travels(runs, log, world):
    def inner(step):
        try:
            step.tool_call("first", {}, raising(KeyError()))
        except ToolCallFailedError:
            step.tool_call("second", {}, raising(KeyError()))

    def agent(run):
        with suppress(StepFailedError):
            run.step("own", raising(ValueError()), attempts=2, backoff=0)
        run.step("outer", lambda step: step.step("inner", inner, attempts=1), attempts=1)

    with pytest.raises(RunFailedError):
        runs.execute("r", agent)
    assert log.fold("summary", "r").state["errors"] == 4


def test_models_and_what_is_repeatable_are_made_anew_and_the_rest_is_not(runs, world):
    flaky = failing(1, list)

    def body(step):
        world.tool(step, "pay")
        world.tool(step, "pay")
        world.tool(step, "poll", repeatable=True)
        step.step("mail", lambda _: world.do("mail"))
        step.step("fetch", lambda _: world.do("fetch"), repeatable=True)
        step.step("think", lambda inner: [ask(inner, world.answer), world.tool(inner, "note")])
        step.sub_run("ship", lambda inner: world.tool(inner, "ship"))
        world.crash_once(len(world.effects))
        flaky()

    for _ in range(2):
        with crashing():
            runs.execute("r", lambda run: run.step("s", body, backoff=0))
    runs.execute("r", lambda run: run.step("s", body, backoff=0))
    assert (world.effects, world.answers) == (
        ["pay", "pay", "poll", "mail", "fetch", "note", "ship", "poll", "fetch"],
        2,
    )


def test_a_sub_run_that_has_failed_keeps_its_finished_calls(runs, world):
    flaky = failing(1, list)

    def child(run):
        world.tool(run, "pay")
        return run.tool_call("ship", {}, flaky)

    runs.execute("r", lambda run: run.step("s", lambda step: step.sub_run("child", child), backoff=0))
    assert world.effects == ["pay"]


def test_a_later_attempt_waits_for_a_tool_that_is_still_under_way(runs, world):
    model = failing(1, world.answer)

    async def refund():
        world.do("refund")
        await asyncio.sleep(0.3)

    async def timing_out():
        await asyncio.sleep(0.1)
        return model()

    async def body(step):
        await asyncio.gather(step.tool_call("refund", {}, refund), ask(step, timing_out))

    asyncio.run(runs.execute_async("r", lambda run: run.step("s", body, backoff=0)))
    assert (world.effects, world.answers) == (["refund"], 1)


@pytest.mark.parametrize("retry_on", [OSError, (KeyError, TimeoutError), lambda error: isinstance(error, TimeoutError)])
def test_only_the_named_errors_are_retried_with_a_growing_delay(runs, retry_on):
    errors = [TimeoutError(), TimeoutError(), ValueError(), TimeoutError()]

    def body(step):
        step.tool_call("get", {}, lambda: raising(errors.pop(0))())

    with pytest.raises(RunFailedError, match="ValueError"):
        runs.execute("r", lambda run: run.step("s", body, attempts=9, retry_on=retry_on, backoff=0.1))
    first, second, third = runs.replay("r")["steps"]["s"]["attempts"]
    for before, after, least_s in ((first, second, 0.1), (second, third, 0.2)):
        waited = datetime.fromisoformat(after["startedAt"]) - datetime.fromisoformat(before["endedAt"])
        assert waited.total_seconds() >= least_s


def test_a_tools_key_is_the_same_on_every_try_and_for_no_other_call(runs, world):
    keys = []
    outcomes = [world.crash_once, raising(TimeoutError()), raising(TimeoutError()), list, list, list]

    def pay():
        keys.append(idempotency_key())
        return outcomes.pop(0)()

    def body(step):
        try:
            step.tool_call("pay", {}, pay)
        except ToolCallFailedError:
            step.tool_call("pay", {}, pay)
        step.tool_call("pay", {}, pay)

    with crashing():
        runs.execute("r", lambda run: run.step("s", body, backoff=0))
    runs.execute("r", lambda run: run.step("s", body, backoff=0))
    outcomes.append(list)
    runs.execute("other", lambda run: run.step("s", body))
    assert [list(dict.fromkeys(keys)).index(key) for key in keys] == [0, 0, 0, 0, 1, 2, 3]
    assert str(uuid.UUID(keys[0])) == keys[0]
    with pytest.raises(TurnlogError, match="inside a run's call"):
        idempotency_key()


def test_a_retry_of_the_run_repeats_only_the_failure_that_ended_it(runs, world):
    first_model = failing(1, world.answer)
    ship = failing(1, lambda: world.do("ship"))

    def deliver(run, said):
        world.tool(run, "pay", said)
        try:
            return run.tool_call("ship", {}, ship)
        except ToolCallFailedError:
            world.tool(run, "alert")
            raise ValueError("not shipped")  # noqa: B904

    def agent(run):
        try:
            return deliver(run, ask(run, first_model)["text"])
        except TimeoutError:
            return deliver(run, "fell back")

    with pytest.raises(RunFailedError, match="not shipped"):
        runs.execute("r", agent)
    assert runs.execute("r", agent, retry=True) == "ship 3"
    assert world.effects == [("pay", "fell back"), "alert", "ship"]
