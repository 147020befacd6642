"""Agents that use only what release 0.1.0 had. Run as a script under that release, it records their unfinished runs.

Usage: python -m support.released_agents > tests/stored/runs-0.1.0.jsonl
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from support.agents import Crash, World, ask, raising
from turnlog.replay import MemoryLog, RunFailedError, Runs, StepFailedError, ToolCallFailedError


def nested(run, world, stop):
    def inner(step):
        said = [ask(step, world.answer, "same")["text"] for _ in range(2)]
        paid = world.tool(step, "pay", said)
        stop()
        return [paid, world.tool(step, "ship")]

    planned = run.session("planner", lambda session: world.tool(session, "plan"))
    return [planned, run.sub_run("child", lambda child: child.step("outer", lambda step: step.step("inner", inner)))]


def retried(run, world, stop):
    def pay(step):
        paid = world.tool(step, "refund")
        ask(step, lambda: stop() or world.answer() if len(world.effects) != 1 else raising(TimeoutError())())
        return paid

    return run.step("pay", pay)


def caught(run, world, stop):
    with suppress(ToolCallFailedError):
        run.tool_call("get", {}, lambda: raising(KeyError(world.do("get")))())
    with suppress(StepFailedError):
        run.step("try", lambda _: raising(KeyError(world.do("try")))(), attempts=2)
    paid = world.tool(run, "pay")
    stop()
    return [paid, world.tool(run, "ship")]


def with_a_set(run, world, stop):
    mailed = run.tool_call("mail", {"to": set("zyxwvutsrq")}, lambda: world.do("mail"))
    stop()
    return mailed


def fell_back(run, world, stop):
    try:
        text = ask(run, lambda: world.answer() if world.is_mended else raising(TimeoutError())())["text"]
    except TimeoutError:
        text = ask(run, world.answer, model="gpt-4o")["text"] + " of the fallback"
    paid = world.tool(run, "pay", text)
    stop()
    return paid


def failed(run, world, stop):
    paid = world.tool(run, "pay")
    run.step("ship", lambda _: world.do("ship") if world.is_mended else raising(OSError())(), attempts=1)
    return paid


def threaded(run, world, stop):
    with ThreadPoolExecutor(3) as pool:
        paid = list(pool.map(lambda name: run.step(name, lambda step: world.tool(step, name)), "abc"))
    stop()
    return sorted(each[0] for each in paid)


def tool_in_a_tool(run, world, stop):
    def unfinished():
        paid = world.tool(run, "pay")
        stop()
        return paid

    return [run.tool_call("one", {}, lambda: world.tool(run, "look")), run.tool_call("other", {}, unfinished)]


AGENTS = (nested, retried, caught, with_a_set, fell_back, failed, threaded, tool_in_a_tool)


def record(log, agent):
    world = World()
    world.is_mended = False
    for _ in range(2 if agent is nested else 1):
        with suppress(Crash, RunFailedError):
            Runs(log, log).execute(agent.__name__, lambda run: agent(run, world, raising(Crash)))


if __name__ == "__main__":
    memory = MemoryLog()
    for each in AGENTS:
        record(memory, each)
    for _, chat_id in memory._chats:
        for row in memory.iterate(chat_id):
            print(row.to_json())
