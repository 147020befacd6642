"""A chat's config, its user cards, and its summary."""

from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list, id_in, mapping
from turnlog.schemas import Row
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.schemas.run_events import STATUS_AFTER

config = Projection(
    "config", dict, lambda state, row: state | mapping(row.payload.get("config")), ("session.created", "config.updated")
)

_card_id = id_in("cardId")


def _first_card(state: State | None, row: Row) -> State:
    return state or {
        "cardId": _card_id(row),
        "card": row.payload,
        "createdBy": row.actor_id,
        "createdAt": row.created_at,
    }


user_cards = Projection("user-cards", lambda: None, _first_card, ("canvas.user_created",), _card_id, as_list)

# Bounds that keep a summary the same size in a chat of any length.
_MAX_TYPES = 200
_MAX_INTERRUPTS = 50
_interrupt_id = id_in("interruptId")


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
    state["errors"] += row.severity == "error"
    counts = state["byType"]
    counted_as = row.event_type if row.event_type in counts or len(counts) < _MAX_TYPES else "(other)"
    counts[counted_as] = counts.get(counted_as, 0) + 1
    if row.event_type in TOMBSTONES or state["status"] == "expired":
        state["status"] = row.event_type.removeprefix("turnlog.") if row.event_type in TOMBSTONES else "active"
    if row.event_type.startswith("interrupt."):
        _note_interrupt(state, row)
    elif status := STATUS_AFTER.get(row.event_type):
        state["status"] = "active" if status == "running" else status
    return state


def _note_interrupt(state: State, row: Row) -> None:
    """`interrupts` has the pending ones as true, and the latest settled ones as false."""
    is_pending = state["interrupts"]
    if not (interrupt_id := _interrupt_id(row)):
        return
    if row.event_type == "interrupt.requested":
        is_pending.setdefault(interrupt_id, True)
    elif row.event_type in ("interrupt.resolved", "interrupt.timeout"):
        is_pending[interrupt_id] = False
    if len(is_pending) > _MAX_INTERRUPTS:
        del is_pending[min(is_pending, key=is_pending.get)]
    if state["status"] in ("active", "waiting"):
        state["status"] = "waiting" if any(is_pending.values()) else "active"


summary = Projection("summary", _empty_summary, _summarise)
