"""A run from its start, or from where it was left, to its end or its next wait; and a run inside another one."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from turnlog.replay.effects import Apart, Logic, pause
from turnlog.replay.engine.calls import make_call, tool_request, tool_result
from turnlog.replay.engine.execution import Execution
from turnlog.replay.engine.frame import Frame, Tally
from turnlog.replay.engine.ordering.matching import Request, Wait
from turnlog.replay.engine.steps import Body, output_of
from turnlog.replay.engine.suspension import wait_or_suspend, waiting
from turnlog.replay.engine.waits import refuse_inside_a_call, withdraw_approvals
from turnlog.replay.errors import Halt, RunFailedError, RunLogError, RunSuspended
from turnlog.replay.forking import fork
from turnlog.replay.record.claiming import Standing, Terms, claim
from turnlog.replay.record.failures import describe
from turnlog.replay.record.history import History
from turnlog.replay.record.journal import Journal
from turnlog.replay.record.lease import LeaseLostError
from turnlog.replay.record.operations import Payload
from turnlog.replay.record.values import as_recorded
from turnlog.schemas.ids import new_id
from turnlog.schemas.meanings.ownership import RUN_RELEASED, RUN_SUSPENDED
from turnlog.schemas.times import to_iso, to_microseconds

# A release only saves the next owner the rest of the lease, so an interrupted process does not wait long for it.
_RELEASE_TIMEOUT_S = 2
_UNWINDING_S = 1.0


def execute(
    journal: Journal, terms: Terms, agent: Body, check_parent: Callable[[], object] | None = None
) -> Logic[Any]:
    """Return the run's output, whether this process or another one takes the run to its end."""
    while True:
        standing = yield from claim(journal, terms)
        if standing.status == "completed" and not terms.is_hosted:
            return standing.ending.get("output")
        execution = Execution(journal, terms, standing, check_parent)
        try:
            if standing.status == "completed":
                return (yield from _replay_completed(execution, agent))
            return (yield from _execute_as_owner(execution, standing, agent))
        except LeaseLostError:
            if terms.is_hosted or not terms.wait:
                raise
        finally:
            execution.close()


def _replay_completed(execution: Execution, agent: Body) -> Logic[Any]:
    """Run the agent over its record, which answers all that it asks for."""
    history = yield from execution.journal.reading(execution.journal.read_history)
    execution.replay(history)
    with suppress(Halt):
        return (yield Apart(output_of(agent, Frame(execution, history.root, None, Tally())), execution.halt))
    assert execution.halted_by
    raise execution.halted_by


def _load_history(execution: Execution, standing: Standing) -> Logic[Frame]:
    """Return the frame in which the agent is to run."""
    history = History()
    if standing.head > 1:  # a new run has only its claim
        history = yield from execution.journal.reading(execution.journal.read_history)
    if standing.status == "failed" or _retries_unrecorded_calls(execution.terms, history):
        execution.write("RunRetried", {})
        history.add("RunRetried", {})
    execution.replay(history)
    return Frame(execution, history.root, None, Tally())


def _retries_unrecorded_calls(terms: Terms, history: History) -> bool:
    kinds = {each.kind for each in history.operations.values() if each.outcome and each.outcome.get("unrecorded")}
    if terms.is_hosted:
        # A framework's run is retried without anyone asking for that, which must not repeat a side effect.
        return kinds == {"model"}
    return terms.retry and bool(kinds)


def _execute_as_owner(execution: Execution, standing: Standing, agent: Body) -> Logic[Any]:
    root = None
    try:
        root = yield from _load_history(execution, standing)
        _label(execution)
        output = yield Apart(output_of(agent, root), execution.halt)
    except GeneratorExit:
        raise
    except BaseException as error:
        if root and isinstance(error, Exception) and not isinstance(error, RunLogError):
            yield from _fail(execution, error)
        execution.halt(error)
        # An interrupt or a cancellation from outside comes before the reason for which the agent was being halted.
        if not isinstance(error, Exception | Halt | BaseExceptionGroup):
            execution.halted_by = error
    if execution.halted_by:
        yield from _let_go_unfinished(execution, execution.halted_by)
        raise execution.halted_by
    withdraw_approvals(execution)
    yield from execution.let_go("RunCompleted", {"output": output})
    return output


def _label(execution: Execution) -> None:
    """Write the labels that this execution was given, unless the run has them already."""
    history = execution.history
    labels = execution.terms.labels.laid_over(history.labels)
    if labels != history.labels:
        execution.journal.label(execution.terms.labels)
        history.labels = labels


