"""What a projection is, and the one step that folds a row into it."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.event import NO_CHAT, is_id

WHOLE_CHAT = ""
"""The key of the one entity that a projection without `key` has."""


class ProjectionError(TurnlogError):
    pass


@dataclass(slots=True)
class Entity:
    """The state that a projection keeps for one key of one chat."""

    chat_id: str
    key: str
    """Empty if the projection has one state for the whole chat."""
    state: Any
    first_sequence_number: int
    sequence_number: int = 0
    """Of the last row folded in."""

    def as_json(self) -> dict[str, Any]:
        """Return the entity as the command line and the HTTP API show it."""
        return {"chatId": self.chat_id, "key": self.key, "sequenceNumber": self.sequence_number, "state": self.state}


@dataclass(frozen=True, eq=False)
class Projection:
    """`reduce` may change the state that it is given, but not the row, and returns the new state.

    With a `key`, a chat has one state for each key, and `finalize` gets them as a dict in order of arrival.
    """

    name: str
    initial: Callable[[], Any]
    reduce: Callable[[Any, Row], Any]
    types: Collection[str] = ("*",)
    """The event types that it reads; `*` matches any text."""
    key: Callable[[Row], object] | None = None
    """Returns None for a row that concerns no entity."""
    finalize: Callable[[Any], Any] | None = None
    version: int = 1
    """Change it with the code, and the live state is rebuilt."""

    def __post_init__(self) -> None:
        # It names a Kafka topic, where "." and "_" would collide.
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", self.name):
            raise ProjectionError(f"a projection's name has a-z, 0-9, '-' and '_' only, unlike {self.name!r}")
        object.__setattr__(self, "types", (self.types,) if isinstance(self.types, str) else tuple(self.types))

    def reads(self, event_type: str) -> bool:
        return _reads(self, event_type)

    def key_of(self, row: Row) -> str | None:
        if self.key is None:
            return WHOLE_CHAT
        try:
            key = self.key(row)
            if key is None or is_id(key):
                return key  # type: ignore[return-value]
            # Any key must fit a Kafka key and an index, so an odd one is written as JSON, or else hashed.
            return text if is_id(text := to_json(key)) else f"sha256:{sha256(text.encode()).hexdigest()}"
        except Exception as error:
            raise self._failure(row, error) from error

    def step(self, entity: Entity, row: Row) -> None:
        try:
            entity.state = self.reduce(entity.state if entity.sequence_number else self.initial(), row)
        except Exception as error:
            raise self._failure(row, error) from error
        entity.sequence_number = row.sequence_number

    def result(self, states: dict[str, Any]) -> Any:
        """What readers get, from the states by key."""
        state = states if self.key else states[WHOLE_CHAT] if states else self.initial()
        return self.finalize(state) if self.finalize else state

    def _failure(self, row: Row, error: Exception) -> ProjectionError:
        cause = f"{type(error).__name__}: {error}"
        return ProjectionError(f"the projection {self.name} raised at row {row.sequence_number}: {cause:.200}")


@lru_cache(maxsize=16384)
def _reads(projection: Projection, event_type: str) -> bool:
    return any(fnmatchcase(event_type, pattern) for pattern in projection.types)


class FoldResult(NamedTuple):
    state: Any
    rows_processed: int
    projection: str
    """Its name."""


class Fold:
    """A fold under way."""

    def __init__(self, projection: Projection) -> None:
        self.projection = projection
        self.entities: dict[str, Entity] = {}

    def apply(self, row: Row) -> Entity | None:
        """Return the entity that the row concerns."""
        if not _reads(self.projection, row.event_type) or not row.sequence_number:
            return None
        if (key := self.projection.key_of(row)) is None:
            return None
        if (entity := self.entities.get(key)) is None:
            entity = self.entities[key] = Entity(row.chat_id or NO_CHAT, key, None, row.sequence_number)
        self.projection.step(entity, row)
        return entity

    def result(self) -> Any:
        """It shares its parts with the fold, so copy it if more rows will follow."""
        return self.projection.result({key: entity.state for key, entity in self.entities.items()})


def fold(projection: Projection, rows: Iterable[Row]) -> FoldResult:
    """Rows are taken in the order given. Those that belong to no chat change nothing."""
    folding, count = Fold(projection), 0
    for row in rows:
        folding.apply(row)
        count += 1
    return FoldResult(folding.result(), count, projection.name)
