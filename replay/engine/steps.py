"""Steps, with their attempts, and harness sessions."""

# Without this, each call would evaluate the annotations of its inner functions, which is slow for a generic alias.
from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from turnlog.projections.cost.usage import USAGE_FIELDS
from turnlog.replay.effects import Call, Logic
from turnlog.replay.engine.calls import milliseconds_since
from turnlog.replay.engine.frame import Frame, Tally, exception_of, refuse_if_unrecorded
from turnlog.replay.engine.ordering.matching import Request
from turnlog.replay.errors import CapabilityDriftError, RunLogError, StepFailedError
from turnlog.replay.record.failures import causes_of, describe
from turnlog.replay.record.journal import has_drifted, manifest_fields
from turnlog.replay.record.operations import Payload
from turnlog.replay.record.values import UnrecordableError, as_recorded, digest, has_sets
from turnlog.schemas.ids import new_id
from turnlog.schemas.meanings.run_events import Role, StepKind, TaskKind

Body = Callable[[Frame], Any]
"""The agent's code for a frame."""
RetryOn = type[BaseException] | tuple[type[BaseException], ...] | Callable[[BaseException], bool]
"""The exceptions after which a step is tried again: classes as in an `except` clause, or a test."""

_MAX_BACKOFF_S = 60
_MAX_DOUBLINGS = 30
_TASKS: dict[Role, TaskKind] = {"planner": "plan", "orchestrator": "orchestrate", "fixer": "fix_step"}
_WORKERS: dict[StepKind, Role] = {
    "ai.generate": "worker.ai-generate",
    "code.run": "worker.code-run",
    "tool.call": "worker.tool-call",
    "decision": "worker.code-run",
}


@dataclass(frozen=True)
class Retries:
    """When a step whose attempt has failed gets another one."""

    attempts: int
    retry_on: RetryOn
    backoff_s: float

    def allow(self, error: Exception, failures: int) -> bool:
        """Return whether another attempt follows this failure, which `failures` includes."""
        if failures >= self.attempts:
            return False
        if isinstance(self.retry_on, type | tuple):
            return any(isinstance(cause, self.retry_on) for cause in causes_of(error))
        return any(map(self.retry_on, causes_of(error)))

    def delay_s(self, failures: int) -> float:
        """Return how long to wait after so many failures."""
        doubled_s: float = self.backoff_s * 2 ** min(failures - 1, _MAX_DOUBLINGS)
        return min(doubled_s, max(_MAX_BACKOFF_S, self.backoff_s))


def output_of(body: Body, frame: Frame) -> Logic[Any]:
    """Run the agent's code for a frame, and return its output as it is recorded."""

    def code() -> Logic[Any]:
        return as_recorded((yield Call(lambda: body(frame))))

    return (yield from frame.run(code()))


def step(
    frame: Frame, name: str, body: Body, kind: StepKind, input: Any, retries: Retries, repeatable: bool
) -> Logic[Any]:
    """Return the step's output. Raises StepFailedError after its last attempt."""
    if kind not in _WORKERS or retries.attempts < 1 or retries.backoff_s < 0 or not name:
        raise RunLogError(
            f"a step needs a name, at least one attempt, a backoff of 0 or more, and a kind out of {list(_WORKERS)}"
        )
    path = f"{frame.step_path}.{name}" if frame.step_path else name
    with frame.execution.lock:
        if name in frame.tally.step_names:
            raise RunLogError(f"the step {path!r} comes twice, so a resume could not tell which is which; number them")
        frame.tally.step_names.add(name)
    fields: Payload = {"callKey": "step", "stepPath": path, "inputHash": digest(input)}
    if input is not None:
        fields["input"] = as_recorded(input)
    # Such a step may ask its model directly, and a later attempt needs a new answer.
    if repeatable or kind == "ai.generate":
        fields["repeatable"] = True
    request = frame.request("step", fields)
    request.has_sets = has_sets(input)
    outcome = yield from frame.perform(request, lambda: _attempts(frame, request, body, kind, retries))
    if "error" in outcome:
        refuse_if_unrecorded(request, outcome)
        raise _step_failure(request, outcome)
    return as_recorded(outcome["output"])


def _step_failure(request: Request, failed: Payload) -> Exception:
    wrapper = StepFailedError(f"the step {request.fields['stepPath']}", failed["error"])
    return exception_of(request, failed["error"], wrapper)


