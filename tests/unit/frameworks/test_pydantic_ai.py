"""What is particular to Pydantic AI."""

import asyncio

import pytest
from fastmcp import FastMCP
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import (
    AbstractToolset,
    AgentRunResultEvent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolResultEvent,
    FunctionToolset,
    InstrumentationSettings,
    ModelRetry,
    RunContext,
    ToolReturn,
    UserError,
)
from pydantic_ai.capabilities import Instrumentation, ModelFallback
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.test import TestModel

from support.framework_agents import ANSWER, QUESTION, PydanticAi, calling, said, tool_calls, usd_of
from support.model_server import Reply
from turnlog.integrations.pydantic_ai import TurnlogDurability
from turnlog.replay import RunSuspended

pytestmark = pytest.mark.anyio


class Order(BaseModel):
    number: int


@pytest.fixture
async def framework(model, log):
    async with PydanticAi("chat", model, log, log).connected() as connected:
        yield connected


async def twice(agent, words, **options):
    """Return the output of a run, which must be the same when it is replayed."""
    first = await agent.run(words, run_id="r", **options)
    again = await agent.run(words, run_id="r", **options)
    assert again.output == first.output
    return again.output


async def test_a_model_retry_is_replayed_as_such(framework, model, log):
    async def find_order(number: int) -> str:
        framework.shop.ran.append(number)
        raise ModelRetry("Ask for the customer first.")

    model.script["Find it."] = calling("find_order", {"number": 7})
    assert "Ask for the customer first." in await twice(framework.agent(tools=[find_order]), "Find it.")
    assert framework.shop.ran == [7]
    [call] = log.hydrate("r").tool_calls
    assert call["error"] == {"message": "Ask for the customer first.", "causeCode": "ModelRetry"}


async def test_a_tools_exception_is_raised_and_only_that_tool_is_tried_again(framework, model):
    broken = {1043}

    async def find_order(number: int) -> str:
        found = await framework.shop.find_order(number)
        if number in broken:
            await asyncio.sleep(0.05)
            raise KeyError(number)
        return found

    agent = framework.agent(tools=[find_order])
    with pytest.raises(KeyError):
        await agent.run(QUESTION, run_id="r")
    broken.clear()
    assert await twice(agent, QUESTION) == ANSWER
    assert sorted(framework.shop.ran) == [1042, 1043, 1043]


async def test_structured_output_keeps_its_type(framework, model, log):
    model.script["Which?"] = calling("final_result", {"number": 7})
    agent = framework.agent(output_type=Order)
    async with agent.run_stream("Which?", run_id="r") as result:
        assert await result.get_output() == Order(number=7)
    assert [call[1:3] for call in tool_calls(log.hydrate("r"))] == [("final_result", "completed")]
    assert await twice(agent, "Which?") == Order(number=7)
    assert framework.runs.replay("r")["output"] == {"number": 7}
    assert len(model.calls) == 1


