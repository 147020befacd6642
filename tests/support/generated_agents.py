"""Random agents, and rival owners that are killed and frozen at random while they execute one."""

import asyncio
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import count

from support.agents import USAGE, Crash, ask
from turnlog.replay import AnswerRefusedError, RunLogError, Runs, RunSuspended, idempotency_key
from turnlog.schemas import TurnlogError

LEAVES = ("tool", "twice", "voucher", "nested", "ask", "ask", "fallback", "race", "approval", "sleep")
BRANCHES = ("sequence", "step", "retried", "parallel", "parallel", "sub-run")


def generate(chance, depth=3):
    """Return an agent as a tree of a kind and its children."""
    if depth == 0 or (depth < 3 and chance.random() < 0.35):
        return (chance.choice(LEAVES),)
    return (chance.choice(BRANCHES), *(generate(chance, depth - 1) for _ in range(chance.randint(2, 3))))


class Outside:
    """The services that the agent calls. They note whatever breaks the promise of a durable run."""

    def __init__(self, log, seed):
        self.problems = []
        self.calls = defaultdict(list)
        self.run_ids = set()
        self._log = log
        self._chance = random.Random(seed)
        self._tries = Counter()
        self._serial = count(1)

    def begin(self, site):
        """A call counts as made when it begins. One that is under way when its owner freezes cannot be stopped."""
        if site in self.finished_sites():
            self.problems.append(f"{site} was made again after it had finished")

    def effect(self, site, args):
        self.calls[site].append((args, idempotency_key()))
        return [site, next(self._serial)]

    def finished_sites(self):
        rows = (
            row for each in list(self.run_ids) for row in self._log.iterate(each, types="harness.tool_call.succeeded")
        )
        return [row.payload["result"][0] for row in rows if isinstance(row.payload["result"], list)]

    def answer(self, site, failures=0):
        self._tries[site] += 1
        if self._tries[site] <= failures:
            raise TimeoutError(site)
        return {"text": f"answer {next(self._serial)}", "usage": USAGE}

    def delay_s(self):
        return self._chance.choice((0, 0, 0.002, 0.01, 0.03))

    def check(self, output):
        finished = self.finished_sites()
        assert self.problems == []
        # What an effect was asked to do follows from answers and winners, so it shows any that a resume has changed.
        assert {site: calls for site, calls in self.calls.items() if calls.count(calls[0]) != len(calls)} == {}
        assert len({calls[0][1] for calls in self.calls.values()}) == len(self.calls)
        assert set(_sites_in(output)) <= set(finished)


def _sites_in(output):
    if isinstance(output[0], str):
        yield output[0]
    else:
        for each in output:
            yield from _sites_in(each)


class Process:
    """One owner's view of the log, which a kill cuts off and a freeze holds up."""

    def __init__(self, writer, log, chance, lease_s):
        self.tenant_id = log.tenant_id
        self.manifest = None
        self.is_dead = False
        self._writer = writer
        self._log = log
        self._fate = chance.choice(("kill", "kill", "freeze"))
        self.writes_left = chance.randint(2, 25)
        self._freeze_s = 1.5 * lease_s
        self.thaws_at = 0

    def go_on(self):
        time.sleep(max(self.thaws_at - time.monotonic(), 0))
        if self.is_dead:
            raise TurnlogError("killed")

    def write(self, *arguments, **fields):
        self.writes_left -= 1
        if self.writes_left == 0 and self._fate == "kill":
            self.is_dead = True
        elif self.writes_left == 0:
            self.thaws_at = time.monotonic() + self._freeze_s
        self.go_on()
        return self._writer.write(*arguments, **fields)

    @property
    def lost(self):
        """A writer's count is in memory, so reading it cannot fail."""
        return self._writer.lost

    def __getattr__(self, name):
        self.go_on()
        return getattr(self._log if hasattr(self._log, name) else self._writer, name)

    def reach_out(self):
        if self.is_dead:
            raise Crash


