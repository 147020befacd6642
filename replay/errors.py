"""What executing a run, or answering an approval, can raise."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from turnlog.schemas import TurnlogError
from turnlog.schemas.meanings.run_events import Error
from turnlog.schemas.payloads.manifests import differences


class RunLogError(TurnlogError):
    """The run cannot be recorded or resumed. It has not failed: no step is retried, and it can be executed again."""


class RunEndedError(TurnlogError):
    """A framework's agent has outlived the part of a run that it had joined, so it can make no further call."""

    def __init__(self, run_id: str) -> None:
        super().__init__(run_id)
        self.run_id = run_id

    def __str__(self) -> str:
        return (
            f"this agent is part of the run {self.run_id!r}, but the tool, step or run that started it has ended; "
            "await the agent there, or start it from a tool with a run id of its own"
        )


class RunBusyError(RunLogError):
    """Another process owns the run, and `execute` was asked not to wait for it."""


class NondeterminismError(RunLogError):
    """A resumed agent has strayed from its record. It was stopped before it made the new call.

    `recorded` describes the call that the log has, and `requested` the one that came in its place.
    """

    def __init__(self, run_id: str, recorded: str, requested: str) -> None:
        super().__init__(run_id, recorded, requested)
        self.run_id = run_id
        self.recorded = recorded
        self.requested = requested

    def __str__(self) -> str:
        return (
            f"the run {self.run_id!r} has strayed from its record, which has {self.recorded}; "
            f"the agent came to {self.requested} instead. Restore the code, take clocks and random values "
            "from a step of their own, or fork the run to go on another way."
        )


class CapabilityDriftError(RunLogError):
    """The manifest is not the one that the run began with. `differences` lists what has changed."""

    def __init__(self, run_id: str, recorded: Any, current: Any) -> None:
        self.differences = list(differences(recorded, current))
        super().__init__(
            f"the manifest of the run {run_id!r} has changed: {'; '.join(self.differences)}. "
            "Restore it, or fork the run with the new one."
        )


class PendingApproval(NamedTuple):
    """Where to send the answer that a run waits for. The run is a sub-run if that is what asked."""

    run_id: str
    interrupt_id: str


class RunSuspended(TurnlogError):
    """The run can only wait, and holds no process meanwhile. Execute it again later, or leave that to a worker.

    It goes on when one of `approvals` is answered, or at `wake_at` if that is not None.
    """

    def __init__(self, run_id: str, approvals: Sequence[PendingApproval], wake_at: datetime | None) -> None:
        super().__init__(run_id, approvals, wake_at)
        self.run_id = run_id
        self.approvals = list(approvals)
        self.wake_at = wake_at

    def __str__(self) -> str:
        awaited = [f"the approval {each.interrupt_id!r}" for each in self.approvals]
        if self.wake_at:
            awaited.append(self.wake_at.isoformat(timespec="seconds"))
        return f"the run {self.run_id!r} waits for {' or '.join(awaited)}"


class RecordedError(TurnlogError):
    """A failure as the log has it. Code sees the same one whether it happens now or is replayed.

    `error` is the recorded description, and `cause_code` the class name of the exception behind it.
    """

    def __init__(self, what: str, error: Error) -> None:
        super().__init__(f"{what} failed: {error.get('causeCode')}: {error.get('message')}")
        self.error = error
        self.cause_code = error.get("causeCode")


class ToolCallFailedError(RecordedError):
    """A tool or a sub-run has raised."""


class StepFailedError(RecordedError):
    """A step has used up its attempts, or a harness session has raised."""


class RunFailedError(RecordedError):
    """The agent has raised. `execute(…, retry=True)` takes the run up again."""


class AnswerRefusedError(TurnlogError):
    """An answer to an approval does not count."""


class UnknownApprovalError(AnswerRefusedError):
    """The chat has not asked for this approval."""


class AlreadyAnsweredError(AnswerRefusedError):
    """The approval is not pending: it has an answer, or its time is up."""


class InvalidAnswerError(AnswerRefusedError):
    """The decision is not a known one, or the answer does not say who gave it."""


class Halt(BaseException):
    """Unwinds an agent whose execution has stopped, and whose `execute` then raises the reason.

    It is no Exception, so that the agent's own handlers do not take it for a failure and go on.
    """


class Abandoned(Halt):
    """Ends a thread or a task that is still at work for a step or a run that has ended, such as a race's loser."""
