"""The handle through which an agent's code makes its calls and steps, and waits."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from turnlog.replay.effects import Logic, drive, drive_async
from turnlog.replay.engine import calls, lifecycle, steps, waits
from turnlog.replay.engine.frame import Frame
from turnlog.replay.record.values import as_recorded
from turnlog.schemas.meanings.run_events import Model, Role, StepKind

P = ParamSpec("P")
T = TypeVar("T")


class _Handle:
    def __init__(self, frame: Frame) -> None:
        self._own_frame = frame

    @property
    def run_id(self) -> str:
        """The id of the run, which is that of its chat."""
        return self._own_frame.execution.journal.run_id

    @property
    def input(self) -> Any:
        """What the run was started with, as JSON gives it back."""
        return as_recorded(self._own_frame.execution.input)

    @property
    def step_path(self) -> str | None:
        """The names of the steps that the calling code is in, joined by dots; None outside any step."""
        return self._frame.step_path

    @property
    def _frame(self) -> Frame:
        return self._own_frame.innermost()

    def _with_handle(self, body: Callable[[Any], Any]) -> steps.Body:
        return lambda frame: body(type(self)(frame))

    def _step(
        self,
        name: str,
        body: Callable[[Any], Any],
        *,
        kind: StepKind = "code.run",
        input: Any = None,
        attempts: int = 3,
        retry_on: steps.RetryOn = Exception,
        backoff: float = 0.2,
        repeatable: bool = False,
    ) -> Logic[Any]:
        """Run `body` with the step's own handle, unless the step has ended before, and return its output.

        The name is unique among the step's siblings. If `body` raises one of `retry_on`, or a call or step in it fails
        with one, it gets up to `attempts` tries in all, after `backoff` seconds and then twice as long each time.
        A later attempt asks its models anew, but gets the results of the tool calls and inner steps that have finished,
        except those that are `repeatable`. Raises StepFailedError after the last attempt.
        """
        retries = steps.Retries(attempts, retry_on, backoff)
        return steps.step(self._frame, name, self._with_handle(body), kind, input, retries, repeatable)

    def _session(
        self, role: Role, body: Callable[[Any], Any], *, manifest: Mapping[str, Any] | None = None
    ) -> Logic[Any]:
        """Run `body` as the `planner`, the `orchestrator` or the `fixer`, and return its output.

        Raises StepFailedError if `body` raises.
        """
        return steps.session(self._frame, role, self._with_handle(body), manifest)

    def _model_call(
        self,
        call: Callable[[], Any],
        *,
        provider: str,
        model: str,
        messages: Sequence[Any],
        system: Any = None,
        tools: Sequence[Any] = (),
        on_chunk: Callable[[Any], Any] | None = None,
    ) -> Logic[Any]:
        """Make the call, unless it has ended before, and return its response in the type that `call` gave it.

        `call` returns a response or a stream of the `openai`, `anthropic` or `google-genai` package, or a dict with
        `text`, `toolCalls` and `usage`. A stream is read to its end before you get it back; meanwhile the chat's
        subscribers get its text, and `on_chunk` each chunk. Raises what `call` has raised, on a resume too.
        """
        named = Model(provider=provider, modelId=model)
        return calls.model_call(self._frame, call, named, messages, system, tools, on_chunk)

    def _tool_call(
        self, name: str, args: Any, call: Callable[[], Any], *, call_id: str | None = None, repeatable: bool = False
    ) -> Logic[Any]:
        """Make the call, unless it has ended before, and return its result as JSON gives it back.

        Give the `call_id` of a call that the model has asked for. Say that a tool is `repeatable` if it only reads, so
        that a step's later attempt calls it again. Inside `call`, `idempotency_key()` is the same on every try. Raises
        ToolCallFailedError if `call` has raised, on a resume too.
        """
        return calls.tool_call(self._frame, name, args, call, call_id, repeatable)

    def _sub_run(self, workflow_id: str, agent: Callable[[Any], Any], *, input: Any = None) -> Logic[Any]:
        """Run `agent` as a run of its own, whose id is stored in this one first, and return its output.

        Raises ToolCallFailedError if that run fails.
        """
        return lifecycle.sub_run(self._frame, workflow_id, self._with_handle(agent), input)

    def _approval(
        self, name: str, details: Any = None, *, timeout: float | timedelta | None = None
    ) -> Logic[waits.Answer]:
        """Ask a person for a decision, and return the answer. Until there is one, `execute` raises RunSuspended.

        The interrupt's id is `name`, and then `name-2` and so on if the run asks again. `details` are shown to the
        person. After `timeout` seconds without an answer, the decision is `timeout`.
        """
        return waits.approval(self._frame, name, details, timeout)

    def _sleep(self, seconds: float | timedelta) -> Logic[None]:
        """Return once that long has passed since the run first came here. Until then, `execute` raises RunSuspended."""
        return waits.sleep(self._frame, seconds)


def _blocking(method: Callable[Concatenate[_Handle, P], Logic[T]]) -> Callable[Concatenate[_Handle, P], T]:
    @wraps(method)
    def call(self: _Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return drive(self._frame.guarded(method(self, *args, **kwargs)))

    return call


def _awaitable(
    method: Callable[Concatenate[_Handle, P], Logic[T]],
) -> Callable[Concatenate[_Handle, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    def call(self: _Handle, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return drive_async(self._frame.guarded(method(self, *args, **kwargs)))

    return call


class Run(_Handle):
    """What `Runs.execute` passes to an agent, and `step` to its body. Give a thread the handle of its step."""

    step = _blocking(_Handle._step)
    session = _blocking(_Handle._session)
    model_call = _blocking(_Handle._model_call)
    tool_call = _blocking(_Handle._tool_call)
    sub_run = _blocking(_Handle._sub_run)
    approval = _blocking(_Handle._approval)
    sleep = _blocking(_Handle._sleep)


class AsyncRun(_Handle):
    """What `Runs.execute_async` passes to an agent: Run's methods, which are awaited and take async functions."""

    step = _awaitable(_Handle._step)
    session = _awaitable(_Handle._session)
    model_call = _awaitable(_Handle._model_call)
    tool_call = _awaitable(_Handle._tool_call)
    sub_run = _awaitable(_Handle._sub_run)
    approval = _awaitable(_Handle._approval)
    sleep = _awaitable(_Handle._sleep)
