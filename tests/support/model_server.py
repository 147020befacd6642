"""This module has a stand-in for the APIs of OpenAI, Anthropic and Gemini, which the real SDKs can call on loopback.

with ModelServer() as server:
    server.queue(Reply(status=500), Reply("Hello there."))
    client = server.openai()
"""

import base64
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import httpx2

API_KEY = "sk-stand-in-key"
COOKIE = "stand-in-cookie"
SIGNATURE = b"\x00\xff\xfe signed"
"""This is the signature of a reply's thinking, which is not UTF-8."""


class ToolCall(NamedTuple):
    """This is a tool call that the model asks for."""

    name: str
    args: dict
    call_id: str


@dataclass
class Reply:
    """A reply is one answer, in no provider's format. The token counts mean what they do in turnlog's `Usage`."""

    text: str = "Hello there."
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: str = ""
    input_tokens: int = 100
    cached_tokens: int = 30
    cache_write_tokens: int = 10
    """Gemini does not report these."""
    output_tokens: int = 20
    reasoning_tokens: int = 5
    has_full_usage: bool = False
    """Anthropic's usage then has the fields that its API may leave out, and a stream's end repeats the input counts."""
    fields: dict = field(default_factory=dict)
    """OpenAI's answer has these in place of its own, such as another `model` than the requested one."""
    status: int = 200
    """Any other status is sent with an error in place of the answer."""
    break_after: int | None = None
    """A stream's connection is cut after this many events."""
    stall_after: int | None = None
    """A stream waits after this many events, until the server's `release` is set."""
    raw: Any = None
    """This is sent as it is in place of the answer: a body, or for a stream a list of events."""


class Request(NamedTuple):
    """This is a request that the server has had."""

    path: str
    body: dict


class ModelServer:
    """The server answers each request with the next queued reply, or else with what `respond(request)` returns.

    `requests` lists what it was sent. Its clients never retry, and use no proxy. Another process can reach it through
    `Clients(url)`.
    """

    def __init__(self, respond=lambda request: Reply()):
        self.respond = respond
        self.requests = []
        self.release = threading.Event()
        self._queued = deque()
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.take = self._take
        self._http.release = self.release
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        clients = Clients(self.url)
        self.openai = clients.openai
        self.async_openai = clients.async_openai
        self.anthropic = clients.anthropic
        self.async_anthropic = clients.async_anthropic
        self.gemini = clients.gemini
        self.async_gemini = clients.async_gemini

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release.set()
        self._http.shutdown()
        self._http.server_close()

    def queue(self, *replies):
        """Give these replies to the next requests, in order."""
        self._queued.extend(replies)

    def _take(self, request):
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            reply = self._queued.popleft() if self._queued else None
        return number, reply or self.respond(request)


