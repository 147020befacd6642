"""What became of events that were sent with a `delivery_id`."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table import EVENT_BY_KEY, columns_of
from turnlog.schemas import Event
from turnlog.schemas.records.event import is_resend

K = TypeVar("K")

_WANTED = """
    unnest(%b::text[], %b::text[], %b::text[], %b::text[]) WITH ORDINALITY AS wanted (tenant, chat, id, delivery, place)
"""
# The payload is needed only where another delivery stored the row.
_ROWS = f"""
    SELECT place, coalesce(sequence_number, 0), event_type, offloaded,
        CASE WHEN delivery_id IS DISTINCT FROM delivery THEN coalesce(payload_exact, payload::text) END
    FROM {_WANTED}, {EVENT_BY_KEY}
"""
_LETTERS = f"""
    SELECT place, reason FROM {_WANTED}, LATERAL (
        SELECT reason FROM turnlog_dead_letters
        WHERE (tenant_id, chat_id, event_id, delivery_id) = (tenant, chat, id, delivery) LIMIT 1
    ) AS letter
"""


class Outcome(NamedTuple):
    status: Literal["stored", "duplicate", "rejected"]
    sequence_number: int = 0
    reason: str | None = None


def find_outcomes(database: Queryable, events: Mapping[K, Event]) -> dict[K, Outcome]:
    """For those of the events whose outcome is known by now."""
    outcomes: dict[K, Outcome] = {}
    for label, number, event_type, offloaded, payload_json in _ask(database, _ROWS, events):
        if payload_json is None:
            outcomes[label] = Outcome("stored", number)
            continue
        attributes = {"offloaded": offloaded} if offloaded else {}
        stored = replace(events[label], event_type=event_type, payload_json=payload_json, attributes=attributes)
        if is_resend(events[label], stored):
            outcomes[label] = Outcome("duplicate", number)
    others = {label: event for label, event in events.items() if label not in outcomes}
    return outcomes | {label: Outcome("rejected", 0, reason) for label, reason in _ask(database, _LETTERS, others)}


def _ask(database: Queryable, query: str, events: Mapping[K, Event]) -> list[tuple[Any, ...]]:
    if not events:
        return []
    labels = list(events)
    wanted = columns_of([(*event.key, event.attributes["delivery_id"]) for event in events.values()])
    return [(labels[place - 1], *rest) for place, *rest in database.fetch(query, wanted)]
