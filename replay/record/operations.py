"""The things that a run's history is made of.

An *operation* is one model call, tool call, step, harness session, approval, sleep, or chore of a framework's. The code
that runs inside one is a *section*, which holds further operations; each attempt of a step is a new section, and the
agent itself is the root.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from turnlog.replay.record.values import digest
from turnlog.schemas.approvals import INTERRUPT_REQUESTED
from turnlog.schemas.meanings.run_events import CALL_REUSED, MODEL_CALLED, MODEL_FAILED, MODEL_RESPONDED
from turnlog.schemas.payloads.json_text import to_json

Payload = dict[str, Any]
Kind = Literal["model", "tool", "session", "step", "approval", "sleep", "chore"]

_SHOWN_CHARS = 200


class RowTypes(NamedTuple):
    """The types of the rows that record an operation of one kind."""

    started: str
    succeeded: str
    failed: str
    """This also records a cancellation."""


ROW_TYPES: dict[Kind, RowTypes] = {
    "model": RowTypes(MODEL_CALLED, MODEL_RESPONDED, MODEL_FAILED),
    "tool": RowTypes("harness.tool_call.started", "harness.tool_call.succeeded", "harness.tool_call.failed"),
    "session": RowTypes("harness.session.started", "harness.session.completed", "harness.session.failed"),
    "step": RowTypes("StepAttemptStarted", "StepCompleted", "StepFailed"),
    "approval": RowTypes(INTERRUPT_REQUESTED, "harness.approval.ended", "harness.approval.cancelled"),
    "sleep": RowTypes("harness.sleep.started", "harness.sleep.ended", "harness.sleep.cancelled"),
    "chore": RowTypes("harness.chore.started", "harness.chore.succeeded", "harness.chore.failed"),
}
OPERATION_TYPES = (CALL_REUSED, *(name for types in ROW_TYPES.values() for name in types))


class Moment(NamedTuple):
    """The place and the time of a row. Those of the present execution are only counted on from the last stored one."""

    sequence_number: int = 0
    time_us: int = 0


@dataclass(eq=False)
class Section:
    """The operations that one piece of the agent's code has started, in the order of their starts."""

    id: str | None = None
    """What its operations' rows have as `sessionId`."""
    owner: "Operation | None" = None
    operations: list["Operation"] = field(default_factory=list)
    is_closed: bool = False
    """Whether its code has ended in the present execution."""
    has_had_requests: bool = False
    """Whether its code has called the run's handle in the present execution."""
    was_halted: bool = False
    """Whether Halt was raised in it, so that what its code returns cannot be trusted."""

    def lineage(self) -> Iterator["Section"]:
        """Yield this section and each that it lies in, out to the root."""
        section: Section | None = self
        while section:
            yield section
            section = section.owner.section if section.owner else None

    @property
    def is_live(self) -> bool:
        """Whether its code, and all the code around it, has yet to end."""
        return not self.is_closed and (self.owner is None or self.owner.section.is_live)

    @property
    def is_in_a_call(self) -> bool:
        """Whether it is, or lies in, the code of a model call, a tool call or a chore."""
        return any(section.owner and section.owner.kind in ("model", "tool", "chore") for section in self.lineage())


@dataclass(eq=False)
class Operation:
    """What the log says of one operation."""

    id: str
    kind: Kind
    key: str
    """A digest of what was asked for, by which a resume knows it again."""
    section: Section
    slot: str
    """The effect that it is a try of; see `slots.py`."""
    description: str
    start: Moment
    started: Payload
    """The payload of its latest start, without a model's prompt."""
    inner: Section | None = None
    """Its own code's section. A step has none between two attempts."""
    outcome: Payload | None = None
    """The payload of its end, which has `error` if it has failed."""
    end: Moment = field(default_factory=Moment)
    is_open: bool = False
    """Whether no row has ended its latest try."""
    cancelled_after_s: float | None = None
    failures: int = 0
    """A step's failed attempts since the run was last retried."""
    is_optional: bool = False
    """Whether a resume may leave it out without straying."""
    was_got_over: bool = False
    """Whether the agent caught its failure and went on to other effects, which another outcome would not undo."""
    must_run_again: bool = False
    """Whether it is, or holds, a call that a later attempt must make anew."""

    @property
    def has_failed(self) -> bool:
        """Whether it has ended with an error."""
        return self.outcome is not None and "error" in self.outcome

    @property
    def is_from_0_1(self) -> bool:
        """Whether release 0.1.0 recorded it, and so said nothing of its branch."""
        return "operationId" not in self.started

    def lies_in(self, other: "Operation | None") -> bool:
        """Return whether the other operation's code has started this one, at any depth."""
        return any(section.owner is other for section in self.section.lineage())


def key_of(kind: Kind, fields: Payload) -> str:
    """Return the key of the operation whose start has these fields."""
    if kind == "step":
        return digest([fields["stepPath"], fields["inputHash"]])
    return str(fields["callKey"])


def likeness_of_branches(one: Payload, other: Payload) -> int:
    """Return how many marks the branches that made the two starts share. See `engine/ordering/branches.py`."""
    return len(set(one.get("branch", ())).intersection(other.get("branch", ())))


def description_of(kind: Kind, fields: Payload) -> str:
    """Return words for a person that name the operation whose start has these fields."""
    if kind == "tool":
        return f"the tool {fields.get('toolName')} with {_shown(fields.get('args'))}"
    if kind == "step":
        return f"the step {fields['stepPath']} with the input {_shown(fields.get('input'))}"
    if kind == "session":
        return f"the {fields.get('role')} session"
    if kind == "approval":
        return f"the approval {fields.get('action')} with {_shown(fields.get('details'))}"
    if kind == "sleep":
        return f"a sleep of {fields.get('seconds')} s"
    if kind == "chore":
        return f"the chore {fields.get('name')}"
    request = fields.get("request") or {}
    messages = request.get("messages")
    ending = messages[-1:] if isinstance(messages, list) else messages
    return f"the model {request.get('model')} with the prompt {fields.get('promptHash')!s:.19}, ending {_shown(ending)}"


def _shown(value: object) -> str:
    text = to_json(value)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}…"
