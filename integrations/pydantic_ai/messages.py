"""Pydantic AI's messages in turnlog's shapes."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai import (
    AgentRunResult,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
)

from turnlog.conversations.messages import read_messages
from turnlog.conversations.reader import model_response
from turnlog.conversations.shape import Message
from turnlog.conversations.usage import usage_of_response
from turnlog.integrations.plain import requested_call
from turnlog.replay.responses import Captured
from turnlog.schemas.meanings.run_events import Model, RequestedToolCall


def as_messages(messages: Sequence[ModelMessage]) -> list[Message]:
    """Return what the messages say, without their times and ids."""
    return read_messages(ModelMessagesTypeAdapter.dump_python(list(messages), mode="json", fallback=str))


def as_requested(call: ToolCallPart) -> RequestedToolCall:
    """Return a model's tool call."""
    return requested_call(call.tool_name, call.tool_call_id, call.args)


def open_calls(history: Sequence[ModelMessage]) -> list[RequestedToolCall]:
    """Return the calls of the history's last response that have no result, as deferred ones have not."""
    answered = set()
    for message in reversed(history):
        if isinstance(message, ModelResponse):
            return [as_requested(call) for call in message.tool_calls if call.tool_call_id not in answered]
        answered |= {getattr(part, "tool_call_id", None) for part in message.parts}
    return []


def output_tool_return(result: AgentRunResult[Any]) -> list[ModelMessage]:
    """Return the answer to the call that gave the output, which `run_stream` adds only to its caller's messages."""
    calls = result.response.tool_calls if result._output_tool_name else []
    for call in calls:
        if call.tool_name == result._output_tool_name:
            return [ModelRequest([ToolReturnPart(call.tool_name, "Final result processed.", call.tool_call_id)])]
    return []


def captured(response: ModelResponse, asked: Model, output_mode: str | None) -> Captured:
    """Return the record of a response. `output_mode` is the one that a stream has settled on, if it has."""
    [dumped] = ModelMessagesTypeAdapter.dump_python([response], mode="json")
    tool_calls = [as_requested(call) for call in response.tool_calls]
    said = model_response(response.text or "", tool_calls, usage_of_response(dumped))
    answered = Model(
        provider=response.pricing_provider or response.provider_name or asked["provider"],
        modelId=response.model_name or asked["modelId"],
    )
    if server := urlsplit(response.provider_url or "").hostname:
        answered["server"] = server
    original = {"response": dumped, "output_mode": output_mode}
    return Captured(dict(said), original, response.provider_response_id, answered)
