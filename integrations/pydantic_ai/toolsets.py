"""Records the calls of toolsets that the framework does not make durable, such as those of the user's own classes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import AbstractToolset, ExternalToolset, RunContext, ToolsetTool, WrapperToolset
from pydantic_ai._output import OutputToolset
from pydantic_ai.durable_exec import ToolsetCallToolParams

CallOnce = Callable[[AbstractToolset[Any], ToolsetCallToolParams], Awaitable[Any]]
"""It calls a toolset's tool unless the run has recorded the call, and returns or raises as the tool does."""


@dataclass
class _RecordedToolset(WrapperToolset[Any]):
    call_once: CallOnce

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        return await self.call_once(self.wrapped, ToolsetCallToolParams(name, tool_args=tool_args, ctx=ctx, tool=tool))


def with_every_call_recorded(toolset: AbstractToolset[Any], call_once: CallOnce) -> AbstractToolset[Any]:
    """Return the toolset with a wrapper around each leaf that runs tools and is not inside a durable wrapper."""

    def recorded(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        if isinstance(leaf, ExternalToolset | OutputToolset):
            return leaf
        return _RecordedToolset(leaf, call_once)

    return toolset.visit_and_replace(recorded)
