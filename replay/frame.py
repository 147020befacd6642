"""Recording calls and steps, or taking their results from the run's history."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from turnlog.projections.cost.usage import USAGE_FIELDS, tokens_of
from turnlog.replay.effects import Call, Logic
from turnlog.replay.errors import CapabilityDriftError, RunLogError, StepFailedError, ToolCallFailedError, describe
from turnlog.replay.history import PastStep, Payload
from turnlog.replay.journal import Journal, as_recorded, digest
from turnlog.schemas import run_events as events
from turnlog.schemas.ids import new_id
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.payloads.manifests import hash_of

_TASKS: dict[events.Role, events.TaskKind] = {"planner": "plan", "orchestrator": "orchestrate", "fixer": "fix_step"}
_WORKERS: dict[events.StepKind, events.Role] = {
    "ai.generate": "worker.ai-generate",
    "code.run": "worker.code-run",
    "tool.call": "worker.tool-call",
    "decision": "worker.code-run",
}

_innermost: ContextVar["Frame | None"] = ContextVar("turnlog_frame", default=None)

Body = Callable[["Frame"], Any]


@dataclass(eq=False)
class Frame:
    """The run itself, or one session in it. Each attempt of a step is a session."""

    journal: Journal
    parent: "Frame | None" = None
    session_id: str | None = None
    step_path: str | None = None
    _usage: Counter[str] = field(default_factory=Counter)
    _turn: int = 0
    _step_names: set[str] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def innermost(self) -> "Frame":
        """Code inside a step may use an outer handle, and is still in that step."""
        frame = inner = _innermost.get()
        while frame and frame is not self:
            frame = frame.parent
        return inner if frame and inner else self

    def _place(self, call_key: str | None = None) -> Any:
        fields = {"stepPath": self.step_path, "sessionId": self.session_id, "callKey": call_key}
        return {name: value for name, value in fields.items() if value}

    def model_call(
        self, call: Callable[[], Any], model: events.Model, messages: Sequence[Any], system: Any, tools: Sequence[Any]
    ) -> Logic[events.ModelResponse]:
        prompt = as_recorded({"system": system, "messages": messages, "tools": tools})
        prompt_hash = hash_of(capture(prompt))
        key = digest([prompt_hash, model])
        with self._lock:
            turn = self._turn = self._turn + 1
        if (past := self.journal.history.take(self.session_id, key)) and past.succeeded:
            response: events.ModelResponse = past.succeeded["response"]
        else:
            offered = [
                events.OfferedTool(toolName=_tool_name(tool), schemaHash=digest(tool)) for tool in prompt["tools"]
            ]
            request = events.ModelRequest(
                model=model["modelId"], system=system, messages=prompt["messages"], tools=offered
            )
            common = self._place(key) | {"turn": turn, "callId": new_id()}
            self.journal.write("harness.model.called", common | {"promptHash": prompt_hash, "request": request})
            response = as_recorded((yield Call(call)))
            if not isinstance(response, dict):
                raise RunLogError('a model call must return an object such as {"text": ..., "usage": {...}}')
            yield from self.journal.commit(events.MODEL_RESPONDED, common | {"model": model, "response": response})
        with self._lock:
            self._usage.update(dict(zip(USAGE_FIELDS, tokens_of(response.get("usage"))[0], strict=True)))
        return response

    def tool_call(self, name: str, args: Any, call: Callable[[], Any], call_id: str | None) -> Logic[Any]:
        return self._tool_call(name, args, call_id, lambda _: args, lambda _: _returned_by(call))

    def sub_run(self, workflow_id: str, input: Any, execute: Callable[[str], Logic[Any]]) -> Logic[Any]:
        args = {"workflowId": workflow_id, "input": input}

        def reserve(earlier: Payload | None) -> Payload:
            # A fork must not go on with its origin's sub-run.
            own = earlier and "inheritedFrom" not in earlier and earlier["args"]["subRunId"]
            return args | {"subRunId": own or f"run_{new_id()}"}

        def run(reserved: Payload) -> Logic[Payload]:
            return {"runId": reserved["subRunId"], "output": (yield from execute(reserved["subRunId"]))}

        return (yield from self._tool_call("run_workflow", args, None, reserve, run, reserves=True))["output"]

    def _tool_call(
        self,
        name: str,
        args: Any,
        call_id: str | None,
        recorded_args: Callable[[Payload | None], Any],
        run: Callable[[Any], Logic[Any]],
        *,
        reserves: bool = False,
    ) -> Logic[Any]:
        key, journal = digest([name, args]), self.journal
        past = journal.history.take(self.session_id, key)
        if past and past.succeeded:
            return past.succeeded["result"]
        if past and past.failed:
            raise ToolCallFailedError(f"the tool {name}", past.failed["error"])
        common = self._place(key) | {"callId": past.started["callId"] if past else call_id or new_id()}
        caller = {"caller": "model", "turn": self._turn} if call_id else {"caller": "code"}
        started = common | caller | {"toolName": name, "args": recorded_args(past.started if past else None)}
        if reserves:
            yield from journal.commit("harness.tool_call.started", started)
        else:
            journal.write("harness.tool_call.started", started)
        start = time.perf_counter()
        try:
            result = as_recorded((yield from run(started["args"])))
        except RunLogError:
            raise
        except Exception as error:
            yield from journal.commit(
                "harness.tool_call.failed", common | {"error": describe(error), "durationMs": _since(start)}
            )
            raise ToolCallFailedError(f"the tool {name}", describe(error)) from error
        yield from journal.commit(
            "harness.tool_call.succeeded", common | {"result": result, "durationMs": _since(start)}
        )
        return result

    def session(self, role: events.Role, body: Body, manifest: Mapping[str, Any] | None) -> Logic[Any]:
        if role not in _TASKS:
            raise RunLogError(f"a session's role is one of {list(_TASKS)}; workers' sessions come with `step`")
        key, manifest = digest(["session", role]), as_recorded(self.journal.manifest if manifest is None else manifest)
        past = self.journal.history.take(self.session_id, key)
        if past and "inheritedFrom" not in past.started and digest(past.started["manifest"]) != digest(manifest):
            raise CapabilityDriftError(self.journal.run_id, past.started["manifest"], manifest)
        if past and past.succeeded:
            return past.succeeded["output"]
        if past and past.failed:
            raise StepFailedError(f"the {role} session", past.failed["error"])
        inner = Frame(self.journal, self, past.started["callId"] if past else new_id(), self.step_path)
        common = self._place(key) | {"callId": inner.session_id}
        if not past:
            inner._start_session(common, role, _TASKS[role], manifest)
        try:
            output = yield from inner._run(body)
        except RunLogError:
            raise
        except Exception as error:
            yield from self.journal.commit("harness.session.failed", inner._failure(common, error))
            raise StepFailedError(f"the {role} session", describe(error)) from error
        yield from self.journal.commit("harness.session.completed", inner._completion(common) | {"output": output})
        return output

    def step(self, name: str, body: Body, kind: events.StepKind, input: Any, attempts: int) -> Logic[Any]:
        if kind not in _WORKERS or attempts < 1 or not name:
            raise RunLogError(f"a step needs a name, at least one attempt, and a kind out of {list(_WORKERS)}")
        path, input_hash = f"{self.step_path}.{name}" if self.step_path else name, digest(input)
        with self._lock:
            if name in self._step_names:
                raise RunLogError(
                    f"the step {path!r} comes twice, so a resume could not tell which is which; number them"
                )
            self._step_names.add(name)
        past = self.journal.history.steps[self.session_id, path]
        if past.attempt is None:
            self.journal.write("StepScheduled", self._place() | {"stepPath": path, "stepKind": kind})
        elif past.attempt["inputHash"] != input_hash:
            past = PastStep()
        if past.completed:
            return past.completed["output"]
        cause = None
        while past.failures < attempts:
            try:
                return (yield from self._attempt(path, body, kind, input, None if past.failed else past.attempt))
            except RunLogError:
                raise
            except Exception as error:
                cause, past = error, PastStep(failed={"error": describe(error)}, failures=past.failures + 1)
        raise StepFailedError(f"the step {path}", (past.failed or {})["error"]) from cause

    def _attempt(
        self, path: str, body: Body, kind: events.StepKind, input: Any, unfinished: Payload | None
    ) -> Logic[Any]:
        """An attempt that a crash cut short goes on as the same attempt, with the calls that it has made."""
        journal, attempts = self.journal, self.journal.history.attempts
        inner = Frame(journal, self, unfinished["attemptSessionId"] if unfinished else new_id(), path)
        attempts[path] += not unfinished
        input_hash, given = digest(input), {} if input is None else {"input": input}
        step = self._place("step") | {
            "stepPath": path,
            "attempt": unfinished["attempt"] if unfinished else attempts[path],
        }
        if not unfinished:
            journal.write(
                "StepAttemptStarted", step | {"attemptSessionId": inner.session_id, "inputHash": input_hash} | given
            )
            inner._start_session(inner._place(), _WORKERS[kind], "execute_step", journal.manifest)
            journal.write("harness.execute_step.started", inner._place() | {"stepKind": kind, "inputHash": input_hash})
        start = time.perf_counter()
        try:
            output = yield from inner._run(body)
        except RunLogError:
            raise
        except Exception as error:
            journal.write("harness.session.failed", inner._failure(inner._place(), error))
            yield from journal.commit("StepFailed", step | {"error": describe(error)})
            raise
        journal.write(
            "harness.execute_step.succeeded",
            inner._place() | {"outputHash": digest(output), "durationMs": _since(start)},
        )
        journal.write("harness.session.completed", inner._completion(inner._place()))
        yield from journal.commit("StepCompleted", step | {"output": output})
        return output

    def _run(self, body: Body) -> Logic[Any]:
        outer = _innermost.set(self)
        try:
            return as_recorded((yield Call(lambda: body(self))))
        finally:
            _innermost.reset(outer)

    def _start_session(self, place: Payload, role: events.Role, task: events.TaskKind, manifest: Any) -> None:
        journal = self.journal
        started = events.SessionStarted(
            runId=journal.run_id,
            role=role,
            task={"kind": task},
            manifest=manifest,
            manifestHash=hash_of(capture(manifest)),
        )
        journal.write("harness.session.started", {**place, **started, **journal.origin_fields()})

    def _completion(self, place: Payload) -> Payload:
        return place | {"runId": self.journal.run_id, "usage": {name: self._usage[name] for name in USAGE_FIELDS}}

    def _failure(self, place: Payload, error: Exception) -> Payload:
        return place | {"runId": self.journal.run_id, "error": describe(error)}


def _returned_by(call: Callable[[], Any]) -> Logic[Any]:
    return (yield Call(call))


def _since(start: float) -> float:
    return round(1000 * (time.perf_counter() - start), 3)


def _tool_name(tool: Any) -> str:
    """From a bare name, or a definition in OpenAI's or Anthropic's form."""
    if isinstance(tool, dict):
        return _tool_name(tool.get("function") or tool.get("name") or tool.get("toolName") or tool.get("type"))
    return str(tool)
