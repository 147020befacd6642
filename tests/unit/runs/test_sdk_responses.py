import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import inspect
import json
import pathlib
import subprocess
import sys
import uuid
from typing import Annotated, Any, Literal, NamedTuple

import anthropic
import httpx2
import openai
import pydantic
import pytest
from google.genai import types as gemini_types
from typing_extensions import TypedDict

from support.model_server import API_KEY, COOKIE, SIGNATURE, ModelServer, Reply, ToolCall
from turnlog.replay.effects import drive, drive_async
from turnlog.replay.errors import RunLogError
from turnlog.replay.responses import capture, restore

MESSAGES = [{"role": "user", "content": "Hi"}]
CHAT = {"model": "gpt-4o-mini", "messages": MESSAGES}
CHAT_USAGE = {"stream_options": {"include_usage": True}}
RESPONSES = {"model": "gpt-4o-mini", "input": "Hi"}
CLAUDE = {"model": "claude-x", "max_tokens": 50, "messages": MESSAGES}
GEMINI = {"model": "gemini-x", "contents": "Hi"}

FULL = Reply(
    "Hello there.",
    tool_calls=(ToolCall("find", {"order": 1042, "$": None}, "a"), ToolCall("mail", {}, "b")),
    thinking="Hmm.",
)
TOOL_CALLS = [
    {"toolName": "find", "callId": "a", "args": {"order": 1042, "$": None}},
    {"toolName": "mail", "callId": "b", "args": {}},
]
GEMINI_USAGE = {"inputTokens": 100, "outputTokens": 20, "cachedInputTokens": 30, "reasoningTokens": 5}
USAGE = GEMINI_USAGE | {"cacheWriteInputTokens": 10}

WHOLE = {
    "openai chat": lambda client: client.chat.completions.create(**CHAT),
    "openai responses": lambda client: client.responses.create(**RESPONSES),
    "anthropic messages": lambda client: client.messages.create(**CLAUDE),
    "anthropic beta": lambda client: client.beta.messages.create(**CLAUDE),
    "gemini models": lambda client: client.models.generate_content(**GEMINI),
}
STREAMS = {
    "openai chat": lambda client: client.chat.completions.create(**CHAT, **CHAT_USAGE, stream=True),
    "openai responses": lambda client: client.responses.create(**RESPONSES, stream=True),
    "anthropic messages": lambda client: client.messages.create(**CLAUDE, stream=True),
    "anthropic beta": lambda client: client.beta.messages.create(**CLAUDE, stream=True),
    "gemini models": lambda client: client.models.generate_content_stream(**GEMINI),
}
HELPERS = {
    "openai chat": lambda client, **more: client.chat.completions.stream(**CHAT, **CHAT_USAGE, **more),
    "openai responses": lambda client, **more: client.responses.stream(**RESPONSES, **more),
    "anthropic messages": lambda client, **more: client.messages.stream(**CLAUDE, **more),
    "anthropic beta": lambda client, **more: client.beta.messages.stream(**CLAUDE, **more),
}
FINAL = {
    "openai chat": "get_final_completion",
    "openai responses": "get_final_response",
    "anthropic messages": "get_final_message",
    "anthropic beta": "get_final_message",
}


class Status(enum.Enum):
    SHIPPED = "shipped"


class Order(pydantic.BaseModel):
    number: int
    status: Status
    due: datetime.date


@dataclasses.dataclass(frozen=True)
class Parcel:
    number: int


ORDER_JSON = '{"number": 1042, "status": "shipped", "due": "2027-01-05"}'
ORDER = Order(number=1042, status=Status.SHIPPED, due=datetime.date(2027, 1, 5))


@pytest.fixture
def server():
    with ModelServer(lambda request: FULL) as server:
        yield server


def client_for(server, api, prefix=""):
    sdk, _ = api.split()
    return getattr(server, prefix + sdk)()


