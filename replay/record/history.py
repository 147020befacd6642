"""What a run has done so far. It is built from the stored rows, and kept up with each row that the owner writes."""

from collections import Counter, defaultdict

from turnlog.projections.builtin.labels import labels_of
from turnlog.projections.fields import mapping
from turnlog.replay.errors import RunLogError
from turnlog.replay.record.operations import (
    OPERATION_TYPES,
    ROW_TYPES,
    Kind,
    Moment,
    Operation,
    Payload,
    Section,
    description_of,
    key_of,
)
from turnlog.replay.record.slots import Slots
from turnlog.schemas import Row
from turnlog.schemas.labels import LABELLED, Labels
from turnlog.schemas.meanings.ownership import RUN_RELEASED, RUN_RESUMED, epoch_of
from turnlog.schemas.meanings.run_events import CALL_REUSED
from turnlog.schemas.times import now_us

HISTORY_TYPES = (*OPERATION_TYPES, RUN_RESUMED, RUN_RELEASED, "RunFailed", "RunRetried", "RunForked", LABELLED)

_STARTS = {types.started: kind for kind, types in ROW_TYPES.items()}
_SUCCESSES = {types.succeeded for types in ROW_TYPES.values()}
# An attempt of a step also has these rows, which no operation of their own stands behind.
_SESSION_TYPES = set(ROW_TYPES["session"])


