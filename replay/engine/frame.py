"""The course that every operation takes: it is matched, made unless the history has it, and handed back in its turn."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from turnlog.replay.effects import GiveWay, Logic
from turnlog.replay.engine.execution import Execution
from turnlog.replay.engine.ordering.branches import Branch, current_branch, marks_of_this_branch
from turnlog.replay.engine.ordering.matching import Request, strayed
from turnlog.replay.engine.reusing import Reuse
from turnlog.replay.errors import Halt, RecordedError, RunLogError
from turnlog.replay.record.failures import blame, describe, revive
from turnlog.replay.record.operations import ROW_TYPES, Kind, Moment, Operation, Payload, Section
from turnlog.schemas.meanings.run_events import CALL_REUSED, Error

T = TypeVar("T")

# An operation that the agent once cancelled is held back for as long as then, and this much more.
_CANCEL_PATIENCE_S = 5.0
_MAX_EARLIER_WORK_S = 300
_NOTABLE_IDLE_S = 0.1
_REUSE_OMITS = ("manifest", "manifestHash", "task")
_RETRY_REMEDY = "Mend what it returns; `execute(…, retry=True)` then calls it again."

running_frame: ContextVar["Frame | None"] = ContextVar("turnlog_frame", default=None)
"""The innermost frame whose code is running in this thread or task."""


@dataclass
class Tally:
    """What a harness session counts, including the calls that its tools make."""

    usage: Counter[str] = field(default_factory=Counter)
    turns: int = 0
    step_names: set[str] = field(default_factory=set)


class Frame:
    """A section while its code runs: the agent, an attempt of a step, a harness session, or a call."""

    def __init__(self, execution: Execution, section: Section, step_path: str | None, tally: Tally) -> None:
        self.execution = execution
        self.section = section
        self.step_path = step_path
        self.tally = tally
        self.reuse = Reuse(execution, section)
        self._own_branch: Branch | None = None
        self._own_request: Request | None = None
        self._entered_at = time.monotonic()
        self._served_at: WeakKeyDictionary[Branch, float] = WeakKeyDictionary()
        self._last_failures: WeakKeyDictionary[Branch, str] = WeakKeyDictionary()

    def innermost(self) -> "Frame":
        """Return the frame that the calling code is in, since code inside a step may use an outer handle."""
        running = running_frame.get()
        return running if running and self.section in running.section.lineage() else self

    def inside(self, request: Request, step_path: str | None = None, tally: Tally | None = None) -> "Frame":
        """Return the frame for the code of a request that has been started."""
        assert request.operation and request.operation.inner
        request.operation.inner.is_closed = False
        return Frame(self.execution, request.operation.inner, step_path or self.step_path, tally or self.tally)

    def place(self) -> Payload:
        """Return the fields that say where in the run an event of this frame belongs."""
        fields = {"stepPath": self.step_path, "sessionId": self.section.id}
        return {name: value for name, value in fields.items() if value}

    def run(self, code: Logic[T]) -> Logic[T]:
        """Run the frame's own code. Raises Halt if the code has been halted, whatever it made of that."""
        self._own_branch = current_branch()
        outer = running_frame.set(self)
        try:
            try:
                result = yield from code
            except RunLogError:
                raise
            except Exception as error:
                if self.section.was_halted or self.execution.halted_by:
                    raise Halt from error
                self._refuse_early_end(f"the exception {error!r:.200}")
                raise
            if self.section.was_halted:
                raise Halt
            self._refuse_early_end("its end")
            return result
        finally:
            running_frame.reset(outer)
            self.execution.close_section(self.section)

    def _refuse_early_end(self, ending: str) -> None:
        with self.execution.lock:
            skipped = self.execution.matcher.next_in_sequence(self.section)
        if skipped:
            raise strayed(self.execution.journal.run_id, skipped, ending)

    def guarded(self, logic: Logic[T]) -> Logic[T]:
        """Run a method of the handle. Whatever keeps the run from being recorded stops the whole execution."""
        try:
            return (yield from logic)
        except (Halt, asyncio.CancelledError, GeneratorExit):
            if self.execution.halted_by:
                self.section.was_halted = True
            raise
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, RunLogError):
                raise
            self.execution.halt(error)
            self.section.was_halted = True
            if isinstance(error, RunLogError):
                raise Halt from error
            raise

    def request(self, kind: Kind, fields: Payload) -> Request:
        """Return the request for an operation whose start would have these fields, which may name their `branch`."""
        branch = current_branch()
        fields = self.place() | fields
        has_effect = kind in ("tool", "step") and not fields.get("repeatable")
        if branch is not self._own_branch and "branch" not in fields:
            fields["branch"] = [] if kind == "step" else marks_of_this_branch()
        with self.execution.lock:
            own_served_at = self._served_at.get(self._own_branch or branch, self._entered_at)
            idle_s = time.monotonic() - self._served_at.get(branch, own_served_at)
            around = self._own_request
            failed_id = self._last_failures.pop(branch, None) if has_effect else None
        if failed_id:
            fields["afterFailure"] = failed_id
        if idle_s > _NOTABLE_IDLE_S:
            fields["idleMs"] = round(1000 * idle_s)
        # A task knows which step it is in, but a thread that was given an outer handle does not.
        if around and around.is_being_made and around.operation and isinstance(branch, threading.Thread):
            fields["during"] = around.operation.id
        loop = branch.get_loop() if isinstance(branch, asyncio.Task) else None
        return Request(kind, self.section, fields, loop=loop)

    def perform(self, request: Request, make: Callable[[], Logic[None]]) -> Logic[Payload]:
        """Return the payload of the operation's end, in its turn. `make` starts and ends it, if the history has not."""
        opened_at = time.monotonic()
        try:
            yield from self._match(request)
            if request.operation is None or request.operation.outcome is None:
                yield from self._admit(request)
                if not self._take_earlier_outcome(request):
                    yield from make()
                    yield from self.wait_until_recorded(request)
            return (yield from self._deliver(request))
        except asyncio.CancelledError as error:
            self._note_cancellation(request, error, opened_at)
            raise
        finally:
            self._leave(request)

    def wait_until_recorded(self, request: Request) -> Logic[None]:
        """Wait until what the request has written is durable, or is stored if others are to read it."""
        if request.has_readers:
            return self.execution.wait_until_stored(self.section)
        return self.execution.wait_until_durable(self.section)

    def start(self, request: Request, fields: Payload | None = None) -> Operation:
        """Write the request's start. An operation that was cut off or is tried again keeps its ids."""
        with self.execution.lock:
            self.execution.check(self.section)
            return self._record_start(request, ROW_TYPES[request.kind].started, request.fields | (fields or {}))

    def end(self, request: Request, fields: Payload, **columns: Any) -> None:
        """Write the request's end, which is a failure if the fields have `error`."""
        assert request.operation
        types = ROW_TYPES[request.kind]
        event_type = types.failed if "error" in fields else types.succeeded
        names = ("operationId", "callKey", "callId", "sessionId", "stepPath", "attempt", "turn")
        ids = {name: value for name, value in request.operation.started.items() if name in names}
        with self.execution.lock:
            operation = self.execution.record(event_type, ids | fields, **columns)
            if operation.outcome is not None:
                self.execution.turnstile.line_up(operation)

    def failure_of(self, request: Request, error: Exception) -> Payload:
        """Return the fields with which a request ends whose code has raised, and keep the exception for its caller."""
        request.error = error
        description = describe(error)
        # A call that is made while another's failure is being handled has that failure as its context.
        with self.execution.lock:
            causes = filter(None, map(self.execution.history.operations.get, description.pop("causedBy", ())))
            inner_causes = [each.id for each in causes if each.lies_in(request.operation)]
        if inner_causes:
            description["causedBy"] = inner_causes
        return {"error": description}

    def _match(self, request: Request) -> Logic[None]:
        execution = self.execution
        with execution.lock:
            execution.check(self.section)
            execution.requests[request] = None
            self.section.has_had_requests = True
            execution.active_at = time.monotonic()
            if "branch" not in request.fields:
                self._own_request = request
            execution.matcher.match(request)
        yield from execution.wait(self.section, request.matched)
        if request.operation and request.operation.cancelled_after_s is not None:
            # The agent is expected to cancel it again, as it does a race's loser or a call that takes too long.
            yield from execution.pause(self.section, request.operation.cancelled_after_s + _CANCEL_PATIENCE_S)

    def _admit(self, request: Request) -> Logic[None]:
        """Code whose own operations are in the record must run for them to be replayed. Other code waits until then."""
        operation = request.operation
        has_inner_record = operation and operation.inner and operation.inner.operations
        if not (has_inner_record or (operation and operation.kind in ("step", "session"))):
            with self.execution.lock:
                admitted = self.execution.turnstile.admit(request)
            yield from self.execution.wait(self.section, admitted)
        yield from self.reuse.await_turn(request)
        yield from self.execution.make_sure_of_lease(self.section)
        request.is_being_made = True
        request.is_another_try = operation is not None

    def _take_earlier_outcome(self, request: Request) -> bool:
        """Give the request the outcome that an earlier attempt has for the same effect, if there is one."""
        with self.execution.lock:
            earlier = self.reuse.outcome_for(request)
            if earlier is None:
                return False
            request.reused = earlier
            fields = {name: value for name, value in request.fields.items() if name not in _REUSE_OMITS}
            operation = self._record_start(request, CALL_REUSED, fields | {"kind": request.kind, "reuses": earlier.id})
            self.execution.turnstile.line_up(operation)
            self.reuse.wake_the_next()
        return True

    def _record_start(self, request: Request, event_type: str, fields: Payload) -> Operation:
        earlier = request.operation
        if earlier:
            # These say which operation it is and whose, so they stay as they first were.
            names = ("operationId", "callKey", "callId", "sessionId", "inputHash", "branch", "during", "idleMs")
            kept = {name: value for name, value in earlier.started.items() if name in names}
            fields = {name: value for name, value in fields.items() if name not in names} | kept
        else:
            operation_id = self.execution.operation_ids.next()
            call_id = {} if request.kind == "step" else {"callId": operation_id}
            fields = {"operationId": operation_id} | call_id | fields
        request.operation = self.execution.record(event_type, fields)
        return request.operation

    def _deliver(self, request: Request) -> Logic[Payload]:
        execution = self.execution
        operation = request.operation
        assert operation and operation.outcome is not None
        with execution.lock:
            turn = execution.turnstile.turn_of(operation)
        yield from execution.wait(self.section, turn)
        spacing_s = execution.spacing_before(_earlier_end_of(request), current_branch())
        if spacing_s is not None:
            if spacing_s:
                yield from execution.pause(self.section, spacing_s)
            yield GiveWay()
            execution.check(self.section)
        if operation.has_failed:
            with execution.lock:
                self._last_failures[current_branch()] = operation.id
        return operation.outcome

    def _note_cancellation(self, request: Request, error: asyncio.CancelledError, opened_at: float) -> None:
        """Record what the agent itself has cancelled, so that a resume holds it back until it is cancelled again."""
        operation = request.operation
        has_stopped = self.execution.halted_by or not self.section.is_live
        if operation is None or (has_stopped and not self._is_cut_off_model_call(request)):
            return
        if request.is_being_made:
            # The time-out that cancelled it may have begun with earlier calls, which a resume passes at once.
            earlier_work_s = min(opened_at - self._entered_at, _MAX_EARLIER_WORK_S)
            waited_ms = round(1000 * (time.monotonic() - opened_at + earlier_work_s))
            description = {"message": "the agent has cancelled it", "causeCode": type(error).__name__}
            self.end(request, {"error": description, "cancelled": True, "waitedMs": waited_ms}, severity="warning")
        elif operation.cancelled_after_s is None and operation.kind != "step":
            with self.execution.lock:
                self.execution.matcher.give_back(operation)

    def _is_cut_off_model_call(self, request: Request) -> bool:
        """It may have been billed. The release of a framework's cancelled run tells a resume not to hold it back."""
        is_cut_off = self.execution.terms.is_hosted and isinstance(self.execution.halted_by, asyncio.CancelledError)
        is_open = request.is_being_made and request.operation is not None and request.operation.outcome is None
        return is_cut_off and is_open and request.kind == "model"

    def _leave(self, request: Request) -> None:
        execution = self.execution
        with execution.lock:
            execution.requests.pop(request, None)
            execution.active_at = time.monotonic()
            self._served_at[current_branch()] = execution.active_at
            if self._own_request is request:
                self._own_request = None
            request.matched.fire()
            execution.turnstile.leave(request)
            # Nothing more is expected of recorded code that has not been run.
            inner = request.operation.inner if request.operation else None
            if inner and inner.operations and not inner.is_closed:
                execution.close_section(inner)


def _earlier_end_of(request: Request) -> Moment | None:
    """Return when the request's outcome first came, or None if that is only now."""
    if request.reused:
        return request.reused.end
    if request.is_being_made or request.operation is None:
        return None
    return request.operation.end


def exception_of(request: Request, description: Error, wrapper: RecordedError | None = None) -> Exception:
    """Return what to raise for a failed request: the wrapper, or else what its code raised, now or on the record."""
    assert request.operation
    error = request.error or revive(description)
    if wrapper:
        wrapper.__cause__ = error
        error = wrapper
    blame(error, request.operation.id, description)
    return error


def refuse_if_unrecorded(request: Request, outcome: Payload, remedy: str = _RETRY_REMEDY) -> None:
    """Raise RunLogError if the request's code has run, but what it returned could not be recorded."""
    if outcome.get("unrecorded") and request.operation:
        raise RunLogError(
            f"{request.operation.description} has been called, but {outcome['error']['message']}. {remedy}"
        )
