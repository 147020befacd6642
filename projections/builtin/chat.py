"""A chat's config, its user cards, and its summary."""

import re

from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list, id_in, mapping
from turnlog.schemas import Row
from turnlog.schemas.approvals import INTERRUPT_REQUESTED, INTERRUPT_TYPES, ends_approval, is_approval
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.schemas.run_events import STATUS_AFTER


def _merge_config(state: State, row: Row) -> State:
    return state | mapping(row.payload.get("config"))


config = Projection(name="config", initial=dict, reduce=_merge_config, types=("session.created", "config.updated"))
"""Gives a chat's configuration as one dict: each row's `config` is laid over the last, key by key."""

_card_id = id_in("cardId")


def _first_card(state: State | None, row: Row) -> State:
    if state:
        return state
    return {
        "cardId": _card_id(row),
        "card": row.payload,
        "createdBy": row.actor_id,
        "createdAt": row.created_at,
    }


user_cards = Projection(
    name="user-cards",
    initial=lambda: None,
    reduce=_first_card,
    types=("canvas.user_created",),
    key=_card_id,
    finalize=as_list,
)
"""Lists the cards that users have put on the canvas, by `cardId`. Only the first row of each card counts."""

# Bounds that keep a summary the same size in a chat of any length.
_MAX_TYPES = 200
_MAX_INTERRUPTS = 50
_interrupt_id = id_in("interruptId")

_FAILURES_THAT_WRAP = (
    "harness.tool_call.failed",
    "harness.model.failed",
    "harness.session.failed",
    "StepFailed",
    "RunFailed",
)
# In the rows of release 0.1.0, only the message shows that a failure has its cause in another.
_WRAPPED_BY_0_1 = re.compile(r"the (tool .{1,512}?|step .{1,512}?|\w+ session) failed: ")


def _empty_summary() -> State:
    return {
        "status": "active",
        "firstAt": None,
        "lastAt": None,
        "events": 0,
        "errors": 0,
        "byType": {},
        "interrupts": {},
    }


def _summarise(state: State, row: Row) -> State:
    state["lastAt"] = row.created_at
    state["firstAt"] = state["firstAt"] or state["lastAt"]
    state["events"] += 1
    if row.severity == "error" and not _restates_a_failure(row):
        state["errors"] += 1

    event_type = row.event_type
    counts = state["byType"]
    if event_type in counts or len(counts) < _MAX_TYPES:
        counts[event_type] = counts.get(event_type, 0) + 1
    else:
        counts["(other)"] = counts.get("(other)", 0) + 1

    if event_type in TOMBSTONES:
        state["status"] = event_type.removeprefix("turnlog.")
    elif state["status"] == "expired":  # an expired chat stays open, and this row revives it
        state["status"] = "active"

    if event_type.startswith("interrupt."):
        _note_interrupt(state, row)
    elif run_status := STATUS_AFTER.get(event_type):
        state["status"] = "active" if run_status == "running" else run_status
    return state


def _restates_a_failure(row: Row) -> bool:
    """Tell whether a run's row only passes on a failure that another row has, as a step does that of its tool."""
    if row.event_type not in _FAILURES_THAT_WRAP:
        return False
    payload = row.payload
    # An attempt's harness session fails together with its step.
    if row.event_type == "harness.session.failed" and "sessionId" in payload and "callKey" not in payload:
        return True
    error = mapping(payload.get("error"))
    return "causedBy" in error or _WRAPPED_BY_0_1.match(str(error.get("message"))) is not None


def _note_interrupt(state: State, row: Row) -> None:
    """Keep `interrupts`, which has the pending ones as true and the latest settled ones as false.

    A run that has asked for an approval also has `approvals`, with the time-out of each that is pending.
    """
    is_pending = state["interrupts"]
    interrupt_id = _interrupt_id(row)
    if not interrupt_id:
        return
    if row.event_type == INTERRUPT_REQUESTED:
        is_pending.setdefault(interrupt_id, True)
        if is_approval(row.payload):
            is_pending[interrupt_id] = True
            approvals = state.setdefault("approvals", {})
            approvals[interrupt_id] = row.payload.get("timeoutAt")
    elif row.event_type in INTERRUPT_TYPES:
        approvals = state.get("approvals", {})
        if interrupt_id not in approvals or ends_approval(row, approvals[interrupt_id]):
            is_pending[interrupt_id] = False
            approvals.pop(interrupt_id, None)
    if len(is_pending) > _MAX_INTERRUPTS:
        # False sorts first, so this is the oldest settled one, or the oldest of all if none is settled.
        oldest = min(is_pending, key=is_pending.get)
        del is_pending[oldest]
        state.get("approvals", {}).pop(oldest, None)
    if state["status"] in ("active", "waiting"):
        state["status"] = "waiting" if any(is_pending.values()) else "active"


summary = Projection(name="summary", initial=_empty_summary, reduce=_summarise, version=2)
"""Gives a chat's first and last time, its counts of events, errors and types, and its status.

The status is `active`, `waiting` (for an approval), `completed` or `failed`; after a tombstone it is `erased` or
`expired`. Types beyond the first 200 are counted together as `(other)`. A run's failure counts once, however many
steps it passes through.
"""
