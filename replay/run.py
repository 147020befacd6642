"""The handle through which an agent's code makes its calls and steps."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from turnlog.replay.effects import Logic, drive, drive_async
from turnlog.replay.execution import execute
from turnlog.replay.frame import Body, Frame
from turnlog.replay.journal import Journal
from turnlog.schemas.run_events import ModelResponse, Role, StepKind

P = ParamSpec("P")
T = TypeVar("T")


class _Handle:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    @property
    def run_id(self) -> str:
        return self._frame.journal.run_id

    @property
    def step_path(self) -> str | None:
        return self._frame.innermost().step_path

    def _with_handle(self, body: Callable[[Any], Any]) -> Body:
        return lambda frame: body(type(self)(frame))

    def _step(
        self,
        name: str,
        body: Callable[[Any], Any],
        *,
        kind: StepKind = "code.run",
        input: Any = None,
        attempts: int = 3,
    ) -> Logic[Any]:
        """Run `body` with the step's own handle, unless the step has finished before with this `input`."""
        return self._frame.innermost().step(name, self._with_handle(body), kind, input, attempts)

    def _session(
        self, role: Role, body: Callable[[Any], Any], *, manifest: Mapping[str, Any] | None = None
    ) -> Logic[Any]:
        """Run `body` as the planner, the orchestrator or the fixer."""
        return self._frame.innermost().session(role, self._with_handle(body), manifest)

    def _model_call(
        self,
        call: Callable[[], Any],
        *,
        provider: str,
        model: str,
        messages: Sequence[Any],
        system: Any = None,
        tools: Sequence[Any] = (),
    ) -> Logic[ModelResponse]:
        """Make the call, unless this prompt has been answered before. It returns `text`, `toolCalls` and `usage`."""
        return self._frame.innermost().model_call(
            call, {"provider": provider, "modelId": model}, messages, system, tools
        )

    def _tool_call(self, name: str, args: Any, call: Callable[[], Any], *, call_id: str | None = None) -> Logic[Any]:
        """Make the call, unless it has ended before. Give the `call_id` of a call that the model asked for."""
        return self._frame.innermost().tool_call(name, args, call, call_id)

    def _sub_run(self, workflow_id: str, agent: Callable[[Any], Any], *, input: Any = None) -> Logic[Any]:
        """Run `agent` as a run of its own, whose id is stored in this one first."""
        parent = self._frame.journal

        def start(run_id: str) -> Logic[Any]:
            journal = Journal(parent.writer, parent.log, run_id, parent.manifest, parent.timeout_s, parent.run_id)
            return execute(journal, self._with_handle(agent), retry=True)

        return self._frame.innermost().sub_run(workflow_id, input, start)


def _blocking(logic: Callable[Concatenate[_Handle, P], Logic[T]]) -> Callable[Concatenate[_Handle, P], T]:
    return wraps(logic)(lambda self, /, *args, **kwargs: drive(logic(self, *args, **kwargs)))


def _awaitable(
    logic: Callable[Concatenate[_Handle, P], Logic[T]],
) -> Callable[Concatenate[_Handle, P], Coroutine[Any, Any, T]]:
    return wraps(logic)(lambda self, /, *args, **kwargs: drive_async(logic(self, *args, **kwargs)))


class Run(_Handle):
    """A thread must be given the handle of the step that it works for."""

    step = _blocking(_Handle._step)
    session = _blocking(_Handle._session)
    model_call = _blocking(_Handle._model_call)
    tool_call = _blocking(_Handle._tool_call)
    sub_run = _blocking(_Handle._sub_run)


class AsyncRun(_Handle):
    step = _awaitable(_Handle._step)
    session = _awaitable(_Handle._session)
    model_call = _awaitable(_Handle._model_call)
    tool_call = _awaitable(_Handle._tool_call)
    sub_run = _awaitable(_Handle._sub_run)
