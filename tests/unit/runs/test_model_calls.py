"""`model_call` with the providers' own packages, which talk to a stand-in server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from google.genai import errors as gemini_errors
from google.genai.types import GenerateContentResponse

from support.agents import USAGE, ask, crashing
from support.model_server import ModelServer, Reply, ToolCall
from support.stacks import eventually
from turnlog.producers import record_stream
from turnlog.projections.cost.pricing.prices import PriceBook
from turnlog.projections.cost.report import build_report
from turnlog.replay import RunFailedError

MESSAGES = [{"role": "user", "content": "Hi"}]
CHAT = {"model": "gpt-4o-mini", "messages": MESSAGES}
CLAUDE = {"model": "claude-x", "max_tokens": 50, "messages": MESSAGES}
GEMINI = {"model": "gemini-x", "contents": "Hi"}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}

WHOLE = {
    "openai": lambda client: client.chat.completions.create(**CHAT),
    "anthropic": lambda client: client.messages.create(**CLAUDE),
    "gemini": lambda client: client.models.generate_content(**GEMINI),
}
STREAMED = {
    "openai": lambda client: client.chat.completions.create(**CHAT, **WITH_USAGE),
    "anthropic": lambda client: client.messages.create(**CLAUDE, stream=True),
    "gemini": lambda client: client.models.generate_content_stream(**GEMINI),
}
TYPES = {
    "openai": openai.types.chat.ChatCompletion,
    "anthropic": anthropic.types.Message,
    "gemini": GenerateContentResponse,
}
ERRORS = {"openai": openai.RateLimitError, "anthropic": anthropic.RateLimitError, "gemini": gemini_errors.ClientError}


@pytest.fixture
def server():
    with ModelServer(lambda request: Reply("Let me look.", (ToolCall("find", {"order": 1042}, "a"),))) as server:
        yield server


def assert_one_message_and_one_call(log, server):
    [message] = log.hydrate("r").messages
    assert (message["content"], message["status"]) == ("Let me look.", "complete")
    assert message["details"]["toolCalls"] == [{"toolName": "find", "callId": "a", "args": {"order": 1042}}]
    usage = log.fold("run", "r").state["usage"]
    assert [usage[name] for name in ("calls", "inputTokens", "cachedInputTokens", "outputTokens")] == [1, 100, 30, 20]
    assert len(server.requests) == 1


def deltas(log):
    return [row.payload["delta"] for row in log.iterate("r", types="content.delta")]


@pytest.mark.parametrize("provider", WHOLE)
def test_a_response_comes_back_in_its_type_and_can_go_into_the_next_prompt(runs, log, world, server, provider):
    client = getattr(server, provider)()
    seen = []

    def agent(run):
        seen.append(ask(run, lambda: WHOLE[provider](client)))
        run.tool_call("note", seen[-1], lambda: world.do("note"))
        world.crash_once()

    with crashing():
        runs.execute("r", agent)
    runs.execute("r", agent)
    assert ([type(each) for each in seen], seen[0], world.effects) == ([TYPES[provider]] * 2, seen[1], ["note"])
    assert_one_message_and_one_call(log, server)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("provider", STREAMED)
def test_a_stream_is_one_message_and_comes_back_as_a_stream(runs, log, world, server, provider, is_async):
    seen = []
    live = []

    def agent(run):
        client = getattr(server, provider)()
        seen.append(list(ask(run, lambda: STREAMED[provider](client), on_chunk=live.append)))
        world.crash_once()

    async def async_agent(run):
        client = getattr(server, f"async_{provider}")()
        stream = await ask(run, lambda: STREAMED[provider](client), on_chunk=live.append)
        seen.append([chunk async for chunk in stream])
        world.crash_once()

    def execute():
        return asyncio.run(runs.execute_async("r", async_agent)) if is_async else runs.execute("r", agent)

    with crashing():
        execute()
    execute()
    assert seen[0] == seen[1]
    assert [type(chunk) for chunk in seen[1]] == [type(chunk) for chunk in live]
    assert ("".join(deltas(log)), len(deltas(log)) > 1) == ("Let me look.", True)
    assert_one_message_and_one_call(log, server)


def test_a_response_keeps_the_providers_id(runs, log, server):
    runs.execute("r", lambda run: ask(run, lambda: WHOLE["openai"](server.openai())).id)
    runs.execute("s", lambda run: next(ask(run, lambda: STREAMED["openai"](server.openai()))).id)
    for run_id in "rs":
        [response] = log.iterate(run_id, types="harness.model.responded")
        [end] = log.iterate(run_id, types="RunCompleted")
        assert response.payload["responseId"] == end.payload["output"]


@pytest.mark.parametrize(("chunks", "unpriced"), [([], 0), ([{"type": "message_start"}], 1)])
def test_a_failed_call_is_unpriced_only_if_the_model_had_begun_to_answer(runs, log, chunks, unpriced):
    def stream():
        yield from chunks
        raise ConnectionError

    with pytest.raises(RunFailedError):
        runs.execute("r", lambda run: ask(run, stream))
    report = build_report("r", "failed", log.iterate("r", types="harness.model.failed"), PriceBook())
    assert report.total.unpriced_calls == unpriced


def test_a_dict_comes_back_with_its_text_tool_calls_and_usage(runs):
    response = {"text": "Hi", "toolCalls": [{"toolName": "find", "callId": "a", "args": {}}], "usage": USAGE}
    assert runs.execute("r", lambda run: ask(run, lambda: response)) == response


def test_subscribers_get_the_text_while_the_model_is_still_writing(runs, log, server):
    server.queue(Reply("One two three four.", stall_after=3))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            runs.execute, "r", lambda run: ask(run, lambda: STREAMED["openai"](server.openai())) and 1
        )
        try:
            eventually(lambda: deltas(log))
            assert log.hydrate("r").messages[0]["status"] == "streaming"
        finally:
            server.release.set()
        running.result()


def test_a_stream_that_breaks_off_ends_its_message(runs, log, server):
    server.queue(Reply("One two three four.", break_after=3))
    with pytest.raises(RunFailedError):
        runs.execute("r", lambda run: ask(run, lambda: STREAMED["openai"](server.openai())))
    assert [(each["content"], each["status"]) for each in log.hydrate("r").messages] == [
        ("".join(deltas(log)), "truncated")
    ]


def test_a_stream_that_is_cut_off_starts_its_message_again(runs, log, world, server):
    def agent(run):
        ask(run, lambda: STREAMED["openai"](server.openai()), on_chunk=lambda _: deltas(log) and world.crash_once())

    with crashing():
        runs.execute("r", agent)
    runs.execute("r", agent)
    assert [(each["content"], each["status"]) for each in log.hydrate("r").messages] == [("Let me look.", "complete")]


@pytest.mark.parametrize("is_returned", [False, True])
def test_record_stream_inside_a_model_call_makes_one_message(runs, log, is_returned):
    def call():
        stream = record_stream(log, ["Let me ", "look."], chat_id="r")
        return stream if is_returned else {"text": "".join(stream), "usage": USAGE}

    runs.execute("r", lambda run: ask(run, call) and None)
    assert ([each["content"] for each in log.hydrate("r").messages], deltas(log)) == (
        ["Let me look."],
        ["Let me ", "look."],
    )


@pytest.mark.parametrize("provider", WHOLE)
def test_a_providers_error_is_raised_again_on_a_resume(runs, world, server, provider):
    server.queue(Reply(status=429))
    client = getattr(server, provider)()
    seen = []

    def agent(run):
        with pytest.raises(ERRORS[provider]) as raised:
            ask(run, lambda: WHOLE[provider](client))
        seen.append((str(raised.value), raised.value.response.status_code, getattr(raised.value, "status_code", None)))
        world.crash_once()

    with crashing():
        runs.execute("r", agent)
    runs.execute("r", agent)
    assert (seen[1], seen[1][1], len(server.requests)) == (seen[0], 429, 1)


def test_each_try_that_a_crash_has_cut_off_is_an_unpriced_call(runs, log, world):
    def call():
        world.crash_once("first")
        world.crash_once("second")
        return world.answer()

    def agent(run):
        return run.step("ask", lambda step: ask(step, call))["text"]

    for _ in range(2):
        with crashing():
            runs.execute("r", agent)
    assert runs.execute("r", agent) == "answer 1"
    [step] = log.report("r").steps
    assert (step.priced_calls, step.unpriced_calls) == (1, 2)


def test_a_call_is_made_again_after_a_crash_just_after_its_loss_was_recorded(runs, log, world):
    def agent(run):
        return ask(run, lambda: world.crash_once() or world.answer())["text"]

    with crashing():
        runs.execute("r", agent)
    runs.execute("r", agent)
    [first_start, _] = log.iterate("r", types="harness.model.called")
    [loss] = log.iterate("r", types="harness.model.failed")
    # A fork ends at the row where such a crash would end the run. The lost try is the origin's cost.
    for row in (first_start, loss):
        runs.fork("r", row.sequence_number, row.event_type)
        assert runs.execute(row.event_type, agent) == f"answer {world.answers}"
        total = log.report(row.event_type).total
        assert (total.priced_calls, total.unpriced_calls) == (1, 0)