def _fail(execution: Execution, error: Exception) -> Logic[None]:
    yield from execution.drain(execution.history.root)
    description = describe(error)
    yield from execution.let_go("RunFailed", {"error": description})
    raise RunFailedError(f"the run {execution.journal.run_id!r}", description) from error


def _let_go_unfinished(execution: Execution, reason: BaseException) -> Logic[None]:
    run_id = execution.journal.run_id
    if isinstance(reason, RunSuspended):
        payload = {
            "approvals": [each.interrupt_id for each in reason.approvals if each.run_id == run_id],
            "wakeAt": _wake_time_of(reason),
        }
        yield from execution.let_go(RUN_SUSPENDED, payload)
        return
    if execution.lease.failure:
        return
    if isinstance(reason, Exception | Halt):
        yield from execution.drain(execution.history.root)
    release: Payload = {"reason": type(reason).__name__}
    if execution.terms.is_hosted and not isinstance(reason, Exception):
        # A framework that is being cancelled may cancel its calls before it lets us know, or only after.
        release["cutOff"] = True
        give_up_at = time.monotonic() + _UNWINDING_S
        while _is_any_call_under_way(execution) and time.monotonic() < give_up_at:
            yield pause(_UNWINDING_S / 100)
    # A call that is under way keeps the rest of the lease, in which to record its result.
    if not _is_any_call_under_way(execution):
        with suppress(RunLogError):
            yield from execution.let_go(RUN_RELEASED, release, _RELEASE_TIMEOUT_S)


def _is_any_call_under_way(execution: Execution) -> bool:
    with execution.lock:
        return any(request.is_being_made for request in execution.busy_requests())


def sub_run(frame: Frame, workflow_id: str, agent: Body, input: Any) -> Logic[Any]:
    """Return the output of a run of its own, which the frame's run records as a tool call."""
    args = {"workflowId": workflow_id, "input": input}
    request = tool_request(frame, "run_workflow", args, None, repeatable=False)
    request.has_readers = True

    def code(run_id: str) -> Logic[Payload]:
        output = yield from _execute_sub_run(frame, request, run_id, agent, as_recorded(input))
        return {"result": {"runId": run_id, "output": output}}

    def make() -> Logic[None]:
        run_id = yield from _sub_run_id(frame, request)
        frame.start(request, {"args": request.fields["args"] | {"subRunId": run_id}})
        yield from make_call(frame, request, code(run_id))

    return tool_result(request, (yield from frame.perform(request, make)))["output"]


def _sub_run_id(frame: Frame, request: Request) -> Logic[str]:
    """A later try goes on with the same sub-run, whose finished calls stay. A fork goes on with a fork of it."""
    earlier = frame.reuse.earlier_try(request)
    if earlier and "inheritedFrom" not in earlier.started:
        return str(earlier.started["args"]["subRunId"])
    journal = replace(frame.execution.journal, run_id=f"run_{new_id()}")
    if earlier:
        yield from journal.reading(lambda: _fork_whole(journal, earlier.started["args"]["subRunId"]))
    return journal.run_id


def _fork_whole(journal: Journal, origin_id: str) -> None:
    if head := journal.log.last_sequence_number(origin_id):
        fork(journal, origin_id, head, has_own_manifest=True)


def _execute_sub_run(frame: Frame, request: Request, run_id: str, agent: Body, input: Any) -> Logic[Any]:
    parent = frame.execution
    journal = replace(parent.journal, run_id=run_id)
    root_run_id = parent.terms.root_run_id or parent.journal.run_id
    terms = replace(
        parent.terms,
        wait=True,
        is_hosted=False,
        input=input,
        parent_run_id=parent.journal.run_id,
        root_run_id=root_run_id,
        labels=parent.history.labels,
    )
    standing = Standing(journal.log, run_id)

    def ready_at() -> str | None:
        return standing.schedule["dueAt"] if standing.is_due else None

    while True:
        try:
            return (yield from execute(journal, terms, agent, lambda: parent.check(frame.section)))
        except RunSuspended as suspended:
            wait = Wait(ready_at, _wake_time_of(suspended), suspended.approvals, standing.refresh)
        refuse_inside_a_call(frame)
        with waiting(parent, request, wait):
            yield from wait_or_suspend(frame, wait)


def _wake_time_of(suspended: RunSuspended) -> str | None:
    return to_iso(to_microseconds(suspended.wake_at)) if suspended.wake_at else None
