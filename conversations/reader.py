"""This module has what the readers of all formats share."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, cast

from turnlog.conversations.fields import Json
from turnlog.schemas.meanings.run_events import ModelResponse, RequestedToolCall, Usage


@dataclass
class DraftCall:
    """A draft is a tool call whose parts may still be arriving."""

    name: str = ""
    call_id: str = ""
    json_text: str = ""
    """These are the arguments, where they come as JSON in a string."""
    value: Any = None
    """These are the arguments, where they come as a value. `json_text` goes before it."""

    def add_arguments(self, arguments: object) -> None:
        """Take the next piece of the arguments' JSON text, or the arguments as a value."""
        if isinstance(arguments, str):
            self.json_text += arguments
        elif arguments is not None:
            self.value = arguments

    def arguments(self) -> Any:
        """Return the arguments: as text if they are not valid JSON, and as an empty object if there are none."""
        if not self.json_text.strip():
            return {} if self.value is None else self.value
        try:
            return json.loads(self.json_text, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError):
            return self.json_text


class Reader(ABC):
    """A reader gathers one response in one format, from the whole of it or from the chunks of its stream."""

    def __init__(self) -> None:
        self.response_id = ""
        self.pieces: list[str] = []
        self.calls: list[DraftCall] = []
        self.open_calls: dict[int | None, DraftCall] = {}
        """These are the calls that later chunks may add to, by the index with which the stream names them."""
        self.last_usage: Usage | None = None

    @staticmethod
    @abstractmethod
    def recognizes(data: Json) -> bool:
        """Tell whether a response or a chunk is in this format."""

    @abstractmethod
    def add(self, data: Json) -> None:
        """Take a whole response or the next chunk. This does not raise, whatever fields it has."""

    def usage(self) -> Usage | None:
        """Return the usage, or None if the provider has not reported it."""
        return self.last_usage

    def start_call(self, name: str = "", call_id: str = "") -> DraftCall:
        """Add a tool call after the others, and return it."""
        call = DraftCall(name=name, call_id=call_id)
        self.calls.append(call)
        return call

    def tool_calls(self) -> list[RequestedToolCall]:
        """Return the tool calls. One without an id is given the response's id and its own position."""
        prefix = self.response_id or "call"
        return [
            {"toolName": call.name, "callId": call.call_id or f"{prefix}_{position}", "args": call.arguments()}
            for position, call in enumerate(self.calls)
        ]


def model_response(text: str, tool_calls: list[RequestedToolCall], usage: Usage | None) -> ModelResponse:
    """Return a response whose `text` is None if it is empty, and which has no `usage` if that is unknown."""
    response: Json = {"text": text or None, "toolCalls": tool_calls}
    if usage is not None:
        response["usage"] = usage
    return cast(ModelResponse, response)


def _finite(text: str) -> float:
    # Python reads NaN and 1e999, which could not be written as JSON again.
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return number
