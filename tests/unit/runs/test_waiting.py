"""Approvals, sleeps and the worker."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from support.agents import crashing, raising
from support.stacks import eventually
from turnlog.producers import resolve_interrupt
from turnlog.replay import (
    AlreadyAnsweredError,
    AnswerRefusedError,
    InvalidAnswerError,
    RunLogError,
    Runs,
    RunSuspended,
    UnknownApprovalError,
)

pytestmark = pytest.mark.usefixtures("quick_suspensions")


def suspension_of(execute):
    with pytest.raises(RunSuspended) as raised:
        execute()
    return raised.value


@pytest.fixture
def refunds(world):
    def agent(run):
        world.tool(run, "look")
        with suppress(Exception):
            answer = run.approval("refund", {"usd": 40}, timeout=run.input)
        if answer:
            world.tool(run, "refund")
        return [answer.decision, answer.by, answer.edit]

    return agent


@pytest.mark.parametrize(
    ("decision", "edit", "effects"),
    [("approve", None, ["look", "refund"]), ("deny", None, ["look"]), ("edit", 30, ["look"])],
)
def test_a_run_waits_for_its_answer(runs, log, world, refunds, decision, edit, effects):
    for _ in range(2):
        suspended = suspension_of(lambda: runs.execute("r", refunds))
    assert (suspended.approvals, suspended.wake_at) == ([("r", "refund")], None)
    [asked] = log.hydrate("r").interrupts
    assert (asked["request"]["details"], log.fold("summary", "r").state["status"]) == ({"usd": 40}, "waiting")
    runs.answer("r", "refund", decision, by="ann", edit=edit)
    assert (runs.execute("r", refunds), world.effects) == ([decision, "ann", edit], effects)


@pytest.mark.parametrize("wait", [lambda run: run.approval("refund"), lambda run: run.sleep(3600)])
def test_a_suspended_run_has_the_status_waiting(runs, log, wait):
    suspension_of(lambda: runs.execute("r", wait))
    assert (log.report("r").status, runs.replay("r")["status"]) == ("waiting", "waiting")
    assert runs.replay("r")["endedAt"] is None


def test_a_run_that_is_taken_up_after_its_wait_is_running_again(runs, log):
    def agent(run):
        run.approval("refund")
        return run.tool_call("look", {}, lambda: [log.report("r").status, runs.replay("r")["status"]])

    suspension_of(lambda: runs.execute("r", agent))
    runs.answer("r", "refund", "approve", by="ann")
    assert runs.execute("r", agent) == ["running", "running"]


def test_an_answer_is_refused_before_the_request_with_an_unknown_decision_and_a_second_time(runs, log, refunds):
    with pytest.raises(UnknownApprovalError):
        runs.answer("r", "refund", "approve", by="ann")
    suspension_of(lambda: runs.execute("r", refunds))
    for decision, options in (
        ("aprove", {}),
        ("timeout", {}),
        ("edit", {}),
        ("deny", {"edit": 1}),
        ("deny", {"by": ""}),
    ):
        with pytest.raises(InvalidAnswerError):
            runs.answer("r", "refund", decision, **{"by": "ann"} | options)
    runs.answer("r", "refund", "deny", by="ann")
    with pytest.raises(AlreadyAnsweredError, match="deny by 'ann'"):
        runs.answer("r", "refund", "deny", by="bob")
    assert len(list(log.iterate("r", types="interrupt.resolved"))) == 1


@pytest.mark.parametrize("decisions", [("approve", "approve"), ("approve", "deny")])
def test_of_two_answers_at_once_one_counts(runs, log, refunds, monkeypatch, decisions):
    suspension_of(lambda: runs.execute("r", refunds))
    together = threading.Barrier(2)
    send = log.send
    monkeypatch.setattr(log, "send", lambda event: [together.wait(), send(event)])

    def answer(decision, name):
        with suppress(AnswerRefusedError):
            runs.answer("r", "refund", decision, by=name)
            return name

    with ThreadPoolExecutor(2) as pool:
        accepted = list(filter(None, pool.map(answer, decisions, ("ann", "bob"))))
    assert accepted == [row.actor_id for row in log.iterate("r", types="interrupt.resolved")]


def test_a_plain_event_ends_an_approval_only_if_it_is_a_proper_answer(runs, log, refunds):
    resolve_interrupt(log, "refund", "approve", chat_id="r")
    suspension_of(lambda: runs.execute("r", refunds))
    log.write("interrupt.resolved", {"interruptId": "refund", "decision": "aprove"}, chat_id="r")
    suspension_of(lambda: runs.execute("r", refunds))
    statuses = [
        log.hydrate("r").interrupts[0]["status"],
        *(log.fold(name, "r").state["status"] for name in ("summary", "schedule")),
    ]
    assert statuses == ["pending", "waiting", "waiting"]
    resolve_interrupt(log, "refund", "deny", chat_id="r", actor_id="ann")
    assert runs.execute("r", refunds) == ["deny", "ann", None]


def test_an_approval_times_out_and_then_takes_no_answer(runs, log, refunds):
    wake_at = suspension_of(lambda: runs.execute("r", refunds, input=1)).wake_at
    eventually(lambda: datetime.now(UTC) > wake_at)
    with pytest.raises(AlreadyAnsweredError, match="timed out"):
        runs.answer("r", "refund", "approve", by="ann")
    resolve_interrupt(log, "refund", "approve", chat_id="r")
    assert (runs.execute("r", refunds), log.hydrate("r").interrupts[0]["status"]) == (
        ["timeout", None, None],
        "timeout",
    )


def test_each_request_of_one_name_needs_its_own_answer_but_a_retry_does_not_ask_again(runs):
    failures = [raising(TimeoutError()), list]

    def body(step):
        decisions = [step.approval("refund").decision for _ in range(2)]
        failures.pop(0)()
        return decisions

    def execute():
        return runs.execute("r", lambda run: run.step("s", body, backoff=0))

    for interrupt_id, decision in (("refund", "deny"), ("refund-2", "approve")):
        assert suspension_of(execute).approvals == [("r", interrupt_id)]
        runs.answer("r", interrupt_id, decision, by="ann")
    assert execute() == ["deny", "approve"]


def test_a_sleep_of_days_counts_from_its_first_start_and_holds_nothing(runs):
    threads = threading.active_count()
    first, second = (suspension_of(lambda: runs.execute("r", lambda run: run.sleep(timedelta(days=3)))) for _ in "12")
    assert first.wake_at == second.wake_at
    assert timedelta(days=2, hours=23) < first.wake_at - datetime.now(UTC) < timedelta(days=3)
    eventually(lambda: threading.active_count() <= threads)


def test_a_suspension_lets_the_calls_of_other_branches_finish(runs, world):
    async def pay():
        world.do("pay")
        await asyncio.sleep(0.4)

    async def other(run):
        await run.tool_call("pay", {}, pay)
        await world.tool(run, "mail")

    async def agent(run):
        async with asyncio.TaskGroup() as group:
            group.create_task(other(run))
            group.create_task(run.approval("ship"))
        world.do("unrecorded")

    suspension_of(lambda: asyncio.run(runs.execute_async("r", agent)))
    assert world.effects == ["pay", "mail"]
    runs.answer("r", "ship", "approve", by="ann")
    asyncio.run(runs.execute_async("r", agent))
    assert world.effects == ["pay", "mail", "unrecorded"]


@pytest.mark.parametrize(
    ("is_answered", "winner", "status"), [(True, "answer", "resolved"), (False, "sleep", "timeout")]
)
def test_of_an_approval_and_a_sleep_the_earlier_wins(runs, log, is_answered, winner, status):
    async def agent(run):
        waits = {asyncio.create_task(run.sleep(1.5)): "sleep", asyncio.create_task(run.approval("a")): "answer"}
        [first], _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return waits[first]

    wake_at = suspension_of(lambda: asyncio.run(runs.execute_async("r", agent))).wake_at
    if is_answered:
        runs.answer("r", "a", "approve", by="ann")
    eventually(lambda: datetime.now(UTC) > wake_at)
    assert (asyncio.run(runs.execute_async("r", agent)), log.hydrate("r").interrupts[0]["status"]) == (winner, status)


def test_an_approval_does_not_take_the_answer_to_another_request_of_its_name(runs, log, refunds):
    log.write("interrupt.requested", {"interruptId": "refund", "usd": 1}, chat_id="r")
    runs.answer("r", "refund", "approve", by="ann")
    assert suspension_of(lambda: runs.execute("r", refunds)).approvals == [("r", "refund-2")]


def test_an_answer_that_comes_while_the_owner_lets_go_makes_the_run_due(runs, log, refunds, monkeypatch):
    send = log.send

    def answering_first(event):
        if event.event_type == "RunSuspended":
            resolve_interrupt(log, "refund", "approve", chat_id="r")
        send(event)

    monkeypatch.setattr(log, "send", answering_first)
    runs.register("refunds", refunds)
    suspension_of(lambda: runs.execute("r", "refunds"))
    assert [each.chat_id for each in log.due_runs(["refunds"])] == ["r"]


@pytest.mark.parametrize(
    "wait", [lambda run: run.approval("a"), lambda run: run.sub_run("child", lambda child: child.sleep(60))]
)
def test_a_tools_function_cannot_wait(runs, wait):
    with pytest.raises(RunLogError, match=r"the tool refund .* cannot wait"):
        runs.execute("r", lambda run: run.tool_call("refund", {}, lambda: wait(run)))


@contextmanager
def workers(log, agents, count=2):
    stop = threading.Event()
    with ThreadPoolExecutor(count) as pool:
        runs = [Runs(log, log) for _ in range(count)]
        for each in runs:
            for name, agent in agents.items():
                each.register(name, agent)
        working = [pool.submit(each.work, stop) for each in runs]
        try:
            yield runs[0]
        finally:
            stop.set()
        for each in working:
            each.result()


def test_workers_take_up_the_runs_that_are_due_and_no_others(log, world, refunds):
    async def napping(run):
        await run.sleep(0.5)
        return await world.tool(run, "wake")

    agents = {
        "refunds": refunds,
        "naps": napping,
        "parent": lambda run: run.sub_run("child", refunds),
        "crashes": lambda run: world.crash_once(),
    }
    with workers(log, agents) as runs:
        for run_id in ("answered", "unanswered"):
            suspension_of(lambda run_id=run_id: runs.execute(run_id, "refunds"))
        suspension_of(lambda: Runs(log, log).execute("unnamed", refunds))
        suspension_of(lambda: asyncio.run(runs.execute_async("nap", "naps")))
        [in_child] = suspension_of(lambda: runs.execute("parent", "parent")).approvals
        with crashing():
            runs.execute("crashed", "crashes")
        for place in (("answered", "refund"), ("unnamed", "refund"), in_child):
            runs.answer(*place, "approve", by="ann")
        for run_id in ("answered", "nap", "parent", "crashed"):
            eventually(lambda run_id=run_id: log.report(run_id).status == "completed")
    assert [log.report(run_id).status for run_id in ("unanswered", "unnamed")] == ["waiting", "waiting"]
    assert sorted(world.effects) == ["look"] * 4 + ["refund"] * 2 + ["wake"]


def test_a_run_that_cannot_go_on_is_tried_less_and_less_often(log, runs, world, refunds, caplog):
    runs.register("refunds", refunds)
    suspension_of(lambda: runs.execute("r", "refunds"))
    runs.answer("r", "refund", "approve", by="ann")
    with workers(log, {"refunds": lambda run: world.tool(run, "changed")}, count=1):
        eventually(lambda: len(caplog.records) == 3)
    first, second, third = (record.created for record in caplog.records)
    assert (second - first >= 1, third - second >= 2) == (True, True)
    assert "has strayed" in caplog.text
    assert world.effects == ["look"]
