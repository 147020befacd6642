"""The assets that a chat has offloaded, and whether each was used."""

from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, id_in
from turnlog.schemas import Row
from turnlog.schemas.payloads.mime import mime_type_of

_s3_key = id_in("s3_key")


def _initial() -> State:
    fields = ("asset", "offloadedAt", "consumedAt", "bySurface", "byToolCallId")
    return {"s3Key": None, "mimeType": None, "consumed": False, **dict.fromkeys(fields)}


def _reduce(state: State, row: Row) -> State:
    payload = row.payload
    state["s3Key"] = _s3_key(row)
    if row.event_type == "asset.offloaded":
        if state["asset"] is None:
            state.update(asset=payload, mimeType=mime_type_of(payload), offloadedAt=row.created_at)
    elif not state["consumed"]:
        state.update(
            consumed=True,
            consumedAt=payload.get("consumed_at") or row.created_at,
            bySurface=payload.get("by_surface"),
            byToolCallId=payload.get("by_tool_call_id"),
        )
    return state


def _offloaded(states: dict[str, State]) -> list[State]:
    return [state for state in states.values() if state["asset"] is not None]


artifacts = Projection("artifacts", _initial, _reduce, ("asset.offloaded", "asset.consumed"), _s3_key, _offloaded)