class Agent:
    """It runs a generated tree with threads. A retried step asks its models anew, so there it ignores their answers."""

    def __init__(self, outside, process):
        self.outside = outside
        self.process = process

    def call(self, function):
        self.process.reach_out()
        time.sleep(self.outside.delay_s())
        result = function()
        time.sleep(self.outside.delay_s())
        return result

    def act(self, run, site, seen=None, name=None):
        args = {
            "name": name or site,
            "seen": None if "retried" in site and site.endswith(("ask", "fallback")) else seen,
        }

        def tool():
            self.process.reach_out()
            self.outside.begin(site)
            return self.call(lambda: self.outside.effect(site, args))

        return run.tool_call("act", args, tool)

    def ask(self, run, site, failures=0):
        return ask(run, lambda: self.call(lambda: self.outside.answer(site, failures)), "the same prompt everywhere")

    def children(self, node, site):
        return [(child, f"{site}/{number}-{child[0]}") for number, child in enumerate(node[1:])]

    def run(self, run, node, site):
        self.outside.run_ids.add(run.run_id)
        time.sleep(self.outside.delay_s())
        match node[0]:
            case "tool":
                return self.act(run, site)
            case "twice":
                return [self.act(run, f"{site} {number}", name=site) for number in (1, 2)]
            case "voucher":
                return self.act(run, site, self.act(run, f"{site} issue", name=site.partition("/")[0]))
            case "nested":
                return run.tool_call("think", site, lambda: {"done": self.run(run, ("ask",), f"{site} ask")})["done"]
            case "ask":
                return self.act(run, site, self.ask(run, site)["text"])
            case "fallback":
                try:
                    seen = self.ask(run, site, failures=1)["text"]
                except TimeoutError:
                    seen = "fell back"
                return self.act(run, site, seen)
            case "race":
                with ThreadPoolExecutor(2) as pool:
                    runners = {pool.submit(self.act, run, f"{site} {name}"): name for name in "ab"}
                    first = next(as_completed(runners))
                    first.result()
                    return self.act(run, site, runners[first])
            case "approval":
                return self.act(run, site, run.approval(site).decision)
            case "sleep":
                run.sleep(0.2)
                return self.act(run, site)
            case "sequence":
                return [self.run(run, *child) for child in self.children(node, site)]
            case "parallel":
                with ThreadPoolExecutor(3) as pool:
                    return list(pool.map(lambda child: self.run(run, *child), self.children(node, site)))
            case "step":
                return run.step(site, lambda step: self.run(step, ("sequence", *node[1:]), site))
            case "sub-run":
                return run.sub_run(site, lambda inner: self.run(inner, ("sequence", *node[1:]), site))

        def flaky(step):
            output = self.run(step, ("sequence", *node[1:]), site)
            self.ask(step, site, failures=2)
            return output

        return run.step(site, flaky, backoff=0)


class AsyncAgent(Agent):
    """It runs a generated tree with tasks, and cancels the loser of a race."""

    async def call(self, function):
        self.process.reach_out()
        await asyncio.sleep(self.outside.delay_s())
        result = function()
        await asyncio.sleep(self.outside.delay_s())
        return result

    async def run(self, run, node, site):
        self.outside.run_ids.add(run.run_id)
        await asyncio.sleep(self.outside.delay_s())
        match node[0]:
            case "tool":
                return await self.act(run, site)
            case "twice":
                return [await self.act(run, f"{site} {number}", name=site) for number in (1, 2)]
            case "voucher":
                return await self.act(run, site, await self.act(run, f"{site} issue", name=site.partition("/")[0]))
            case "nested":

                async def think():
                    return {"done": await self.run(run, ("ask",), f"{site} ask")}

                return (await run.tool_call("think", site, think))["done"]
            case "ask":
                return await self.act(run, site, (await self.ask(run, site))["text"])
            case "fallback":
                try:
                    seen = (await self.ask(run, site, failures=1))["text"]
                except TimeoutError:
                    seen = "fell back"
                return await self.act(run, site, seen)
            case "race":
                runners = {asyncio.create_task(self.act(run, f"{site} {name}")): name for name in "ab"}
                [first], [loser] = await asyncio.wait(runners, return_when=asyncio.FIRST_COMPLETED)
                first.result()
                loser.cancel()
                return await self.act(run, site, runners[first])
            case "approval":
                return await self.act(run, site, (await run.approval(site)).decision)
            case "sleep":
                await run.sleep(0.2)
                return await self.act(run, site)
            case "sequence":
                return [await self.run(run, *child) for child in self.children(node, site)]
            case "parallel":
                return await asyncio.gather(*(self.run(run, *child) for child in self.children(node, site)))
            case "step":
                return await run.step(site, lambda step: self.run(step, ("sequence", *node[1:]), site))
            case "sub-run":
                return await run.sub_run(site, lambda inner: self.run(inner, ("sequence", *node[1:]), site))

        async def flaky(step):
            output = await self.run(step, ("sequence", *node[1:]), site)
            await self.ask(step, site, failures=2)
            return output

        return await run.step(site, flaky, backoff=0)


def compete(writer, log, seed, *, is_async, lease_s):
    """Let two owners execute a generated agent to its end, and check what it has done to the outside world."""
    tree = generate(random.Random(seed))
    outside = Outside(log, seed)
    run_id = f"run-{seed}"

    def execute(process):
        runs = Runs(process, process, lease=lease_s)
        if is_async:
            agent = AsyncAgent(outside, process)
            return asyncio.run(runs.execute_async(run_id, lambda run: agent.run(run, tree, tree[0])))
        return runs.execute(run_id, lambda run: Agent(outside, process).run(run, tree, tree[0]))

    def owner(name):
        chance = random.Random(f"{seed} {name}")
        while not has_failed.is_set():
            process = Process(writer, log, chance, lease_s)
            try:
                return execute(process)
            except RunSuspended as suspended:
                for approval in suspended.approvals:
                    with suppress(AnswerRefusedError):
                        Runs(writer, log).answer(*approval, chance.choice(("approve", "deny")), by=name)
            except BaseException as error:
                was_killed = process.is_dead and "strayed" not in str(error) and isinstance(error, RunLogError | Crash)
                if not was_killed:
                    has_failed.set()
                    raise
        return None

    has_failed = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(owner, ("one", "other"))
    [completion] = log.iterate(run_id, types="RunCompleted")
    assert first == second == completion.payload["output"]
    outside.check(first)
