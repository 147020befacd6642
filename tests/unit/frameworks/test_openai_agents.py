"""What is particular to the OpenAI Agents SDK."""

import asyncio
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from agents import (
    ApplyPatchTool,
    CustomTool,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    ModelBehaviorError,
    ModelSettings,
    Runner,
    RunResultStreaming,
    ShellTool,
    SQLiteSession,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.mcp import MCPServerStdio
from pydantic import BaseModel

from support.framework_agents import ANSWER, QUESTION, OpenAiAgents, calling, cancel_when, said, tool_calls, usd_of
from support.model_server import ModelServer, Reply
from turnlog.integrations.openai_agents import TurnlogRunner, TurnlogSession
from turnlog.integrations.openai_agents.session import RecordedSession
from turnlog.readers import AsyncEventLog
from turnlog.replay import Runs, RunSuspended
from turnlog.replay.hosting import Job
from turnlog.schemas import Labels

pytestmark = pytest.mark.anyio

MCP_SERVER = """
import sys
from mcp.server import MCPServer

server = MCPServer("shop")

@server.tool()
def find_order(number: int) -> str:
    with open(sys.argv[1], "a") as calls:
        print(number, file=calls)
    return f"order {number} has shipped"

server.run()
"""


class Order(BaseModel):
    number: int


@pytest.fixture
async def framework(model, log):
    async with OpenAiAgents("responses", model, log, log).connected() as connected:
        yield connected


@pytest.fixture
def runner(framework):
    return TurnlogRunner(framework.runs)


async def twice(runner, agent, words, **options):
    """Return the replayed result of a run, which must be like the first."""
    first = await runner.run(agent, words, run_id="r", **options)
    again = await runner.run(agent, words, run_id="r", **options)
    assert (again.final_output, again.to_input_list()) == (first.final_output, first.to_input_list())
    assert again.context_wrapper.usage == first.context_wrapper.usage
    return again


async def test_a_handoff_leads_to_the_users_own_agent(framework, runner, model, log):
    billing = framework.agent("billing")
    dynamic = handoff(framework.agent("somebody"), tool_name_override="transfer")

    async def choose(context, arguments):
        return billing

    dynamic.on_invoke_handoff = choose
    model.script["Billing, please."] = calling("transfer", {})
    result = await twice(runner, framework.agent(handoffs=[dynamic]), "Billing, please.")
    assert result.last_agent is billing
    assert tool_calls(log.hydrate("r")) == [("call_1", "transfer", "completed", '{"assistant": "billing"}')]
    assert log.report("r").total.priced_calls == len(model.calls) == 2


@pytest.mark.parametrize(
    "options", [{}, {"failure_error_function": lambda context, error: f"Sorry: {error}"}, {"timeout": 0.01}]
)
async def test_a_tools_failure_reaches_the_model_as_without_turnlog(framework, runner, options, model, log):
    async def find_order(number: int) -> str:
        framework.shop.ran.append(number)
        await asyncio.sleep(10 if "timeout" in options else 0)
        raise ValueError("no such order")

    agent = framework.agent(tools=[function_tool(find_order, **options)])
    model.script["Find it."] = calling("find_order", {"number": 7})
    expected = (await Runner.run(agent, "Find it.")).final_output

    assert (await twice(runner, agent, "Find it.")).final_output == expected
    assert framework.shop.ran == [7, 7]
    [call] = log.hydrate("r").tool_calls
    assert call["error"]["causeCode"] == ("ToolTimeoutError" if "timeout" in options else "ValueError")


async def test_a_tools_result_keeps_its_type(framework, runner, model):
    @function_tool
    def find_order(number: int) -> Order:
        return Order(number=number)

    model.script["Find it."] = calling("find_order", {"number": 7})
    result = await twice(runner, framework.agent(tools=[find_order]), "Find it.")
    assert result.new_items[1].output == Order(number=7)


async def test_structured_output_keeps_its_type(framework, runner, model):
    model.script["Which?"] = Reply('{"number": 7}')
    assert (await twice(runner, framework.agent(output_type=Order), "Which?")).final_output == Order(number=7)


async def test_an_agent_as_a_tool_can_wait_for_an_approval(framework, runner, model, log):
    model.script["Delegate."] = calling("billing", {"input": "Refund it."})
    agent = framework.agent(tools=[framework.agent("billing").as_tool("billing", "It pays.")])
    with pytest.raises(RunSuspended):
        await runner.run(agent, "Delegate.", run_id="r")
    framework.runs.answer("r", "refund", "approve", by="ann")

    assert (await twice(runner, agent, "Delegate.")).final_output == "I was told: I was told: paid 40"
    assert framework.shop.ran == ["$40"]
    assert tool_calls(log.hydrate("r")) == [
        ("call_1", "billing", "completed", "I was told: paid 40"),
        ("call_2", "refund", "completed", "paid 40"),
    ]
    assert (len(model.calls), log.report("r").total.cost_usd) == (4, usd_of(model))


async def test_approvals_of_one_turn_are_asked_for_together_and_an_edit_reaches_the_model(framework, runner, model):
    model.script["Refund both."] = calling("refund", {"usd": 1}, {"usd": 2})
    with pytest.raises(RunSuspended) as suspended:
        await runner.run(framework.agent(), "Refund both.", run_id="r")
    first, second = suspended.value.approvals
    framework.runs.answer(*first, "approve", by="ann")
    framework.runs.answer(*second, "edit", by="ann", edit={"usd": 5})

    assert '{"usd": 5}' in (await twice(runner, framework.agent(), "Refund both.")).final_output
    assert framework.shop.ran == ["$1"]


@pytest.mark.parametrize("trips", [False, True])
async def test_a_guardrails_model_call_is_made_once(framework, runner, trips, model, log):
    @input_guardrail(run_in_parallel=not trips)
    async def guard(context, agent, words):
        verdict = await Runner.run(framework.agent("guard"), words)
        return GuardrailFunctionOutput(verdict.final_output, tripwire_triggered=trips)

    for _ in range(2):
        with pytest.raises(InputGuardrailTripwireTriggered) if trips else nullcontext():
            await runner.run(framework.agent(input_guardrails=[guard]), "Thanks.", run_id="r")
    assert log.report("r").total.priced_calls == len(model.calls) == (1 if trips else 2)


async def test_an_mcp_tool_runs_once(framework, runner, tmp_path):
    calls = tmp_path / "calls"
    command = {"command": sys.executable, "args": ["-c", MCP_SERVER, str(calls)]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        result = await twice(runner, framework.agent(tools=[], mcp_servers=[server]), QUESTION)
    assert result.final_output == ANSWER
    assert sorted(calls.read_text().split()) == ["1042", "1043"]


async def test_local_tools_of_other_kinds_run_once(framework, runner, model, log):
    def run(*arguments):
        framework.shop.ran.append(arguments)
        return "done"

    items = [
        {"type": "custom_tool_call", "name": "note", "input": "hello"},
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
    ]
    output = [item | {"id": item["type"], "call_id": item["type"], "status": "completed"} for item in items]
    model.queue(
        Reply(raw={"id": "resp", "object": "response", "status": "completed", "output": output}), Reply("Done.")
    )
    editor = SimpleNamespace(delete_file=run)
    tools = [CustomTool("note", "It notes.", run), ShellTool(run, needs_approval=True), ApplyPatchTool(editor)]
    with pytest.raises(RunSuspended):
        await runner.run(framework.agent(tools=tools), "Go.", run_id="r")
    framework.runs.answer("r", "shell", "approve", by="ann")

    assert (await twice(runner, framework.agent(tools=tools), "Go.")).final_output == "Done."
    assert len(framework.shop.ran) == 3
    assert [call[2:] for call in tool_calls(log.hydrate("r"))] == [("completed", "done")] * 3


@pytest.mark.parametrize("kind", ["turnlog", "sqlite"])
async def test_a_session_gets_no_item_twice_if_the_run_is_cut_off_as_it_adds(framework, runner, kind, model, log):
    session = TurnlogSession("s", log, log) if kind == "turnlog" else SQLiteSession("s")
    method = "add_items_of_run" if kind == "turnlog" else "add_items"
    add = getattr(session, method)
    added = []

    async def add_and_hang(items, *key):
        await add(items, *key)
        added.extend(items)
        if ANSWER in str(items):
            await asyncio.Event().wait()

    setattr(session, method, add_and_hang)
    await cancel_when(
        lambda: ANSWER in str(added), runner.run(framework.agent(), QUESTION, run_id="r", session=session)
    )
    setattr(session, method, add)

    result = await twice(runner, framework.agent(), QUESTION, session=session)
    assert await session.get_items() == result.to_input_list()
    assert len(model.calls) == 2


async def test_a_session_alone_shows_its_messages_and_tool_calls(framework, log):
    session = TurnlogSession("s", log, log)
    await Runner.run(framework.agent(), QUESTION, session=session)
    result = await Runner.run(framework.agent(), "Thanks.", session=session)

    assert await session.get_items() == result.to_input_list()
    state = log.hydrate_session("s")
    assert [text for _, text in said(state)] == [QUESTION, ANSWER, "Thanks.", "You are welcome."]
    assert [call[2:] for call in tool_calls(state)] == [("completed", f"order {n} has shipped") for n in (1042, 1043)]


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
async def test_a_cancelled_stream_can_be_resumed(framework, runner, mode, model, log):
    result = runner.run_streamed(framework.agent(), QUESTION, run_id="r")
    assert isinstance(result, RunResultStreaming)
    async for event in result.stream_events():
        if event.type == "run_item_stream_event":
            result.cancel(mode)
    assert (result.is_complete, result.final_output, log.report("r").status) == (True, None, "running")
    assert await framework.stream(QUESTION, "r") == ANSWER
    assert len(model.calls) == 2


@pytest.mark.parametrize("kind", ["turnlog", "sqlite"])
@pytest.mark.parametrize("has_popped", [False, True])
async def test_a_session_loses_one_item_if_the_run_is_cut_off_as_it_pops(framework, kind, has_popped, log):
    session = TurnlogSession("s", log, log) if kind == "turnlog" else SQLiteSession("s")
    item = {"role": "user", "content": "Again."}
    await session.add_items([item] * 3)
    method = "pop_item_of_run" if kind == "turnlog" else "pop_item"
    pop = getattr(session, method)
    hangs = asyncio.Event()

    async def pop_and_hang(*arguments):
        if has_popped:
            await pop(*arguments)
        hangs.set()
        await asyncio.Event().wait()

    job = Job([], lambda run: RecordedSession(run, session).pop_item(), lambda popped: popped)
    setattr(session, method, pop_and_hang)
    await cancel_when(hangs.is_set, framework.runs.host("r", job, Labels()))
    setattr(session, method, pop)

    assert await framework.runs.host("r", job, Labels()) == item
    assert await session.get_items() == [item] * 2


async def test_a_run_keeps_no_copy_of_its_sessions_history(framework, model, log):
    await framework.ask(QUESTION, "first", session="s")
    with pytest.raises(RunSuspended):
        await framework.ask("Refund it.", "r", session="s")
    await framework.ask("Thanks.", "later", session="s")
    framework.runs.answer("r", "refund", "approve", by="ann")
    answer = await framework.ask("Refund it.", "r", session="s")

    assert QUESTION in str(model.requests[-1].body)
    assert "Thanks." not in str(model.requests[-1].body)
    assert QUESTION not in str([row.payload for run_id in ("r", "later") for row in log.iterate(run_id)])
    await TurnlogSession("s", log, log).clear_session()
    assert await framework.ask("Refund it.", "r", session="s") == answer


async def test_a_run_goes_on_without_the_history_that_was_cleared_while_it_waited(framework, model, log):
    await framework.ask(QUESTION, "first", session="s")
    with pytest.raises(RunSuspended):
        await framework.ask("Refund it.", "r", session="s")
    await TurnlogSession("s", log, log).clear_session()
    framework.runs.answer("r", "refund", "approve", by="ann")

    assert await framework.ask("Refund it.", "r", session="s") == "I was told: paid 40"
    assert QUESTION not in str(model.requests[-1].body)


async def test_a_session_that_is_cleared_again_counts_only_the_rows_that_go(log):
    session = TurnlogSession("s", log, log)
    for _ in range(3):
        await session.add_items([{"role": "user", "content": "Hello."}])
        rows = len(log.all_events("s"))
        await session.clear_session()
        assert [row.payload for row in log.iterate("s")] == [{"by": "clear_session", "rows": rows}]


async def test_an_async_log_is_refused_at_once(log):
    with pytest.raises(TypeError, match="not an AsyncEventLog"):
        Runs(log, AsyncEventLog("acme"))


async def one_call(api, is_streamed, reply, log, **settings):
    """Run an agent whose model gives this reply."""
    with ModelServer(lambda request: reply) as model:
        async with OpenAiAgents(api, model, log, log).connected() as framework:
            agent = framework.agent(model_settings=ModelSettings(**settings))
            runner = TurnlogRunner(framework.runs)
            if is_streamed:
                async for _ in runner.run_streamed(agent, "Hello.", run_id="r").stream_events():
                    pass
            else:
                await runner.run(agent, "Hello.", run_id="r")


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("api", ["responses", "chat"])
class TestWhatTheProviderHasBilled:
    @pytest.mark.parametrize(
        ("requested", "served", "recorded"),
        [(None, "priority", "priority"), ("priority", "default", None), ("flex", None, "flex")],
    )
    async def test_the_served_model_and_tier_are_recorded(self, api, is_streamed, log, requested, served, recorded):
        reply = Reply(fields={"model": "gpt-4o-2024-05-13", "service_tier": served})
        await one_call(api, is_streamed, reply, log, extra_args={"service_tier": requested} if requested else None)
        [row] = log.iterate("r", types="harness.model.responded")
        assert row.payload["model"]["modelId"] == "gpt-4o-2024-05-13"
        assert row.payload["response"]["usage"].get("serviceTier") == recorded

    async def test_a_call_without_usage_is_unpriced(self, api, is_streamed, log):
        await one_call(api, is_streamed, Reply(fields={"usage": None}), log)
        total = log.report("r").total
        assert (total.priced_calls, total.unpriced_calls) == (0, 1)


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_a_chat_completions_audio_tokens_are_recorded(is_streamed, log):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 4,
        "total_tokens": 13,
        "prompt_tokens_details": {"audio_tokens": 5},
    }
    await one_call("chat", is_streamed, Reply(fields={"usage": usage}), log)
    [row] = log.iterate("r", types="harness.model.responded")
    assert row.payload["response"]["usage"]["audioInputTokens"] == 5


async def test_an_answer_that_the_sdk_rejects_is_not_free(log):
    cut_short = {"index": 0, "message": {"role": "assistant", "content": None}, "finish_reason": "length"}
    with pytest.raises(ModelBehaviorError):
        await one_call("chat", False, Reply(fields={"choices": [cut_short]}), log)
    assert log.report("r").total.unpriced_calls == 1
