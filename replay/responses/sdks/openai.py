"""This module describes the `openai` package.

It uses these private names, for which there is no public way:

- `_raw_stream`, of an entered helper, has the chunks as they were sent. The helper's own events each repeat the
  message so far, and the helper raises on an answer that it cannot parse, which has been paid for all the same.
- `_starting_after`, and `_state` with its `_rich_response_format`, `_rich_text_format` and `_input_tools`, hold what
  the helper was made with.
- `openai.lib._tools` has the dicts that tell a helper which class to parse a tool's arguments into.

`_request_id` is public, in spite of its underscore.
"""

import importlib
from collections.abc import Mapping
from typing import Any, ClassVar

from turnlog.replay.responses.sdks.base import Sdk

_CHAT_HELPERS = "openai.lib.streaming.chat"
_RESPONSES_HELPERS = "openai.lib.streaming.responses"


class OpenAI(Sdk):
    """This describes the `openai` package."""

    package = "openai"
    # A response repeats the request's tools, and an MCP tool or a container has these.
    hidden_fields = ("headers", "authorization", "domain_secrets")
    kept_attributes = ("_request_id",)
    request_id_header = "x-request-id"
    streams = ("Stream", "AsyncStream")
    helpers: ClassVar[Mapping[str, str]] = {
        "ChatCompletionStreamManager": _CHAT_HELPERS,
        "AsyncChatCompletionStreamManager": _CHAT_HELPERS,
        "ResponseStreamManager": _RESPONSES_HELPERS,
        "AsyncResponseStreamManager": _RESPONSES_HELPERS,
    }

    def unwrap(self, entered: Any) -> tuple[Any, dict[str, Any]]:
        """Return the raw stream, and what the helper needs to parse the text and the tools' arguments."""
        state = entered._state
        options: dict[str, Any] = {"tools": [_outline(tool) for tool in state._input_tools]}
        if hasattr(state, "_rich_text_format"):
            output_format = state._rich_text_format
            options["startingAfter"] = entered._starting_after
        else:
            output_format = state._rich_response_format
        if isinstance(output_format, type):
            options["format"] = output_format
        return entered._raw_stream, options

    def helper_arguments(self, helper: str, options: dict[str, Any]) -> dict[str, Any]:
        """Return the format and the tools, under the names that the chat or the Responses helper gives them."""
        openai = importlib.import_module(self.package)
        wrappers = importlib.import_module("openai.lib._tools")
        output_format = options.get("format", openai.omit)
        if self.helpers[helper] == _CHAT_HELPERS:
            return {
                "response_format": output_format,
                "input_tools": [_tool(each, wrappers.PydanticFunctionTool) for each in options["tools"]],
            }
        return {
            "text_format": output_format,
            "input_tools": [_tool(each, wrappers.ResponsesPydanticFunctionTool) for each in options["tools"]],
            "starting_after": options["startingAfter"],
        }


def _outline(tool: Any) -> dict[str, Any]:
    """Return only what a helper reads of a tool. The rest is large, and may hold an MCP server's key."""
    outline = {name: tool[name] for name in ("type", "name", "strict") if name in tool}
    if "function" in tool:
        outline["function"] = _outline(tool["function"])
    if tool.get("type") == "namespace":
        outline["tools"] = [_outline(each) for each in tool["tools"]]
    if hasattr(tool, "model"):
        outline["model"] = tool.model
    return outline


def _tool(outline: dict[str, Any], wrapper: Any) -> Any:
    tool = dict(outline)
    if "function" in tool:
        tool["function"] = _tool(tool["function"], wrapper)
    if "tools" in tool:
        tool["tools"] = [_tool(each, wrapper) for each in tool["tools"]]
    model = tool.pop("model", None)
    return tool if model is None else wrapper(tool, model)