def model_environment(url):
    """Return the variables that send a program's OpenAI calls to the server at `url`, and no traces anywhere."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": API_KEY,
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "PYDANTIC_AI_NO_BANNER": "1",
        "no_proxy": "*",
    }


class Clients(NamedTuple):
    """This makes the real SDKs' clients for the server at `url`. Each method imports only its own SDK."""

    url: str

    def openai(self):
        """Return an `OpenAI`."""
        import openai

        return openai.OpenAI(**self._options("/v1", httpx2.Client))

    def async_openai(self):
        """Return an `AsyncOpenAI`."""
        import openai

        return openai.AsyncOpenAI(**self._options("/v1", httpx2.AsyncClient))

    def anthropic(self):
        """Return an `Anthropic`."""
        import anthropic

        return anthropic.Anthropic(**self._options("", httpx2.Client))

    def async_anthropic(self):
        """Return an `AsyncAnthropic`."""
        import anthropic

        return anthropic.AsyncAnthropic(**self._options("", httpx2.AsyncClient))

    def gemini(self):
        """Return a `genai.Client`."""
        from google import genai

        options = genai.types.HttpOptions(
            base_url=self.url,
            retry_options=genai.types.HttpRetryOptions(attempts=1),
            httpx_client=httpx2.Client(trust_env=False),
            httpx_async_client=httpx2.AsyncClient(trust_env=False),
        )
        return genai.Client(api_key=API_KEY, vertexai=False, http_options=options)

    def async_gemini(self):
        """Return the `aio` of a `genai.Client`."""
        return self.gemini().aio

    def _options(self, path, http_client):
        return {
            "base_url": self.url + path,
            "api_key": API_KEY,
            "max_retries": 0,
            "http_client": http_client(trust_env=False),
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path, _, _ = self.path.partition("?")
        number, reply = self.server.take(Request(path, body))
        formats = next((each for ending, each in _FORMATS.items() if path.endswith(ending)), None)
        status = 404 if formats is None else reply.status
        self.send_response(status)
        self.send_header("x-request-id", f"req_{number}")
        self.send_header("request-id", f"req_{number}")
        self.send_header("Set-Cookie", f"session={COOKIE}")
        self.send_header("Connection", "close")
        if status != 200:
            self._send_json({"type": "error", "error": {"type": "api_error", "code": status, "message": "It failed."}})
        elif body.get("stream") or path.endswith(":streamGenerateContent"):
            self._send_events(reply.raw or list(formats.events(reply, number, body)), reply, path)
        else:
            self._send_json(reply.raw or formats.whole(reply, number, body))

    def log_message(self, *message):
        pass

    def _send_json(self, value):
        content = json.dumps(value).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _send_events(self, events, reply, path):
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        try:
            for sent, event in enumerate(events):
                if sent == reply.break_after:
                    return
                if sent == reply.stall_after:
                    self.server.release.wait()
                name = f"event: {event['type']}\n" if "type" in event else ""
                self._send_chunk(f"{name}data: {json.dumps(event)}\n\n")
            if path.endswith("/chat/completions"):
                self._send_chunk("data: [DONE]\n\n")
            self._send_chunk("")
        except ConnectionError:
            pass  # The client has closed the stream.

    def _send_chunk(self, text):
        content = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))


def _pieces(text, size=6):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _chat(reply, number, request):
    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    if reply.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.args)},
            }
            for call in reply.tool_calls
        ]
    finish_reason = "tool_calls" if reply.tool_calls else "stop"
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1790000000,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": reply.cached_tokens,
                "cache_write_tokens": reply.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        },
    } | reply.fields


def _chat_events(reply, number, request):
    whole = _chat(reply, number, request)
    [choice] = whole.pop("choices")
    usage = whole.pop("usage")
    common = whole | {"object": "chat.completion.chunk"}

    def chunk(delta, finish_reason=None):
        return common | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk({"role": "assistant", "content": ""})
    for piece in _pieces(reply.text):
        yield chunk({"content": piece})
    for index, call in enumerate(reply.tool_calls):
        function = {"name": call.name, "arguments": ""}
        yield chunk({"tool_calls": [{"index": index, "id": call.call_id, "type": "function", "function": function}]})
        for piece in _pieces(json.dumps(call.args)):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    if request.get("stream_options", {}).get("include_usage"):
        yield common | {"choices": [], "usage": usage}


def _response(reply, number, request):
    output = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        output.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append(
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": content}
        )
    for call in reply.tool_calls:
        names = {"type": "function_call", "id": f"fc_{call.call_id}", "call_id": call.call_id, "name": call.name}
        output.append(names | {"arguments": json.dumps(call.args)})
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1790000000,
        "status": "completed",
        "model": request["model"],
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "input_tokens_details": {
                "cached_tokens": reply.cached_tokens,
                "cache_write_tokens": reply.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        },
    } | reply.fields


def _response_events(reply, number, request):
    whole = _response(reply, number, request)
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(whole["output"]):
        events.extend(event | {"output_index": index} for event in _item_events(item))
    events.append({"type": "response.completed", "response": whole})
    return [event | {"sequence_number": position} for position, event in enumerate(events)]


