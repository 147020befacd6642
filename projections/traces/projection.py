"""A projection that also reads spans."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from heapq import merge
from operator import itemgetter
from typing import Any

import msgspec

from turnlog.projections.definition import Entity, Projection
from turnlog.projections.fields import State
from turnlog.projections.large_values import LargeValueUsed
from turnlog.projections.traces.conversation import Conversation, Found
from turnlog.projections.traces.readings import Reading, reading_of
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import SPAN_TYPES, is_made_from_a_span

SPAN_KEY_PREFIX = "otel.span:"
"""The key of an entity that holds a span's reading is this, and then the id of its row."""
SPAN_STATUS = "(span)"
"""An entity that holds a span's reading has this status."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TraceProjection(Projection):
    """A projection with an entity for each span's reading, beside those for the chat's other rows.

    Readers get the messages or the tool calls that `find` takes from all those readings, in place of the readings.
    """

    find: Callable[[Conversation], Iterable[Found]]

    def shown(self, entities: Iterable[Entity]) -> Iterator[Entity]:
        """Yield what readers see in place of the readings among one chat's entities."""
        of_spans = [entity for entity in entities if entity.key.startswith(SPAN_KEY_PREFIX)]
        last = max((entity.sequence_number for entity in of_spans), default=0)
        for found in self.find(Conversation(_readings_in(entity.state for entity in of_spans))):
            yield Entity(found.chat_id, found.key, found.state, found.state["sequenceNumber"], last)


def with_traces(
    base: Projection,
    find: Callable[[Conversation], Iterable[Found]],
    keep: Callable[[Reading], Reading | None] = lambda reading: reading,
) -> TraceProjection:
    """Return `base`, which lists states by key, extended to spans. `keep` cuts a reading down to what `find` needs."""
    base_key = base.key
    base_reduce = base.reduce
    assert base_key is not None

    def kept_of(row: Row) -> Reading | None:
        reading = reading_of(row)
        return keep(reading) if reading else None

    def key(row: Row) -> object:
        if row.event_type not in SPAN_TYPES:
            own_key = None if is_made_from_a_span(row) else base_key(row)
            is_like_a_spans = isinstance(own_key, str) and own_key.startswith(SPAN_KEY_PREFIX)
            return f"own:{own_key}" if is_like_a_spans else own_key
        # Where the projector cannot read a span, it must still know which entity to defer.
        with suppress(LargeValueUsed):
            if kept_of(row) is None:
                return None
        return SPAN_KEY_PREFIX + row.id

    def reduce(state: State, row: Row) -> Any:
        if row.event_type in SPAN_TYPES:
            return {"status": SPAN_STATUS, "reading": msgspec.to_builtins(kept_of(row))}
        return base_reduce(state, row)

    def finalize(states: dict[str, State]) -> list[State]:
        own = [state for state in states.values() if state["status"] != SPAN_STATUS]
        readings = _readings_in(state for state in states.values() if state["status"] == SPAN_STATUS)
        from_spans = [found.state for found in find(Conversation(readings))]
        return in_order(own, from_spans)

    return TraceProjection(
        name=base.name,
        initial=base.initial,
        reduce=reduce,
        types=(*base.types, *SPAN_TYPES),
        key=key,
        finalize=finalize,
        version=base.version,
        find=find,
    )


def in_order(own: list[State], from_spans: list[State]) -> list[State]:
    """Merge a chat's own states with those from its spans by their rows. Each list keeps its order."""
    if not own or not from_spans:
        return own or from_spans
    return list(merge(own, from_spans, key=itemgetter("sequenceNumber")))


def _readings_in(states: Iterable[State]) -> list[Reading]:
    return [msgspec.convert(state["reading"], Reading) for state in states]
