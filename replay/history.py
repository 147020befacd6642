"""What a run has already done, indexed so that resumed code finds it again."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import Any

from turnlog.schemas import Row
from turnlog.schemas.run_events import MODEL_RESPONDED, STATUS_AFTER

Payload = dict[str, Any]

_STARTS = ("harness.tool_call.started", "harness.session.started")
_SUCCESSES = ("harness.tool_call.succeeded", "harness.session.completed", MODEL_RESPONDED)
_FAILURES = ("harness.tool_call.failed", "harness.session.failed")
TYPES = (*STATUS_AFTER, "StepAttemptStarted", "StepCompleted", "StepFailed", *_STARTS, *_SUCCESSES, *_FAILURES)


@dataclass
class PastCall:
    started: Payload
    succeeded: Payload | None = None
    failed: Payload | None = None


@dataclass
class PastStep:
    attempt: Payload | None = None
    """The start of the latest attempt."""
    completed: Payload | None = None
    failed: Payload | None = None
    failures: int = 0
    """Since the run was last retried."""


class History:
    """Calls and steps are filed under the session that they ran in, so a new attempt starts with none."""

    def __init__(self) -> None:
        self.status: str | None = None
        self.ending: Payload = {}
        self.manifest: Payload | None = None
        self.sequence_number = 0
        self.attempts: Counter[str] = Counter()
        self.steps: dict[tuple[str | None, str], PastStep] = defaultdict(PastStep)
        self._calls: dict[tuple[str | None, str], deque[PastCall]] = defaultdict(deque)
        self._by_call_id: dict[tuple[str | None, str, str], PastCall] = {}

    def take(self, session_id: str | None, call_key: str) -> PastCall | None:
        """The next of the session's calls with this key, since the same call may be made several times."""
        try:
            return self._calls[session_id, call_key].popleft()
        except IndexError:
            return None

    def add(self, row: Row) -> None:
        payload, self.sequence_number = row.payload, row.sequence_number
        if status := STATUS_AFTER.get(row.event_type):
            self.status, self.ending = status, payload
            if status == "running":
                self.manifest = payload.get("manifest", self.manifest)
                self._forgive_failures()
        elif "callKey" in payload:  # other producers' rows cannot be matched with code
            (self._add_to_step if row.event_type.startswith("Step") else self._add_to_call)(row.event_type, payload)

    def _add_to_step(self, event_type: str, payload: Payload) -> None:
        step = self.steps[payload.get("sessionId"), payload["stepPath"]]
        if event_type == "StepAttemptStarted":
            step.attempt, step.completed, step.failed = payload, None, None
            self.attempts[payload["stepPath"]] = payload["attempt"]
        elif event_type == "StepCompleted":
            step.completed = payload
        else:
            step.failed = payload
            step.failures += 1

    def _add_to_call(self, event_type: str, payload: Payload) -> None:
        place = payload.get("sessionId"), payload["callKey"]
        call = self._by_call_id.get((*place, payload["callId"]))
        if call is None or call.succeeded or call.failed:
            call = self._by_call_id[*place, payload["callId"]] = PastCall(payload)
            self._calls[place].append(call)
        if event_type in _STARTS:
            call.started = payload
        elif event_type in _SUCCESSES:
            call.succeeded = payload
        else:
            call.failed = payload

    def _forgive_failures(self) -> None:
        """After a retry or a fork, what failed counts as unfinished."""
        for step in self.steps.values():
            step.failures = 0
        for call in self._by_call_id.values():
            call.failed = None