def _item_events(item):
    if item["type"] == "message":
        [part] = item["content"]
        place = {"item_id": item["id"], "content_index": 0}
        yield {"type": "response.output_item.added", "item": item | {"content": [], "status": "in_progress"}}
        yield place | {"type": "response.content_part.added", "part": part | {"text": ""}}
        for piece in _pieces(part["text"]):
            yield place | {"type": "response.output_text.delta", "delta": piece, "logprobs": []}
        yield place | {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
        yield place | {"type": "response.content_part.done", "part": part}
    elif item["type"] == "function_call":
        yield {"type": "response.output_item.added", "item": item | {"arguments": ""}}
        for piece in _pieces(item["arguments"]):
            yield {"type": "response.function_call_arguments.delta", "item_id": item["id"], "delta": piece}
    else:
        [summary] = item["summary"]
        place = {"item_id": item["id"], "summary_index": 0}
        yield {"type": "response.output_item.added", "item": item | {"summary": []}}
        yield place | {"type": "response.reasoning_summary_text.delta", "delta": summary["text"]}
    yield {"type": "response.output_item.done", "item": item}


def _message(reply, number, request):
    content = []
    if reply.thinking:
        signature = base64.b64encode(SIGNATURE).decode()
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for call in reply.tool_calls:
        content.append({"type": "tool_use", "id": call.call_id, "name": call.name, "input": call.args})
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": _message_usage(reply),
    }


def _message_usage(reply):
    usage = _message_token_counts(reply)
    if reply.has_full_usage:
        usage["cache_creation"] = {
            "ephemeral_5m_input_tokens": reply.cache_write_tokens,
            "ephemeral_1h_input_tokens": 0,
        }
        usage["service_tier"] = "standard"
    return usage


def _message_token_counts(reply):
    return {
        "input_tokens": reply.input_tokens - reply.cached_tokens - reply.cache_write_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"thinking_tokens": reply.reasoning_tokens},
    }


def _message_events(reply, number, request):
    whole = _message(reply, number, request)
    first_usage = whole["usage"] | {"output_tokens": 1, "output_tokens_details": None}
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": first_usage}}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        empty, deltas = _block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    last_usage = {name: whole["usage"][name] for name in ("output_tokens", "output_tokens_details")}
    if reply.has_full_usage:
        last_usage = _message_token_counts(reply)
    delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": last_usage}
    yield {"type": "message_stop"}


def _block_deltas(block):
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
    if block["type"] == "tool_use":
        pieces = _pieces(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    deltas = [
        {"type": "thinking_delta", "thinking": block["thinking"]},
        {"type": "signature_delta", "signature": block["signature"]},
    ]
    return {"thinking": "", "signature": ""}, deltas


def _gemini_parts(reply, texts):
    parts = [{"text": text} for text in texts if text]
    for call in reply.tool_calls:
        parts.append({"functionCall": {"id": call.call_id, "name": call.name, "args": call.args}})
    if reply.thinking:
        signature = base64.b64encode(SIGNATURE).decode()
        parts.insert(0, {"text": reply.thinking, "thought": True, "thoughtSignature": signature})
    return parts


def _gemini_response(reply, number, parts):
    return {
        "responseId": f"gemini-{number}",
        "createTime": "2026-09-21T14:13:20.5Z",
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cached_tokens,
            "candidatesTokenCount": reply.output_tokens - reply.reasoning_tokens,
            "thoughtsTokenCount": reply.reasoning_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        },
    }


def _gemini(reply, number, request):
    return _gemini_response(reply, number, _gemini_parts(reply, [reply.text]))


def _gemini_events(reply, number, request):
    *parts, last = _gemini_parts(reply, _pieces(reply.text)) or [{"text": ""}]
    for part in parts:
        yield {
            "responseId": f"gemini-{number}",
            "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}],
            "usageMetadata": {"promptTokenCount": reply.input_tokens, "totalTokenCount": reply.input_tokens},
        }
    yield _gemini_response(reply, number, [last])


def _embeddings(reply, number, request):
    return {
        "object": "list",
        "model": request["model"],
        "data": [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}],
        "usage": {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens},
    }


class _Format(NamedTuple):
    whole: Any
    events: Any


_FORMATS = {
    "/chat/completions": _Format(_chat, _chat_events),
    "/responses": _Format(_response, _response_events),
    "/embeddings": _Format(_embeddings, None),
    "/messages": _Format(_message, _message_events),
    ":generateContent": _Format(_gemini, None),
    ":streamGenerateContent": _Format(None, _gemini_events),
}
