"""A model whose calls are those of a run."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

from agents import Handoff, Model, ModelBehaviorError, ModelResponse, ModelSettings, OpenAIChatCompletionsModel, Tool
from agents.items import TResponseStreamEvent
from openai.types.responses import Response

from turnlog.conversations.messages import read_messages
from turnlog.conversations.shape import Message
from turnlog.integrations.openai_agents import responses
from turnlog.integrations.openai_agents.billing import collecting_bills
from turnlog.integrations.plain import as_plain
from turnlog.integrations.relay import Relay
from turnlog.replay.hosting import HostedRun, Prompt
from turnlog.replay.responses import Captured, restore
from turnlog.schemas.meanings import run_events

_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete")


class DurableModel:
    """It records the model's responses, and passes all else on. The SDK calls its two methods with keywords or not."""

    def __init__(self, run: HostedRun, model: Model, agent_name: str) -> None:
        self._run = run
        self._wrapped = model
        self._agent_name = agent_name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def _reports_dispatch(self, *, stream: bool) -> bool:
        """A recorded response is never dispatched."""
        return False

    async def get_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: Any,
        handoffs: list[Handoff],
        *args: Any,
        **kwargs: Any,
    ) -> ModelResponse:
        """Return the model's response, or the recorded one."""
        prompt = self._prompt(system_instructions, input, tools, handoffs)

        async def ask(on_text: Callable[[str], None]) -> Captured:
            answer = self._wrapped.get_response(
                system_instructions, input, model_settings, tools, output_schema, handoffs, *args, **kwargs
            )
            return await self._capture(answer, prompt, model_settings, on_text)

        return responses.as_model_response(restore(await self._run.model_call(prompt, ask)))

    async def stream_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: Any,
        handoffs: list[Handoff],
        *args: Any,
        **kwargs: Any,
    ) -> AsyncIterator[TResponseStreamEvent]:
        """Yield the model's events as they come, and the last one once it is stored; or those of the record."""
        prompt = self._prompt(system_instructions, input, tools, handoffs)
        if isinstance(self._wrapped, OpenAIChatCompletionsModel) and model_settings.include_usage is None:
            # The SDK asks only OpenAI's own server for a stream's usage.
            model_settings = replace(model_settings, include_usage=True)
        last_events: list[Any] = []

        async def call(on_event: Callable[[TResponseStreamEvent], None]) -> Any:
            async def ask(on_text: Callable[[str], None]) -> Captured:
                stream = self._wrapped.stream_response(
                    system_instructions, input, model_settings, tools, output_schema, handoffs, *args, **kwargs
                )
                answer = _read(stream, on_text, on_event, last_events.append)
                return await self._capture(answer, prompt, model_settings, on_text)

            return await self._run.model_call(prompt, ask)

        relay = Relay(call)
        try:
            async for event in relay:
                yield event
            original = await relay.task
        finally:
            await relay.close()
        for event in last_events or responses.events_of(restore(original), prompt.model["modelId"]):
            yield event

    async def _capture(
        self,
        answer: Awaitable[ModelResponse | Response],
        prompt: Prompt,
        settings: ModelSettings,
        on_text: Callable[[str], None],
    ) -> Captured:
        with collecting_bills() as bills:
            try:
                response = await answer
            except ModelBehaviorError:
                # The SDK has rejected an answer, such as one that ran out of tokens, so the call may have been billed.
                on_text("")
                raise
        return responses.captured(response, self._with_server(prompt.model), settings, bills)

    def _prompt(self, instructions: str | None, input: Any, tools: list[Tool], handoffs: list[Handoff]) -> Prompt:
        messages = read_messages(as_plain(input))
        if instructions:
            messages.insert(0, Message("system", instructions))
        offered = [{"name": tool.name, "parameters": getattr(tool, "params_json_schema", None)} for tool in tools]
        offered += [{"name": handoff.tool_name, "parameters": handoff.input_json_schema} for handoff in handoffs]
        class_name = type(self._wrapped).__name__
        model_id = str(getattr(self._wrapped, "model", class_name))
        # These two name the provider in the model's id.
        provider = "litellm" if class_name in ("LitellmModel", "AnyLLMModel") else "openai"
        return Prompt(self._agent_name, run_events.Model(provider=provider, modelId=model_id), messages, offered)

    def _with_server(self, model: run_events.Model) -> run_events.Model:
        client = getattr(self._wrapped, "_client", None)
        host = getattr(getattr(client, "base_url", None), "host", None)
        return {**model, "server": host} if isinstance(host, str) else model


async def _read(
    stream: AsyncIterator[Any],
    on_text: Callable[[str], None],
    on_event: Callable[[Any], None],
    on_last_event: Callable[[Any], None],
) -> Response:
    """Pass a stream on, and return its response."""
    response: Response | None = None
    finished_items = []
    async for event in stream:
        on_text(event.delta if event.type in _TEXT_EVENTS else "")
        if event.type == "response.output_item.done":
            finished_items.append(event.item)
        if event.type in _LAST_EVENTS:
            response = event.response
            on_last_event(event)
        else:
            on_event(event)
    if response is None:
        raise ModelBehaviorError("Model did not produce a final response!")
    # Some servers leave the items out of the last event. All of them repeat parts of the request in it.
    return response.model_copy(update={"output": response.output or finished_items, "instructions": None, "tools": []})