async def test_an_edit_is_the_calls_new_arguments(framework, log):
    async def refund(ctx: RunContext, usd: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return f"paid {usd}"

    agent = framework.agent(tools=[refund])
    with pytest.raises(RunSuspended):
        await agent.run("Refund it.", run_id="r")
    framework.runs.answer("r", "refund", "edit", by="ann", edit={"usd": 5})
    assert await twice(agent, "Refund it.") == "I was told: paid 5"
    assert tool_calls(log.hydrate("r")) == [("call_1", "refund", "completed", "paid 5")]


@pytest.mark.parametrize("deferral", [CallDeferred, ApprovalRequired])
async def test_a_deferred_call_goes_on_in_the_next_run(framework, deferral, log):
    async def refund(ctx: RunContext, usd: int) -> str:
        if not ctx.tool_call_approved:
            raise deferral
        return "done"

    durability = TurnlogDurability(framework.runs, approvals=False)
    agent = framework.agent(tools=[refund], output_type=[str, DeferredToolRequests], capabilities=[durability])
    await agent.run("Refund it.", run_id="first")
    first = await agent.run("Refund it.", run_id="first")
    assert tool_calls(log.hydrate("first")) == [("call_1", "refund", "pending", None)]
    results = first.output.build_results(
        calls={call.tool_call_id: "done" for call in first.output.calls}, approve_all=True
    )

    assert (
        await twice(agent, None, message_history=first.all_messages(), deferred_tool_results=results)
        == "I was told: done"
    )
    assert tool_calls(log.hydrate("r")) == [("call_1", "refund", "completed", "done")]
    assert said(log.hydrate_session(first.conversation_id)) == [
        ("user", "Refund it."),
        ("assistant", "I was told: done"),
    ]


async def test_an_agent_inside_a_tool_is_priced_in_the_outer_run(framework, model, log):
    inner = framework.agent()

    async def thank() -> str:
        return (await inner.run("Thanks.")).output

    model.script["Be polite."] = calling("thank", {})
    assert await twice(framework.agent(tools=[thank]), "Be polite.") == "I was told: You are welcome."
    assert (len(model.calls), log.report("r").total.cost_usd) == (3, usd_of(model))


async def test_an_mcp_tool_runs_once(framework, log):
    server = FastMCP("shop")
    server.tool(framework.shop.find_order)
    assert await twice(framework.agent(tools=[], toolsets=[MCPToolset(server, id="shop")]), QUESTION) == ANSWER
    assert sorted(framework.shop.ran) == [1042, 1043]
    assert [call["toolName"] for call in log.hydrate("r").tool_calls] == ["find_order"] * 2


class OwnToolset(AbstractToolset):
    """The framework does not know this class, so it makes no durable operation of its calls."""

    id = None

    def __init__(self, function):
        self._inner = FunctionToolset([function])

    async def get_tools(self, ctx):
        return await self._inner.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self._inner.call_tool(name, tool_args, ctx, tool)


@pytest.mark.parametrize("is_given_to_the_run", [False, True])
async def test_a_tool_of_the_users_own_toolset_class_runs_once(framework, log, is_given_to_the_run):
    toolsets = {"toolsets": [OwnToolset(framework.shop.find_order)]}
    agent = framework.agent(tools=[], **({} if is_given_to_the_run else toolsets))
    assert await twice(agent, QUESTION, **(toolsets if is_given_to_the_run else {})) == ANSWER
    assert sorted(framework.shop.ran) == [1042, 1043]
    assert [call[1:3] for call in tool_calls(log.hydrate("r"))] == [("find_order", "completed")] * 2


async def test_a_tool_of_the_users_own_toolset_class_can_wait_for_an_approval(framework):
    async def refund(ctx: RunContext, usd: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        framework.shop.ran.append(usd)
        return "paid"

    agent = framework.agent(tools=[], toolsets=[OwnToolset(refund)])
    with pytest.raises(RunSuspended):
        await agent.run("Refund it.", run_id="r")
    framework.runs.answer("r", "refund", "edit", by="ann", edit={"usd": 5})
    assert await twice(agent, "Refund it.") == "I was told: paid"
    assert framework.shop.ran == [5]


async def test_a_toolset_that_would_not_be_recorded_is_refused(framework):
    with pytest.raises(UserError, match="turnlog"):
        await framework.agent(tools=[]).run(QUESTION, toolsets=[FunctionToolset([framework.shop.find_order])])


async def test_a_fallback_is_replayed_after_the_failure_before_it(framework, model):
    spare = framework.model()
    capabilities = [ModelFallback(spare), TurnlogDurability(framework.runs, models={"spare": spare})]
    model.queue(Reply(status=500))
    assert await twice(framework.agent(capabilities=capabilities), "Thanks.") == "You are welcome."
    assert len(model.requests) == 2


async def test_an_event_stream_has_the_tools_results_on_a_replay_too(framework):
    for _ in range(2):
        async with framework.agent().run_stream_events(QUESTION, run_id="r") as stream:
            events = [event async for event in stream]
        assert sum(isinstance(event, FunctionToolResultEvent) for event in events) == 2
        assert isinstance(events[-1], AgentRunResultEvent)
        assert events[-1].result.output == ANSWER


async def test_a_replay_sends_no_spans(framework):
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))
    agent = framework.agent(capabilities=[tracing, TurnlogDurability(framework.runs)])
    await agent.run(QUESTION, run_id="r")
    assert len(exporter.get_finished_spans()) == 5
    await agent.run(QUESTION, run_id="r")
    assert len(exporter.get_finished_spans()) == 5


async def test_runs_one_after_the_other_are_chats_of_their_own(framework, log):
    agent = framework.agent(capabilities=[TurnlogDurability(framework.runs, user="ann", session="s", tags={"a": "b"})])
    run_ids = [(await agent.run("Thanks.")).run_id for _ in range(2)]
    assert log.session_chats("s") == run_ids


async def test_a_run_can_switch_to_a_model_object(framework):
    agent = framework.agent(tools=[])
    for text in ("first", "second"):
        with agent.override(model=TestModel(custom_output_text=text)):
            assert (await agent.run("Hello.", run_id="r")).output == "first"


async def test_a_test_model_can_override_a_model_that_is_given_by_name(framework, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    agent = framework.agent(model="openai:gpt-4o-mini", tools=[framework.shop.find_order])
    with agent.override(model=TestModel()):
        assert "order 0 has shipped" in await twice(agent, "Hello.")
    assert "order 0 has shipped" in (await agent.run("Hello.", model=TestModel())).output


async def test_a_stream_that_the_caller_cancels_is_priced_and_resumed(framework, model, log):
    async with framework.agent().run_stream("Thanks.", run_id="r") as result:
        async for _ in result.stream_text(debounce_by=None):
            await result.cancel()
    assert not any(log.iterate("r", types="harness.chore.started"))
    assert await twice(framework.agent(), "Thanks.") == "You are welcome."
    assert (len(model.calls), log.report("r").total.cost_usd) == (1, usd_of(model))


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
async def test_a_tool_return_keeps_the_parts_that_have_a_json_form(framework, log):
    async def refund(usd: int) -> ToolReturn:
        return ToolReturn({"paid": usd}, metadata=object())

    await twice(framework.agent(tools=[refund]), "Refund it.")
    assert tool_calls(log.hydrate("r")) == [("call_1", "refund", "completed", {"paid": 40})]
