"""A chat's config, its user cards, and its summary."""

from turnlog.projections.builtin.labels import note_labels
from turnlog.projections.builtin.open_interrupts import is_waiting, note_interrupt
from turnlog.projections.builtin.outcomes.errors import restates_a_failure
from turnlog.projections.builtin.outcomes.failed_spans import note_failed_span
from turnlog.projections.builtin.trace_status import no_spans, note_span, status_after
from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list, id_in, mapping
from turnlog.schemas import Row
from turnlog.schemas.approvals import INTERRUPT_TYPES
from turnlog.schemas.labels import LABELLED
from turnlog.schemas.meanings.run_events import STATUS_AFTER
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.records.removal import TOMBSTONES


def _merge_config(state: State, row: Row) -> State:
    state.update(mapping(row.payload.get("config")))
    return state


config = Projection("config", dict, _merge_config, types=("session.created", "config.updated"), version=2)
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
    version=2,
)
"""Lists the cards that users have put on the canvas, by `cardId`. Only the first row of each card counts."""

# This keeps a summary the same size in a chat of any length.
_MAX_TYPES = 200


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
    # Producers set the times, so the rows are in no order of time.
    created_at = row.created_at
    if not state["firstAt"] or created_at < state["firstAt"]:
        state["firstAt"] = created_at
    if not state["lastAt"] or created_at > state["lastAt"]:
        state["lastAt"] = created_at
    state["events"] += 1
    if row.severity == "error":
        _count_failure(state, row)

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

    if row.session_id:
        state["sessionId"] = row.session_id

    if event_type == LABELLED:
        note_labels(state, row)
        return state
    if event_type in INTERRUPT_TYPES:
        note_interrupt(state, row)
    elif event_type == SPAN:
        note_span(state.setdefault("trace", no_spans()), row)
        note_labels(state, row)
    elif run_status := STATUS_AFTER.get(event_type):
        state["run"] = run_status
    else:
        return state
    state["status"] = _status_of(state)
    return state


def _count_failure(state: State, row: Row) -> None:
    if row.event_type == SPAN:
        state["errors"] += note_failed_span(state.setdefault("failedSpans", []), row)
    elif not restates_a_failure(row):
        state["errors"] += 1


def _status_of(state: State) -> str:
    run_status: str | None = state.get("run")
    if run_status and run_status != "running":
        return run_status
    if is_waiting(state):
        return "waiting"
    # A run says itself when it has ended, whatever its spans say.
    if "trace" in state and not run_status:
        return status_after(state["trace"])
    return "active"


summary = Projection(name="summary", initial=_empty_summary, reduce=_summarise, version=5)
"""Gives a chat's earliest and latest time, its counts of events, errors and types, its status, and its labels.

The status is `active`, `waiting` (for an approval), or `completed` or `failed` when the chat's run or its latest trace
has ended; after a tombstone it is `erased` or `expired`. Types beyond the first 200 are counted together as `(other)`.
A run's failure counts once, however many steps it passes through, and so does one that climbs through spans.
The labels are `userId`, `sessionId` and `tags`, each of which is there only if the chat has it.
"""
