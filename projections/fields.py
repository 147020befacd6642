"""Reading payloads whose fields may be missing or of any type."""

from collections.abc import Callable
from typing import Any

from turnlog.schemas import Row

State = dict[str, Any]


def identifier(value: object) -> str | None:
    if isinstance(value, str):
        return value or None
    return str(value) if type(value) is int else None


def text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def id_in(*fields: str, column: str | None = None) -> Callable[[Row], str | None]:
    """A key: the row's column if it is set, else the first of the payload's fields that is."""

    def key(row: Row) -> str | None:
        if column and (value := getattr(row, column)):
            return str(value)
        for field in fields:
            if found := identifier(row.payload.get(field)):
                return found
        return None

    return key


def duration_ms(row: Row) -> float | None:
    for value in (row.duration_ms, row.payload.get("durationMs"), row.payload.get("duration_ms")):
        if value is not None and type(value) in (int, float):
            return value
    return None


def note_origin(state: State, row: Row) -> None:
    """Where in the chat an entity first appears, and the first turn that a row of it names."""
    state["sequenceNumber"] = state["sequenceNumber"] or row.sequence_number
    if "turnId" in row.payload:
        state["turnId"] = state["turnId"] or identifier(row.payload["turnId"])


def as_list(states: dict[str, State]) -> list[State]:
    return list(states.values())
