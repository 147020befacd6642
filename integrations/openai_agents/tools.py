"""Tools whose calls are those of a run. `seams.py` gives the public functions the run and the SDK's own function."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agents import ApplyPatchTool, ComputerTool, CustomTool, FunctionTool, LocalShellTool, ShellTool, Tool, UserError
from agents.editor import ApplyPatchEditor, ApplyPatchOperation
from agents.tool import _FunctionToolInvocationResult as Invocation
from agents.tool_context import ToolContext

from turnlog.integrations.plain import as_plain, requested_call
from turnlog.replay.hosting import HostedRun, ToolOutcome, enclosing_run
from turnlog.replay.record.failures import describe
from turnlog.replay.record.values import as_recorded, as_text
from turnlog.replay.responses import original_of, restore
from turnlog.schemas.meanings.run_events import Error, RequestedToolCall


class _Copy(NamedTuple):
    original: Tool
    durable: Tool


# After an approval, the SDK wants to find the very tool that it was about to call.
_copies: WeakKeyDictionary[HostedRun, dict[int, _Copy]] = WeakKeyDictionary()
_handled_failures: ContextVar[list[BaseException] | None] = ContextVar("turnlog_handled_failures", default=None)


async def invoke_function_tool(
    run: HostedRun,
    invoke: Callable[..., Awaitable[Invocation]],
    *,
    function_tool: FunctionTool,
    context: ToolContext[Any],
    arguments: str,
    **options: Any,
) -> Invocation:
    """Return what the model is to be told of a call, after the SDK has dealt with its failure or its time-out."""
    failures: list[BaseException] = []
    made: list[Invocation] = []

    async def make() -> Invocation:
        outer = _handled_failures.set(failures)
        try:
            return await invoke(function_tool=function_tool, context=context, arguments=arguments, **options)
        finally:
            _handled_failures.reset(outer)

    if function_tool._is_agent_tool:
        # The inner agent's own calls are recorded. It runs again on a resume, since it may be waiting for an approval.
        run.show_start(context.tool_call_id)
        return await make()

    async def run_tool() -> ToolOutcome:
        invocation = await make()
        made.append(invocation)
        return _outcome_of(invocation.output, _error_of(invocation, failures), invocation.is_sdk_generated_error)

    outcome = await run.tool_call(requested_call(function_tool.name, context.tool_call_id, arguments), run_tool)
    return made.pop() if made else Invocation(_output_of(outcome), outcome.original["isSdkError"])


def note_failure(run: HostedRun, handle: Callable[..., Any], *, error: BaseException, **others: Any) -> Any:
    """Keep the exception that the SDK turns into a message for the model, so that the chat can show it."""
    failures = _handled_failures.get()
    if failures is not None:
        failures.append(error)
    return handle(error=error, **others)


async def get_all_tools(run: HostedRun, get: Callable[..., Awaitable[list[Tool]]], *args: Any, **kwargs: Any) -> Any:
    """Return an agent's tools, with durable copies of the local ones that are no function tools."""
    copies = _copies.setdefault(run, {})
    tools = await get(*args, **kwargs)
    for tool in tools:
        if id(tool) not in copies and not isinstance(tool, FunctionTool):
            copies[id(tool)] = _Copy(tool, _durable(tool))
    return [copies[id(tool)].durable if id(tool) in copies else tool for tool in tools]


def _durable(tool: Tool) -> Tool:
    if isinstance(tool, ComputerTool):
        raise UserError("turnlog cannot record a ComputerTool, so a resume would repeat its actions")
    if not isinstance(tool, CustomTool | ShellTool | LocalShellTool | ApplyPatchTool):
        return tool
    durable: Any = copy.copy(tool)
    if isinstance(tool, CustomTool):
        durable.on_invoke_tool = _recorded(tool.on_invoke_tool, _custom_call)
    elif isinstance(tool, ApplyPatchTool):
        durable.editor = _Editor(tool.editor)
    elif tool.executor:
        durable.executor = _recorded(tool.executor, lambda request: _shell_call(tool.name, request))
    return durable  # type: ignore[no-any-return]


def _custom_call(context: ToolContext[Any], text: str) -> RequestedToolCall:
    return {"toolName": context.tool_name, "callId": context.tool_call_id, "args": text}


def _shell_call(name: str, request: Any) -> RequestedToolCall:
    return requested_call(name, request.data.call_id, request.data.action)


def _recorded(function: Callable[..., Any], call_of: Callable[..., RequestedToolCall]) -> Callable[..., Awaitable[Any]]:
    async def call(*args: Any) -> Any:
        async def run_tool() -> ToolOutcome:
            return _outcome_of(await _awaited(function(*args)))

        return _output_of(await _current_run().tool_call(call_of(*args), run_tool))

    return call


class _Editor:
    """One call may hold several operations, so each is a chore, and the chat shows the call with its whole result."""

    def __init__(self, editor: ApplyPatchEditor) -> None:
        self._editor = editor

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._editor, name)
        if name not in ("create_file", "update_file", "delete_file"):
            return method

        async def edit(operation: ApplyPatchOperation) -> Any:
            async def work(is_another_try: bool) -> Any:
                return _outcome_of(await _awaited(method(operation)))._asdict()

            recorded = await _current_run().chore(f"apply_patch.{name}", work, [operation.call_id, operation.path])
            return _output_of(ToolOutcome(**recorded))

        return edit


def _current_run() -> HostedRun:
    """A copy must not hold its run, or `_copies` would keep both for ever."""
    run = enclosing_run()
    assert run, "only a run's agent is given the copies"
    return run


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _error_of(invocation: Invocation, failures: list[BaseException]) -> Error | None:
    if failures:
        return describe(failures[-1])
    if invocation.is_sdk_generated_error:
        return {"message": str(invocation.output), "causeCode": "ToolTimeoutError"}
    return None


def _outcome_of(output: Any, error: Error | None = None, is_sdk_error: bool = False) -> ToolOutcome:
    original: dict[str, Any] = {"isSdkError": is_sdk_error}
    try:
        shown, typed = as_recorded([as_plain(output), original_of(output)])
    except Exception:
        # The tool has run, so something must be recorded, and its text is what the SDK tells the model.
        return ToolOutcome(as_text(output), original, error)
    if typed["value"] != shown:
        original["output"] = typed
    return ToolOutcome(shown, original, error)


def _output_of(outcome: ToolOutcome) -> Any:
    return restore(outcome.original["output"]) if "output" in outcome.original else outcome.result