def full_response(api):
    usage = GEMINI_USAGE if api.startswith("gemini") else USAGE
    return {"text": "Hello there.", "toolCalls": TOOL_CALLS, "usage": usage}


def ignore(value):
    pass


def record(returned, on_text=ignore, on_chunk=None):
    return drive(capture(returned, on_text, on_chunk))


def stored(captured):
    text = json.dumps(captured.original, allow_nan=False)
    assert API_KEY not in text
    assert COOKIE not in text
    return json.loads(text)


def again(returned):
    return restore(stored(record(returned)))


def dumps(model):
    """Return what a copy of a model must have too. Gemini's HTTP headers are the one thing that it must not."""
    options = {"exclude": {"sdk_http_response"}, "warnings": False}
    return model.model_dump(**options), model.model_dump(exclude_unset=True, **options)


@pytest.mark.parametrize("api", WHOLE)
def test_a_response_is_read_and_comes_back_the_same(server, api):
    real = WHOLE[api](client_for(server, api))
    captured = record(real)
    copy = restore(stored(captured))
    assert captured.response == full_response(api)
    assert type(copy) is type(real)
    assert dumps(copy) == dumps(real)
    if not api.startswith("gemini"):
        assert copy == real
        assert copy._request_id == "req_1"


@pytest.mark.parametrize("api", STREAMS)
def test_a_stream_is_read_as_it_arrives_and_comes_back_the_same(server, api):
    texts = []
    chunks = []
    captured = record(STREAMS[api](client_for(server, api)), texts.append, chunks.append)
    copies = list(restore(stored(captured)))
    assert texts == ["Hello ", "there."]
    assert captured.response == full_response(api)
    assert [type(each) for each in copies] == [type(each) for each in chunks]
    assert [dumps(each) for each in copies] == [dumps(each) for each in chunks]
    assert len(server.requests) == 1


@pytest.mark.parametrize("api", STREAMS)
def test_an_async_stream_comes_back_async(server, api):
    chunks = []

    async def on_chunk(chunk):
        await asyncio.sleep(0)
        chunks.append(chunk)

    async def main():
        client = client_for(server, api, "async_")
        captured = await drive_async(capture(await STREAMS[api](client), ignore, on_chunk))
        return captured, [chunk async for chunk in restore(stored(captured))]

    captured, copies = asyncio.run(main())
    assert captured.response == full_response(api)
    assert [dumps(each) for each in copies] == [dumps(each) for each in chunks]


@pytest.mark.parametrize(
    ("api", "sdk", "header"), [("openai chat", openai, "x-request-id"), ("anthropic messages", anthropic, "request-id")]
)
def test_a_restored_stream_is_used_like_the_sdks_own(server, api, sdk, header):
    with again(STREAMS[api](client_for(server, api))) as stream:
        assert isinstance(stream, sdk.Stream)
        assert stream.response.headers == {header: "req_1"}
        next(stream)
    assert list(stream) == []

    async def main():
        real = await STREAMS[api](client_for(server, api, "async_"))
        async with restore(stored(await drive_async(capture(real, ignore, None)))) as stream:
            assert isinstance(stream, sdk.AsyncStream)
            await anext(stream)
        assert [chunk async for chunk in stream] == []

    asyncio.run(main())


@pytest.mark.parametrize("api", HELPERS)
def test_a_helper_gives_the_same_events_and_final_message(server, api):
    def use(helper):
        with helper as stream:
            return [event.type for event in stream], dumps(getattr(stream, FINAL[api])())

    client = client_for(server, api)
    expected = use(HELPERS[api](client))
    server.requests.clear()
    real = HELPERS[api](client)
    captured = record(real)
    copy = restore(stored(captured))
    assert captured.response == full_response(api)
    assert type(copy) is type(real)
    assert use(copy) == expected
    assert len(server.requests) == 1