def _attempts(frame: Frame, request: Request, body: Body, kind: StepKind, retries: Retries) -> Logic[None]:
    execution = frame.execution
    if request.operation is None:
        execution.write("StepScheduled", frame.place() | {"stepPath": request.fields["stepPath"], "stepKind": kind})
    elif request.operation.inner is None and request.operation.failures >= retries.attempts:
        # Release 0.1.0 did not mark the last attempt, and the code may allow fewer by now.
        raise _step_failure(request, request.operation.started)
    while request.operation is None or request.operation.outcome is None:
        # An attempt that a crash has cut short goes on as the same attempt, with the calls that it has made.
        if request.operation is None or request.operation.inner is None:
            if request.operation and request.operation.failures:
                yield from execution.pause(frame.section, retries.delay_s(request.operation.failures))
                yield from execution.make_sure_of_lease(frame.section)
            _start_attempt(frame, request, kind)
        yield from _attempt(frame, request, body, retries)


def _start_attempt(frame: Frame, request: Request, kind: StepKind) -> None:
    execution = frame.execution
    path = request.fields["stepPath"]
    with execution.lock:
        frame.start(request, {"attempt": execution.history.attempts[path] + 1, "attemptSessionId": new_id()})
    place = frame.inside(request, path).place()
    session_fields = _session_fields(frame, _WORKERS[kind], "execute_step", execution.journal.manifest)
    execution.write("harness.session.started", place | session_fields)
    execution.write(
        "harness.execute_step.started", place | {"stepKind": kind, "inputHash": request.fields["inputHash"]}
    )


def _attempt(frame: Frame, request: Request, body: Body, retries: Retries) -> Logic[None]:
    assert request.operation
    execution = frame.execution
    inner = frame.inside(request, request.fields["stepPath"], Tally())
    start = time.perf_counter()
    try:
        output = yield from output_of(body, inner)
        succeeded = {"outputHash": digest(output), "durationMs": milliseconds_since(start)}
        execution.write("harness.execute_step.succeeded", inner.place() | succeeded)
        execution.write("harness.session.completed", inner.place() | _completion_fields(inner))
        frame.end(request, {"output": output})
    except UnrecordableError as error:
        frame.end(request, {"error": describe(error), "final": True, "unrecorded": True})
    except RunLogError:
        raise
    except Exception as error:
        yield from execution.drain(inner.section)
        failure = frame.failure_of(request, error)
        is_final = not retries.allow(error, request.operation.failures + 1)
        execution.write("harness.session.failed", inner.place() | {"runId": execution.journal.run_id} | failure)
        frame.end(request, failure | {"final": is_final})


def session(frame: Frame, role: Role, body: Body, manifest: Mapping[str, Any] | None) -> Logic[Any]:
    """Return the harness session's output. Raises StepFailedError if its body raises."""
    if role not in _TASKS:
        raise RunLogError(f"a session's role is one of {list(_TASKS)}; workers' sessions come with `step`")
    journal = frame.execution.journal
    manifest = as_recorded(journal.manifest if manifest is None else manifest)
    fields = {"callKey": digest(["session", role])} | _session_fields(frame, role, _TASKS[role], manifest)
    request = frame.request("session", fields)

    def make() -> Logic[None]:
        _refuse_drift(frame, request)
        if request.operation is None:
            frame.start(request)
        inner = frame.inside(request, tally=Tally())
        try:
            output = yield from output_of(body, inner)
        except RunLogError:
            raise
        except Exception as error:
            yield from frame.execution.drain(inner.section)
            frame.end(request, {"runId": journal.run_id} | frame.failure_of(request, error))
        else:
            frame.end(request, _completion_fields(inner) | {"output": output})

    outcome = yield from frame.perform(request, make)
    _refuse_drift(frame, request)
    if "error" in outcome:
        raise exception_of(request, outcome["error"], StepFailedError(f"the {role} session", outcome["error"]))
    return as_recorded(outcome["output"])


def _refuse_drift(frame: Frame, request: Request) -> None:
    started = request.operation.started if request.operation else {}
    if "manifest" not in started or "inheritedFrom" in started:
        return
    if has_drifted(started["manifest"], started.get("manifestHash"), request.fields["manifest"]):
        raise CapabilityDriftError(frame.execution.journal.run_id, started["manifest"], request.fields["manifest"])


def _session_fields(frame: Frame, role: Role, task: TaskKind, manifest: Any) -> Payload:
    fields: Payload = {"runId": frame.execution.journal.run_id, "role": role, "task": {"kind": task}}
    if parent_run_id := frame.execution.terms.parent_run_id:
        fields["parentRunId"] = parent_run_id
    return fields | manifest_fields(manifest)


def _completion_fields(frame: Frame) -> Payload:
    usage = {name: frame.tally.usage[name] for name in USAGE_FIELDS}
    return {"runId": frame.execution.journal.run_id, "usage": usage}