class History:
    """A run's operations, each filed under the section that started it."""

    def __init__(self) -> None:
        self.root = Section()
        self.operations: dict[str, Operation] = {}
        self.attempts: Counter[str] = Counter()
        """The number of the latest attempt of each step, by its path."""
        self.slots = Slots()
        self.labels = Labels()
        """The run's labels, which its sub-runs get too."""
        self._sections: dict[str | None, Section] = {None: self.root}
        self._started_during: dict[str, list[Operation]] = defaultdict(list)
        self._last_number = 0
        self._causes_of_failure: set[str] = set()
        self._open_tools_from_0_1: set[Operation] = set()
        self._cancelled_since_last_start: list[Operation] = []

    def read(self, row: Row) -> None:
        """Take in a stored row of one of HISTORY_TYPES. Raises RunLogError if a scrub hook has left too little."""
        is_owners = epoch_of(row.id) is not None
        if row.event_type == LABELLED:
            self.labels = labels_of(row).laid_over(self.labels)
        elif row.event_type == RUN_RESUMED:
            if not is_owners:
                self._make_optional(self.root)  # release 0.1.0 let a resume stray
        elif row.event_type == RUN_RELEASED:
            if row.payload.get("cutOff"):
                self._take_back_cancellations()
        elif row.event_type not in OPERATION_TYPES or _is_recorded_by_runs(row):
            self.add(row.event_type, row.payload, Moment(row.sequence_number, row.created_at_us))
        elif is_owners and row.event_type not in _SESSION_TYPES:
            raise RunLogError(
                f"row {row.sequence_number} of the run {row.chat_id!r} has lost its callKey, so a resume would "
                "make its call again; a scrub hook must keep the fields that turnlog adds"
            )

    def add(self, event_type: str, payload: Payload, moment: Moment | None = None) -> Operation | None:
        """Take in a row, and return the operation that it concerns. A row that is being written has no `moment`."""
        moment = moment or Moment(self._last_number + 1, now_us())
        self._last_number = moment.sequence_number
        if event_type == "RunFailed":
            self._note_uncaught(payload)
            self._causes_of_failure = set(mapping(payload.get("error")).get("causedBy", ()))
            return None
        if event_type in ("RunRetried", "RunForked"):
            self._forgive(self.root)
            if event_type == "RunForked" or payload.get("inheritedFrom"):
                self._make_optional(self.root)
            return None
        if event_type == CALL_REUSED:
            return self._reuse(payload, moment)
        if event_type in _STARTS:
            return self._start(_STARTS[event_type], payload, moment)
        operation = self.operations.get(_id_of(payload))
        if operation:
            operation.is_open = False
            # A try that was cut off has no outcome, so the call is still to be made.
            if not payload.get("cutOff"):
                self._end(operation, payload, moment, has_succeeded=event_type in _SUCCESSES)
        return operation

    def _start(self, kind: Kind, payload: Payload, moment: Moment) -> Operation:
        self._cancelled_since_last_start.clear()
        operation = self.operations.get(_id_of(payload))
        # In the rows of release 0.1.0, two operations can have one id.
        if (
            operation is None
            or (operation.outcome and not operation.has_failed)
            or operation.key != key_of(kind, payload)
        ):
            operation = self._new_operation(kind, payload, moment)
        operation.started = {name: value for name, value in payload.items() if name != "request"}
        operation.outcome = None
        operation.is_open = True
        operation.cancelled_after_s = None
        self.slots.fill(operation)
        if kind == "step":
            self.attempts[payload["stepPath"]] = payload.get("attempt", self.attempts[payload["stepPath"]])
        if kind == "step" or operation.inner is None:
            operation.inner = Section(_inner_id_of(kind, payload), operation)
            self._sections[operation.inner.id] = operation.inner
        if kind == "model" or (payload.get("repeatable") and kind != "sleep"):
            _mark_to_run_again(operation)
        return operation

    def _new_operation(self, kind: Kind, payload: Payload, moment: Moment) -> Operation:
        section = self._sections.get(payload.get("sessionId"), self.root)
        operation = Operation(
            id=_id_of(payload),
            kind=kind,
            key=key_of(kind, payload),
            section=section,
            slot=self.slots.next_for(section, kind, payload),
            description=description_of(kind, payload),
            start=moment,
            started=payload,
        )
        if operation.is_from_0_1:
            # That release recorded neither a model's failure nor whether a call was made from inside a tool.
            operation.is_optional = kind == "model" or self._may_be_inside_a_tool(operation)
            if kind == "tool":
                self._open_tools_from_0_1.add(operation)
        if namesake := self.operations.get(operation.id):
            namesake.id += f" at row {namesake.start.sequence_number}"
            self.operations[namesake.id] = namesake
        self.operations[operation.id] = operation
        section.operations.append(operation)
        if failed := self.operations.get(payload.get("afterFailure", "")):
            failed.was_got_over = True
        if "during" in payload:
            self._started_during[payload["during"]].append(operation)
        return operation

    def _may_be_inside_a_tool(self, operation: Operation) -> bool:
        return any(tool.section is operation.section for tool in self._open_tools_from_0_1)

    def _reuse(self, payload: Payload, moment: Moment) -> Operation:
        earlier = self.operations[payload["reuses"]]
        outcome = earlier.outcome
        operation = self._start(payload["kind"], payload, moment)
        operation.outcome = outcome
        operation.is_open = False
        operation.end = moment
        operation.was_got_over = earlier.was_got_over
        if operation.has_failed:
            self.slots.set_free(operation)
        return operation

    def _end(self, operation: Operation, payload: Payload, moment: Moment, *, has_succeeded: bool) -> None:
        self._open_tools_from_0_1.discard(operation)
        started_meanwhile = self._started_during.pop(operation.id, [])
        if not has_succeeded:
            self._note_uncaught(payload)
            # A thread that was given an outer handle may have made them for this operation, and will on its next try.
            for each in started_meanwhile:
                self.slots.set_free(each)
        if payload.get("cancelled"):
            operation.cancelled_after_s = payload.get("waitedMs", 0) / 1000
            self._cancelled_since_last_start.append(operation)
            self.slots.set_free(operation)
            if operation.kind == "step":
                operation.inner = None
            return
        if operation.kind == "step" and not has_succeeded:
            operation.failures += 1
            operation.inner = None
            if not payload.get("final"):
                operation.started = operation.started | {"error": payload["error"]}
                return
        operation.outcome = payload
        operation.end = moment
        if not has_succeeded:
            self.slots.set_free(operation)
            return
        self.slots.finished[operation.slot] = operation
        if operation.is_from_0_1 and operation.kind == "model":
            operation.is_optional = self._may_be_inside_a_tool(operation)

    def _take_back_cancellations(self) -> None:
        """The last calls were cancelled with the whole run, and so will not be cancelled again."""
        for operation in self._cancelled_since_last_start:
            operation.cancelled_after_s = None
            self.slots.fill(operation)
        self._cancelled_since_last_start.clear()

    def _note_uncaught(self, failure: Payload) -> None:
        """What has led to a failure was not got over, even if the agent has cleaned up after it."""
        for operation_id in mapping(failure.get("error")).get("causedBy", ()):
            if operation_id in self.operations:
                self.operations[operation_id].was_got_over = False

    def _forgive(self, section: Section) -> None:
        """Let what has ended the run be tried again. A failure that the agent got over stays, with its sequel."""
        last_start = section.operations[-1].start if section.operations else Moment()
        forgiven_from: Moment | None = None
        for operation in section.operations:
            if forgiven_from and operation.start > forgiven_from:
                operation.is_optional = True  # it may have been a reaction to that failure
            has_ended_the_run = operation.id in self._causes_of_failure or operation.end > last_start
            if operation.has_failed and (has_ended_the_run or operation.is_from_0_1):
                forgiven_from = min(forgiven_from or operation.end, operation.end)
                operation.outcome = None
                operation.is_optional = True
                self.slots.fill(operation)
            if operation.outcome is None:
                if operation.is_from_0_1 and operation.failures:
                    forgiven_from = forgiven_from or operation.start
                operation.failures = 0
                if operation.inner:
                    self._forgive(operation.inner)

    def _make_optional(self, section: Section) -> None:
        for operation in section.operations:
            operation.is_optional = True
            if operation.inner:
                self._make_optional(operation.inner)


def _is_recorded_by_runs(row: Row) -> bool:
    """Another producer's rows cannot be matched with code."""
    needed = ["callKey"]
    if row.event_type == ROW_TYPES["step"].started:
        needed += ["stepPath", "inputHash", "attemptSessionId"]
    return all(isinstance(row.payload.get(name), str) for name in needed)


def _mark_to_run_again(operation: Operation) -> None:
    """A tool that has finished has had its effect, whatever it has called on the way, so the mark stops there."""
    operation.must_run_again = True
    for section in operation.section.lineage():
        if section.owner is None or section.owner.kind == "tool":
            return
        section.owner.must_run_again = True


def _id_of(payload: Payload) -> str:
    if "operationId" in payload:
        return str(payload["operationId"])
    return f"{payload.get('sessionId')} {payload['callKey']} {payload.get('callId') or payload.get('stepPath')}"


def _inner_id_of(kind: Kind, payload: Payload) -> str:
    if kind == "step" and "attemptSessionId" in payload:
        return str(payload["attemptSessionId"])
    if kind == "session" and "callId" in payload:
        return str(payload["callId"])
    return _id_of(payload)