@pytest.mark.parametrize("api", HELPERS)
def test_an_async_helper_gives_its_final_message(server, api):
    async def main():
        captured = await drive_async(capture(HELPERS[api](client_for(server, api, "async_")), ignore, None))
        async with restore(stored(captured)) as stream:
            return captured, await getattr(stream, FINAL[api])()

    captured, final = asyncio.run(main())
    assert captured.response == full_response(api)
    assert record(final).response == full_response(api)
    assert dumps(again(final)) == dumps(final)


def test_anthropics_helper_streams_text(server):
    with again(server.anthropic().messages.stream(**CLAUDE)) as stream:
        assert list(stream.text_stream) == ["Hello ", "there."]
        assert stream.request_id == "req_1"


def test_helpers_parse_into_the_users_classes(server):
    server.respond = lambda request: Reply(ORDER_JSON, tool_calls=(ToolCall("Order", json.loads(ORDER_JSON), "a"),))
    tools = [openai.pydantic_function_tool(Order)]
    with again(HELPERS["openai chat"](server.openai(), response_format=Order, tools=tools)) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.parsed == ORDER
    assert message.tool_calls[0].function.parsed_arguments == ORDER

    with again(HELPERS["openai responses"](server.openai(), text_format=Order, tools=tools)) as stream:
        response = stream.get_final_response()
    assert response.output_parsed == ORDER
    assert response.output[1].parsed_arguments == ORDER

    server.queue(Reply(f"[{ORDER_JSON}]"))
    output_format = list[Order | Literal["none"]]
    with again(HELPERS["anthropic messages"](server.anthropic(), output_format=output_format)) as stream:
        assert stream.get_final_message().parsed_output == [ORDER]


def test_parse_gives_the_users_class(server):
    server.respond = lambda request: Reply(ORDER_JSON)
    completion = server.openai().chat.completions.parse(**CHAT, response_format=Order)
    response = server.openai().responses.parse(**RESPONSES, text_format=Order)
    message = server.anthropic().messages.parse(**CLAUDE, output_format=Order)
    assert again(completion).choices[0].message.parsed == ORDER
    assert again(response).output_parsed == ORDER
    assert again(message).parsed_output == ORDER
    for real in (completion, response, message):
        assert dumps(again(real)) == dumps(real)


@pytest.mark.parametrize(
    ("schema", "text", "parsed"),
    [
        (Order, ORDER_JSON, ORDER),
        (list[Parcel], '[{"number": 7}]', [Parcel(7)]),
        (Status, "shipped", Status.SHIPPED),
        ({"type": "OBJECT"}, '{"$": 0}', {"$": 0}),
    ],
)
def test_geminis_response_schema_gives_the_users_class(server, schema, text, parsed):
    server.queue(Reply(text))
    config = {"response_mime_type": "application/json", "response_schema": schema}
    assert again(server.gemini().models.generate_content(**GEMINI, config=config)).parsed == parsed


def test_a_parsed_value_is_not_validated_or_defaulted_again(server):
    class Refund(pydantic.BaseModel):
        cents: decimal.Decimal = pydantic.Field(alias="usd")
        key: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)

        @pydantic.field_validator("cents")
        @classmethod
        def to_cents(cls, usd):
            return usd * 100

    server.queue(Reply('{"usd": "0.4"}'))
    real = server.openai().responses.parse(**RESPONSES, text_format=Refund)
    copy = again(real).output_parsed
    assert type(copy) is Refund
    assert copy.cents == decimal.Decimal("40")
    assert copy.key == real.output_parsed.key
    assert copy.model_fields_set == {"cents"}


def test_a_parsed_value_keeps_the_types_of_its_fields(server):
    class Size(NamedTuple):
        width: int

    class Page(pydantic.BaseModel):
        url: pydantic.HttpUrl
        file: pathlib.Path
        size: Size
        trail: collections.deque[int]

    server.queue(Reply('{"url": "https://example.com/a", "file": "a/b", "size": [3], "trail": [1]}'))
    real = server.openai().responses.parse(**RESPONSES, text_format=Page)
    copy = again(real).output_parsed
    assert copy == real.output_parsed
    assert copy.size.width == 3


