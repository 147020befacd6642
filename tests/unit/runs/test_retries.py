"""What a step's later attempt, and a retry of a failed run, make again."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import datetime
from itertools import count

import pytest

from support.agents import ask, crashing, raising
from turnlog.replay import RunFailedError, RunSuspended, StepFailedError, ToolCallFailedError, idempotency_key
from turnlog.replay.engine import execution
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


def retried_once(body):
    """Return an agent whose one step fails once, after its body has done everything."""
    flaky = failing(1, list)
    return lambda run: run.step("s", lambda step: [body(step), flaky()], backoff=0)


def test_a_later_attempt_gives_each_branch_its_own_result(runs, world):
    delays_s = {"ann": [0, 0.2], "bob": [0.2, 0]}
    codes = count()

    def serve(step, name):
        time.sleep(delays_s[name].pop(0))
        world.tool(step, "mail", [name, step.tool_call("voucher", {}, lambda: next(codes))])

    def body(step):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(serve, [step, step], delays_s))

    runs.execute("r", retried_once(body))
    assert world.effects == [("mail", ["ann", 0]), ("mail", ["bob", 1])]


def test_a_race_has_the_same_winner_in_a_later_attempt(runs, world):
    def quote(step, name, delay_s):
        return step.tool_call("quote", name, lambda: time.sleep(delay_s) or name)

    def body(step):
        with ThreadPoolExecutor(2) as pool:
            quotes = [pool.submit(quote, step, "slow", 0.2), pool.submit(quote, step, "fast", 0.05)]
            world.tool(step, "book", next(as_completed(quotes)).result())

    runs.execute("r", retried_once(body))
    assert world.effects == [("book", "fast")]


def test_a_later_attempt_may_leave_out_a_call_of_an_earlier_one(runs, world):
    names = [["look", "pay"], ["pay"]]
    step = retried_once(lambda step: [world.tool(step, name) for name in names.pop(0)])
    runs.execute("r", lambda run: run.tool_call("outer", {}, lambda: step(run)))
    assert world.effects == ["look", "pay"]


def test_a_failure_that_was_got_over_stays_in_a_later_attempt(runs, world):
    card = failing(1, lambda: world.do("card"))

    def body(step):
        try:
            step.tool_call("card", {}, card)
        except ToolCallFailedError:
            world.tool(step, "bank")

    runs.execute("r", retried_once(body))
    assert world.effects == ["bank"]


def test_a_failure_that_was_only_reported_is_tried_again(runs, world):
    card = failing(1, lambda: world.do("card"))

    def body(step):
        try:
            step.tool_call("card", {}, card)
        except ToolCallFailedError:
            world.tool(step, "alert")
            raise

    runs.execute("r", lambda run: run.step("s", body, attempts=2, backoff=0))
    assert world.effects == ["alert", "card"]


def test_a_finished_tool_is_not_made_again_for_the_model_that_it_asked(runs, world):
    def body(step):
        step.tool_call("mail", {}, lambda: world.do("mail", ask(step, world.answer)["text"]))

    runs.execute("r", retried_once(body))
    assert world.effects == [("mail", "answer 1")]


def test_a_thread_that_was_given_the_outer_handle_does_not_pay_again(runs, world):
    def agent(run):
        def body(_):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(world.tool, run, "refund").result()

        retried_once(body)(run)

    runs.execute("r", agent)
    assert world.effects == ["refund"]


def test_a_step_that_waits_for_its_failed_sibling_does_not_hold_the_run(runs, monkeypatch):
    monkeypatch.setattr(execution, "_DRAIN_STEPS_S", 0.1)

    async def agent(run):
        await asyncio.gather(
            run.step("consume", lambda _: asyncio.Queue().get()), run.step("produce", raising(OSError()), attempts=1)
        )

    with pytest.raises(RunFailedError, match="OSError"):
        asyncio.run(asyncio.wait_for(runs.execute_async("r", agent), 10))


def test_a_fork_inherits_what_an_unfinished_sub_run_has_paid(runs, log, world):
    def agent(run):
        return run.sub_run("child", lambda child: [world.tool(child, "pay"), child.approval("ship").by])

    with pytest.raises(RunSuspended) as origin:
        runs.execute("r", agent)
    runs.fork("r", log.last_sequence_number("r"), "f")
    with pytest.raises(RunSuspended) as forked:
        runs.execute("f", agent)
    assert forked.value.approvals != origin.value.approvals
    runs.answer(*forked.value.approvals[0], "approve", by="ann")
    assert (runs.execute("f", agent), world.effects) == (["pay 1", "ann"], ["pay"])
