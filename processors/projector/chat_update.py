"""One chat's live state while a batch of rows is folded into it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from turnlog.projections import Projection, ProjectionError
from turnlog.projections.definition import WHOLE_CHAT, Entity
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.limits import MAX_STATE_BYTES
from turnlog.schemas.payloads.json_text import from_json, to_json
from turnlog.schemas.records.entity import DEFERRED_STATUS, EntityRecord, status_of
from turnlog.schemas.records.event import Chat

log = logging.getLogger(__name__)


@dataclass
class ProjectionUpdate:
    projection: Projection
    chat: Chat
    generation: int
    after: int
    """The rows up to this one are in the stored entities already."""
    load: Callable[[str], EntityRecord | None]

    def __post_init__(self) -> None:
        self._entities: dict[str, Entity] = {}
        self._deferred: dict[str, str] = {}
        self._erased: dict[str, EntityRecord] = {}

    def apply(self, row: Row) -> None:
        """A projection that raises loses the one entity, which is then folded on read."""
        if row.sequence_number <= self.after:
            return
        key: str | None = WHOLE_CHAT  # which stands for the whole chat if `key_of` raises
        try:
            key = self.projection.key_of(row)
            if key is None:
                return
            entity = self._entity(key, row)
            # After a crash, an entity can be ahead of its chat's cursor.
            if row.sequence_number > entity.sequence_number and key not in self._deferred:
                self.projection.step(entity, row)
        except ProjectionError as error:
            entity = self._entity(key or WHOLE_CHAT, row)
            self._defer(entity.key, str(error))
        entity.sequence_number = max(entity.sequence_number, row.sequence_number)

    def _entity(self, key: str, row: Row) -> Entity:
        if (entity := self._entities.get(key)) is None:
            entity = self._entities[key] = Entity(self.chat[1], key, None, row.sequence_number)
            stored = None if key in self._erased else self.load(key)
            if stored and stored.generation >= self.generation and not stored.is_removed:
                entity.first_sequence_number, entity.sequence_number = (
                    stored.first_sequence_number,
                    stored.sequence_number,
                )
                if stored.deferred:
                    self._deferred[key] = stored.deferred
                else:
                    entity.state = from_json(stored.state_json)
        return entity

    def erase(self, stored: Iterable[EntityRecord], tombstone_number: int) -> None:
        """Drop what began before the tombstone. After a crash, later entities can be stored already."""
        touched = [
            EntityRecord(*self.chat, key, 0, each.first_sequence_number, 0) for key, each in self._entities.items()
        ]
        for old in (*(each for each in stored if not each.is_erased and each.key not in self._entities), *touched):
            if old.first_sequence_number < tombstone_number:
                self._erased[old.key] = old.erased(max(self.generation, old.generation), tombstone_number)
                self._entities.pop(old.key, None)
                self._deferred.pop(old.key, None)

    def records(self) -> Iterator[EntityRecord]:
        """Each touched entity, once."""
        yield from (record for key, record in self._erased.items() if key not in self._entities)
        for key, entity in self._entities.items():
            record = EntityRecord(
                *self.chat, key, self.generation, entity.first_sequence_number, entity.sequence_number
            )
            if key not in self._deferred:
                record.state_json = self._as_json(entity)
            if key in self._deferred:
                record.status, record.deferred = DEFERRED_STATUS, self._deferred[key]
            else:
                record.status = status_of(entity.state)
            yield record

    def removals(self, stored: Iterable[EntityRecord]) -> Iterator[EntityRecord]:
        """After a fold from the first row: the stored entities that it has not produced."""
        for old in stored:
            is_handled = old.key in self._entities or old.key in self._erased
            if not is_handled and old.generation < self.generation and not old.is_removed:
                yield EntityRecord(*self.chat, old.key, self.generation, 0, 0)

    def _as_json(self, entity: Entity) -> str:
        try:
            text = to_json(entity.state)
            if len(text.encode()) > MAX_STATE_BYTES:
                problem = f"the state has more than {MAX_STATE_BYTES:,} bytes"
            elif from_json(text) != entity.state:
                problem = "the state is not plain JSON"
            else:
                return text
        except (TurnlogError, TypeError, ValueError, RecursionError):
            problem = "the state is not plain JSON"
        self._defer(entity.key, problem)
        return ""

    def _defer(self, key: str, reason: str) -> None:
        if key not in self._deferred:
            self._deferred[key] = reason.encode("unicode_escape").decode()
            name = self.projection.name
            log.warning("%s defers an entity of chat %r; `turnlog projections list` says why", name, self.chat)