def test_what_a_model_does_after_its_validation_is_not_done_twice(server):
    class Plan(pydantic.BaseModel):
        steps: list[str]
        _first: str

        def model_post_init(self, context):
            self._first = self.steps[0]
            self.steps.append("report")

    server.queue(Reply('{"steps": ["pay"]}'))
    copy = again(server.openai().responses.parse(**RESPONSES, text_format=Plan)).output_parsed
    assert copy.steps == ["pay", "report"]
    assert copy._first == "pay"


class Line(TypedDict):
    number: int


@pytest.mark.parametrize(
    ("output_format", "text", "parsed"),
    [
        (Line, '{"number": 7}', {"number": 7}),
        (dict[str, Any], '{"a": [1]}', {"a": [1]}),
        (tuple[datetime.date, ...], '["2027-01-05"]', (ORDER.due,)),
        (Annotated[list[Order], pydantic.Field(min_length=1)], f"[{ORDER_JSON}]", [ORDER]),
    ],
)
def test_anthropics_helper_comes_back_whatever_its_output_format(server, output_format, text, parsed):
    server.queue(Reply(text))
    with again(server.anthropic().messages.stream(**CLAUDE, output_format=output_format)) as stream:
        assert stream.get_final_message().parsed_output == parsed


def test_the_events_of_openais_chat_helper_are_read(server):
    def events():
        with HELPERS["openai chat"](server.openai()) as stream:
            yield from stream

    assert record(events()).response == full_response("openai chat")


def test_classes_of_one_name_are_told_apart_by_their_fields(server):
    first = pydantic.create_model("Answer", number=int)
    second = pydantic.create_model("Answer", status=str)
    server.respond = lambda request: Reply(ORDER_JSON)
    for cls in (first, second):
        assert type(again(server.openai().responses.parse(**RESPONSES, text_format=cls)).output_parsed) is cls


def test_a_restored_message_goes_into_the_next_request_unchanged(server):
    def follow_ups(convert):
        gpt = server.openai()
        claude = server.anthropic()
        gemini = server.gemini()
        server.requests.clear()
        message = convert(gpt.chat.completions.create(**CHAT)).choices[0].message
        gpt.chat.completions.create(model="m", messages=[message])
        gpt.responses.create(model="m", input=convert(gpt.responses.create(**RESPONSES)).output)
        blocks = convert(claude.messages.create(**CLAUDE)).content
        claude.messages.create(**CLAUDE | {"messages": [{"role": "assistant", "content": blocks}]})
        content = convert(gemini.models.generate_content(**GEMINI)).candidates[0].content
        assert content.parts[0].thought_signature == SIGNATURE
        gemini.models.generate_content(model="m", contents=[content])
        return list(server.requests)

    assert follow_ups(again) == follow_ups(lambda real: real)


def test_a_stream_without_usage_has_none(server):
    server.queue(Reply("Hi"))
    assert record(server.openai().chat.completions.create(**CHAT, stream=True)).response == {
        "text": "Hi",
        "toolCalls": [],
    }


def test_a_record_repeats_nothing_for_each_chunk_and_has_no_unset_fields(server):
    text = json.dumps(record(STREAMS["openai chat"](server.openai())).original)
    assert text.count("chatcmpl-1") == 2
    assert "logprobs" not in text


def test_an_mcp_servers_key_is_not_recorded(server):
    tool = {"type": "mcp", "server_label": "s", "authorization": API_KEY, "headers": {"Cookie": COOKIE}}
    assert again(server.openai().responses.create(**RESPONSES, tools=[tool])).tools[0].server_label == "s"
    with again(server.openai().responses.stream(**RESPONSES, tools=[tool])) as stream:
        assert stream.get_final_response().output_text == "Hello there."


