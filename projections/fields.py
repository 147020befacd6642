"""Reading payloads whose fields may be missing or of any type."""

from collections.abc import Callable
from typing import Any

from turnlog.schemas import Row

State = dict[str, Any]
"""The state of a built-in projection's entity, which is a JSON object."""


def identifier(value: object) -> str | None:
    """Return a string that is not empty as it is, an integer as text, and None for anything else."""
    if isinstance(value, str):
        return value or None
    return str(value) if type(value) is int else None


def text(value: object) -> str | None:
    """Return the value if it is a string, and otherwise None."""
    return value if isinstance(value, str) else None


def mapping(value: object) -> dict[str, Any]:
    """Return the value if it is a dict, and otherwise an empty dict."""
    return value if isinstance(value, dict) else {}


def id_in(*fields: str, column: str | None = None) -> Callable[[Row], str | None]:
    """Return a key function that reads the row's `column` or, failing that, the first of `fields` in its payload."""

    def key(row: Row) -> str | None:
        if column:
            value = getattr(row, column)
            if value:
                return str(value)
        for field in fields:
            if found := identifier(row.payload.get(field)):
                return found
        return None

    return key


def duration_ms(row: Row) -> float | None:
    """Return the duration that the row's column or, failing that, its payload gives, or None if neither does."""
    for value in (row.duration_ms, row.payload.get("durationMs"), row.payload.get("duration_ms")):
        if value is not None and type(value) in (int, float):
            return value
    return None


def note_origin(state: State, row: Row) -> None:
    """Record in the state where in the chat the entity first appears, and the first turn that a row of it names."""
    state["sequenceNumber"] = state["sequenceNumber"] or row.sequence_number
    if "turnId" in row.payload:
        state["turnId"] = state["turnId"] or identifier(row.payload["turnId"])


def as_list(states: dict[str, State]) -> list[State]:
    """Return the states without their keys, in order of arrival. It serves as a `finalize`."""
    return list(states.values())
