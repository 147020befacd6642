"""This module records each of Pydantic AI's durable operations as a model call, a tool call or a chore."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import ModelResponse, RunContext, ToolReturn
from pydantic_ai.durable_exec import (
    BoundDurableOperation,
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    ModelCancelSuspendedResponseId,
    ModelCompactMessagesId,
    ModelCompactMessagesParams,
    ModelRequestId,
    ToolsetCallToolId,
    durable_unit_scope,
    record_durable_unit,
)
from pydantic_ai.models import Model as FrameworkModel

from turnlog.integrations.plain import as_plain
from turnlog.integrations.pydantic_ai.messages import as_messages, as_requested, captured
from turnlog.integrations.pydantic_ai.streaming import sending_text_to
from turnlog.replay.hosting import HostedRun, Prompt, ToolOutcome, current_run
from turnlog.replay.record.values import UnrecordableError, as_recorded, as_text
from turnlog.replay.responses import Captured
from turnlog.schemas.meanings.run_events import Error, Model, RequestedToolCall

ADDRESS_MARK = " at "
"""In the id of a model that was not registered, this precedes its address, which differs on a resume."""
opened_run_ids: ContextVar[tuple[str, ...]] = ContextVar("turnlog_opened_run_ids", default=())
"""The framework's ids of the runs that are open around the running code."""
# The framework hands over these exceptions of a tool as values, by their kind, and raises them again itself.
_CONTROL_FLOW = {
    "model_retry": "ModelRetry",
    "tool_failed": "ToolFailed",
    "validation_error": "ValidationError",
    "approval_required": "ApprovalRequired",
    "call_deferred": "CallDeferred",
    "run_cancelled": "RunCancelled",
}


class Backend(DurableOperationBackend[dict[str, Any]]):
    """It runs one agent's operations in the current run. They have no settings, and need no registration."""

    def __init__(self, agent_name: str, default_model_id: str | None) -> None:
        self._agent_name = agent_name
        self._namer = JournalOperationNamer(agent_name, default_model_id=default_model_id or "default")

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> BoundDurableOperation[Any, Any, Any]:
        """Return the function that performs the operation."""
        name, _, _ = self._namer.operation_name(operation.operation_id).partition(ADDRESS_MARK)
        return _Bound(operation, self._agent_name, name)

    def config_for_tool(
        self, operation: DurableOperation[Any, Any, Any], *, tool: object | None, tool_name: str
    ) -> dict[str, Any]:
        """Return no settings."""
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        """Return no handlers."""
        return ()


@dataclass
class _Bound(BoundDurableOperation[Any, Any, Any]):
    _operation: DurableOperation[Any, Any, Any]
    agent_name: str
    name: str

    @property
    def operation(self) -> DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        unit = _Unit(self._operation, params)
        run = current_run()
        operation_id = self._operation.operation_id
        # A capability may call its operations before the run is open. A resume does not repeat the caller's cancelling.
        if run is None or _is_before_its_run(params) or isinstance(operation_id, ModelCancelSuspendedResponseId):
            return await unit.perform()
        try:
            if isinstance(operation_id, ModelRequestId | ModelCompactMessagesId):
                payload = await _model_call(run, unit, self.agent_name, operation_id.model_name)
            elif isinstance(operation_id, ToolsetCallToolId):
                payload = await _tool_call(run, unit)
            else:
                payload = await run.chore(self.name, lambda _: unit.payload(), _subject_of(params))
        finally:
            record_durable_unit(executed=unit.has_run)
        return self._operation.result_codec.load(payload)


@dataclass
class _Unit:
    operation: DurableOperation[Any, Any, Any]
    params: Any
    has_run: bool = False

    async def perform(self) -> Any:
        self.has_run = True
        with durable_unit_scope():
            return await self.operation.handler(self.params)

    async def payload(self) -> Any:
        return self.operation.result_codec.dump(await self.perform())