def test_a_containers_secrets_are_not_recorded(server):
    secret = {"domain": "example.com", "name": "KEY", "value": API_KEY}
    policy = {"type": "allowlist", "allowed_domains": ["example.com"], "domain_secrets": [secret]}
    tool = {"type": "shell", "environment": {"type": "container_auto", "network_policy": policy}}
    [copy] = again(server.openai().responses.create(**RESPONSES, tools=[tool])).tools
    assert copy.environment.network_policy.allowed_domains == ["example.com"]


def test_a_compatible_servers_missing_and_extra_fields_come_back(server):
    choice = {"message": {"content": "Hi", "reasoning_content": "Hmm."}, "finish_reason": "eos"}
    server.queue(Reply(raw={"choices": [choice], "created": "today", "score": float("-inf")}))
    real = server.openai().chat.completions.create(**CHAT)
    assert record(real).response == {"text": "Hi", "toolCalls": []}
    assert again(real) == real
    assert again(real).choices[0].message.reasoning_content == "Hmm."


def test_another_response_of_an_sdk_comes_back_as_its_type(server):
    real = server.openai().embeddings.create(model="e", input="Hi")
    assert record(real).response == {"text": None, "toolCalls": [], "usage": {"inputTokens": 100, "outputTokens": 0}}
    assert again(real) == real
    counted = gemini_types.CountTokensResponse(total_tokens=3)
    assert again(counted) == counted


def test_look_alikes_are_read():
    class Completion(pydantic.BaseModel):
        choices: list
        usage: dict

    class Plain:
        def to_dict(self):
            return data

    data = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
    expected = {"text": "Hi", "toolCalls": [], "usage": {"inputTokens": 9, "outputTokens": 4}}
    for value, copy in [(Completion(**data), Completion(**data)), (Plain(), data), (data, data)]:
        assert record(value).response == expected
        assert again(value) == copy


def test_a_dict_in_a_providers_format_keeps_its_own_text_and_comes_back_as_json(server):
    message = server.anthropic().messages.create(**CLAUDE)
    value = {"text": "Mine", "content": message.content, "stop_reason": "end_turn", "days": (ORDER.due,)}
    blocks = [block.model_dump() for block in message.content]
    assert record(value).response == {"text": "Mine", "toolCalls": TOOL_CALLS}
    assert again(value) == value | {"content": blocks, "days": ["2027-01-05"]}


@pytest.mark.parametrize("value", [{"text": "Hi", "usage": {"inputTokens": 1}}, "Hi", ["Hi"], None, ORDER, Parcel(7)])
def test_other_values_are_left_untouched(value):
    captured = record(value)
    assert captured.response is value
    assert captured.original is None


@pytest.mark.parametrize("chunks", [["a", "", "b"], [{"choices": [{"delta": {"content": text}}]} for text in "ab"]])
def test_a_plain_generator_is_a_stream(chunks):
    texts = []
    captured = asyncio.run(drive_async(capture((chunk for chunk in chunks), texts.append, None)))
    copy = restore(stored(captured))
    assert texts == ["a", "b"]
    assert captured.response == {"text": "ab", "toolCalls": []}
    assert inspect.isgenerator(copy)
    assert list(copy) == chunks


@pytest.mark.parametrize(
    ("api", "error"),
    [
        ("openai chat", openai.APIConnectionError),
        ("anthropic messages", (anthropic.APIConnectionError, httpx2.RemoteProtocolError)),
        ("gemini models", httpx2.RemoteProtocolError),
    ],
)
def test_a_stream_that_breaks_off_raises_the_sdks_error(server, api, error):
    server.queue(Reply("Hello there. " * 3, break_after=4))
    texts = []
    with pytest.raises(error):
        record(STREAMS[api](client_for(server, api)), texts.append)
    assert texts[0] == "Hello "


