"""Who owns each run, and when a worker should take it up."""

from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, identifier, text
from turnlog.projections.indexed_list import indexed, without_indexes
from turnlog.schemas import Row
from turnlog.schemas.approvals import INTERRUPT_REQUESTED, INTERRUPT_TYPES, ends_approval, is_approval
from turnlog.schemas.meanings.ownership import (
    RUN_HEARTBEAT,
    RUN_RELEASED,
    RUN_RESUMED,
    RUN_STARTED,
    RUN_SUSPENDED,
    epoch_of,
)
from turnlog.schemas.times import LATEST_US, to_iso

OWNED = "owned"
"""A process has the run until `dueAt`, unless it renews its lease."""
WAITING = "waiting"
"""The run is suspended until an approval is answered."""
SLEEPING = "sleeping"
"""The run is suspended until `dueAt`, or until an approval is answered before then."""
READY = "ready"
"""The run has no owner, and could go on."""
ENDED = "ended"

STATUSES_THAT_FALL_DUE = (OWNED, SLEEPING, READY)

_CLAIMS = (RUN_STARTED, RUN_RESUMED)
_OWNERS_TYPES = (*_CLAIMS, RUN_HEARTBEAT, RUN_SUSPENDED, RUN_RELEASED, "RunCompleted", "RunFailed")


def is_due(state: State, now: str) -> bool:
    """Return whether a run with this schedule should be taken up at `now`, which is in ISO 8601."""
    return state["dueAt"] is not None and state["dueAt"] <= now


def _initial() -> State:
    return {
        "status": None,
        "dueAt": None,
        "epoch": 0,
        "owner": None,
        "agent": None,
        "rootRunId": None,
        # The time-out of each approval that has no answer, by its id.
        "pending": {},
        # The approvals that the suspended run waits for.
        "awaited": [],
    }


def _key(row: Row) -> str | None:
    if row.event_type == INTERRUPT_REQUESTED:
        return "run" if is_approval(row.payload) else None
    if row.event_type in INTERRUPT_TYPES or epoch_of(row.id):
        return "run"
    return None


def _reduce(state: State, row: Row) -> State:
    if row.event_type in INTERRUPT_TYPES:
        _note_approval(state, row)
    elif row.event_type in _CLAIMS:
        _note_claim(state, row)
    elif row.event_type == RUN_HEARTBEAT:
        state["dueAt"] = _lease_end(row)
    elif row.event_type == RUN_SUSPENDED:
        _note_suspension(state, row)
    elif row.event_type == RUN_RELEASED:
        # A sub-run is let go of together with its root, or else because its parent has no more use for it.
        state.update(status=READY, dueAt=None if state["rootRunId"] else row.created_at)
    else:
        state.update(status=ENDED, dueAt=None)
    return state


def _lease_end(row: Row) -> str:
    lease_us = int(1000 * (row.duration_ms or 0))
    return to_iso(min(row.created_at_us + lease_us, LATEST_US))


def _note_claim(state: State, row: Row) -> None:
    state["epoch"] = epoch_of(row.id)
    state["agent"] = text(row.payload.get("agent")) or state["agent"]
    state["rootRunId"] = identifier(row.payload.get("rootRunId")) or state["rootRunId"]
    # The runs of release 0.1.0 began with no lease.
    if row.duration_ms is not None:
        state.update(status=OWNED, dueAt=_lease_end(row), owner=row.request_id, awaited=[])


def _note_suspension(state: State, row: Row) -> None:
    listed = row.payload.get("approvals")
    state["awaited"] = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    wake_at = text(row.payload.get("wakeAt"))
    if any(each not in state["pending"] for each in state["awaited"]):
        # An answer came while the owner was letting go.
        state.update(status=READY, dueAt=row.created_at)
    elif wake_at:
        state.update(status=SLEEPING, dueAt=wake_at)
    else:
        state.update(status=WAITING, dueAt=None)


def _note_approval(state: State, row: Row) -> None:
    interrupt_id = identifier(row.payload.get("interruptId"))
    pending = state["pending"]
    if interrupt_id and row.event_type == INTERRUPT_REQUESTED:
        pending[interrupt_id] = text(row.payload.get("timeoutAt"))
    elif interrupt_id in pending and ends_approval(row, pending[interrupt_id]):
        del pending[interrupt_id]
        if state["status"] in (WAITING, SLEEPING) and interrupt_id in indexed(state, "awaited").by_key:
            state.update(status=READY, dueAt=row.created_at)


def _the_runs_state(states: dict[str, State]) -> State:
    return without_indexes(states.get("run") or _initial())


schedule = Projection("schedule", _initial, _reduce, (*_OWNERS_TYPES, *INTERRUPT_TYPES), _key, _the_runs_state)
"""Whether a run is `owned`, `waiting`, `sleeping`, `ready` or `ended`, and in `dueAt`, when to take it up."""