async def _model_call(run: HostedRun, unit: _Unit, agent_name: str, model_name: str) -> Any:
    params = unit.params
    request = params.request_context if isinstance(params, ModelCompactMessagesParams) else params
    model = params.run_context.model
    asked = Model(provider=model.system if isinstance(model, FrameworkModel) else "", modelId=model_name)
    offered = request.model_request_parameters
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
        for tool in (*offered.function_tools, *offered.output_tools)
    ]

    async def ask(on_text: Callable[[str], None]) -> Captured:
        with sending_text_to(on_text):
            result = await unit.perform()
        if isinstance(result, ModelResponse):
            return captured(result, asked, None)
        return captured(result.response, asked, result.output_mode)

    original = await run.model_call(Prompt(agent_name, asked, as_messages(request.messages), tools), ask)
    is_stream = getattr(unit.operation.operation_id, "streaming", False)
    return original if is_stream and original["output_mode"] else original["response"]


async def _tool_call(run: HostedRun, unit: _Unit) -> Any:
    async def run_tool() -> ToolOutcome:
        return _outcome_of(_dumped(unit.operation, await unit.perform()))

    call = _requested(unit.params)
    outcome = await run.tool_call(call, run_tool)
    if outcome.original["kind"] in ("call_deferred", "approval_required"):
        # Its try is recorded as a failure, but the call is still open, so the chat shows it as pending again.
        run.expect_results([call])
        run.show_start(call["callId"])
    return outcome.original if outcome.error else {"result": outcome.result} | outcome.original


def _dumped(operation: DurableOperation[Any, Any, Any], ending: Any) -> Any:
    """Return the JSON of a tool's ending. A tool that has returned must not run again, whatever it has returned."""
    if not hasattr(ending, "result"):
        return operation.result_codec.dump(ending)
    for result in _ever_plainer(ending.result):
        with suppress(Exception):
            return as_recorded(operation.result_codec.dump(replace(ending, result=result)))
    raise UnrecordableError("its result has no JSON form")


def _ever_plainer(result: Any) -> Iterator[Any]:
    """Yield a tool's result, and then copies in which more and more of it is text."""
    yield result
    if not isinstance(result, ToolReturn):
        yield as_text(result)
        return
    value = as_text(result.return_value)
    metadata = as_text(result.metadata)
    yield replace(result, return_value=value)
    yield replace(result, metadata=metadata)
    yield replace(result, return_value=value, metadata=metadata)


def _requested(params: Any) -> RequestedToolCall:
    """Return the call as the model has made it, before a prefix was taken off its name or defaults were filled in."""
    ctx: RunContext[Any] = params.ctx
    if ctx._tool_call:
        return as_requested(ctx._tool_call)
    return {"toolName": params.name, "callId": ctx.tool_call_id or "", "args": as_plain(params.tool_args)}


def _outcome_of(payload: dict[str, Any]) -> ToolOutcome:
    if cause := _CONTROL_FLOW.get(payload["kind"]):
        error: Error = {"message": str(payload.get("message") or payload.get("errors") or cause), "causeCode": cause}
        return ToolOutcome(None, payload, error)
    result = payload["result"]
    if isinstance(result, dict) and "return_value" in result and result.get("kind") == "tool-return":
        return ToolOutcome(result["return_value"], payload)
    return ToolOutcome(payload.pop("result"), payload)


def _context_of(params: Any) -> RunContext[Any] | None:
    return getattr(params, "ctx", None) or getattr(params, "run_context", None)


def _is_before_its_run(params: Any) -> bool:
    """Return whether the current run is only one that the agent was called in, and that it may not join."""
    ctx = _context_of(params)
    return bool(ctx and ctx.run_id and ctx.run_id not in opened_run_ids.get())


def _subject_of(params: Any) -> Any:
    """Return what tells a chore from those of its name that run beside it: the tool call that it is part of.

    Its arguments cannot, since they may hold times. Chores of the same subject get their results in their order.
    """
    arguments = getattr(params, "arguments", {})
    plain = {name: value for name, value in arguments.items() if isinstance(value, str | int)}
    return [getattr(_context_of(params), "tool_call_id", None), plain]