def test_a_helpers_failed_request_raises_the_sdks_error(server):
    server.queue(Reply(status=429))
    with pytest.raises(anthropic.RateLimitError):
        record(server.anthropic().messages.stream(**CLAUDE))
    assert len(server.requests) == 1


def test_a_stream_is_closed_when_a_callback_raises(server):
    stream = STREAMS["openai chat"](server.openai())
    with pytest.raises(ZeroDivisionError):
        record(stream, on_chunk=lambda chunk: 1 / 0)
    assert stream.response.is_closed


@pytest.mark.parametrize("call", [STREAMS["anthropic messages"], HELPERS["anthropic messages"]])
def test_a_stream_is_closed_when_its_task_is_cancelled(server, call):
    responses = []

    async def keep(response):
        responses.append(response)

    async def main():
        arrived = asyncio.Event()

        async def wait_for_ever(chunk):
            arrived.set()
            await asyncio.Event().wait()

        http_client = httpx2.AsyncClient(trust_env=False, event_hooks={"response": [keep]})
        returned = call(server.async_anthropic().with_options(http_client=http_client))
        if inspect.isawaitable(returned):
            returned = await returned
        task = asyncio.create_task(drive_async(capture(returned, ignore, wait_for_ever)))
        await arrived.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert [response.is_closed for response in responses] == [True]

    server.queue(Reply(stall_after=2))
    asyncio.run(main())


def test_a_failure_to_close_does_not_lose_the_answer():
    class Stream:
        chunks = iter("ab")

        def __iter__(self):
            return self

        def __next__(self):
            return next(self.chunks)

        def close(self):
            raise OSError

    with again(Stream()) as stream:
        assert list(stream) == ["a", "b"]


@pytest.mark.filterwarnings("error")
def test_an_async_stream_needs_the_async_driver(server):
    async def generate():
        yield "a"

    for returned in (generate(), server.async_anthropic().messages.stream(**CLAUDE)):
        with pytest.raises(RunLogError, match="an async stream needs `execute_async`"):
            record(returned)
    assert server.requests == []


@pytest.mark.parametrize(
    "name",
    ["this:Zen", "pathlib:Path", "json:loads", "openai:OpenAI", "openai.__main__:X", "openai.types:Gone", "shop:Order"],
)
def test_a_record_cannot_name_just_any_class(name):
    with pytest.raises(RunLogError, match=f"needs the class {name}"):
        restore({"classes": [name], "value": {"$": 0}})
    assert "this" not in sys.modules
    assert "openai.__main__" not in sys.modules


def test_a_record_cannot_name_just_any_helper():
    stream = {"isAsync": False, "sdk": "openai", "helper": "OpenAI", "options": {}}
    with pytest.raises(RunLogError, match="cannot be restored: KeyError"):
        restore({"classes": [], "stream": stream, "chunks": []})


RESTORE_ELSEWHERE = """
import dataclasses, json, sys
from turnlog.replay.effects import drive
from turnlog.replay.responses import capture, restore

def sdks():
    return [name for name in ("openai", "anthropic", "google.genai") if name in sys.modules]

@dataclasses.dataclass
class Parcel:
    number: int

restore(drive(capture(iter("a"), len, None)).original)
before = sdks()
response = restore(json.load(sys.stdin))
print(json.dumps([before, sdks(), response.parsed == [Parcel(7)], response.text]))
"""


def test_another_process_restores_a_record_and_imports_only_its_sdk(server):
    server.queue(Reply('[{"number": 7}]'))
    config = {"response_mime_type": "application/json", "response_schema": list[Parcel]}
    real = server.gemini().models.generate_content(**GEMINI, config=config)
    original = json.dumps(record(real).original)
    done = subprocess.run([sys.executable, "-c", RESTORE_ELSEWHERE], input=original, capture_output=True, text=True)
    assert done.stderr == ""
    assert json.loads(done.stdout) == [[], ["google.genai"], True, '[{"number": 7}]']
