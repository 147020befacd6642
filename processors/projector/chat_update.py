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
    """The changes that one batch of a chat's rows makes to the entities of one projection."""

    projection: Projection
    chat: Chat
    generation: int
    after: int
    """The rows up to this one are in the stored entities already."""
    load: Callable[[str], EntityRecord | None]
    """Returns the stored record of the entity with this key, if there is one."""

    def __post_init__(self) -> None:
        self._entities: dict[str, Entity] = {}
        self._deferred: dict[str, str] = {}
        """The reason why each deferred entity is deferred, by key."""
        self._erased: dict[str, EntityRecord] = {}

    def apply(self, row: Row) -> None:
        """Fold in a row. If the projection raises, only the row's entity is deferred, and readers fold it."""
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
        """Return the entity with this key, which is loaded from the store when the batch first touches it."""
        entity = self._entities.get(key)
        if entity is not None:
            return entity
        _, chat_id = self.chat
        entity = Entity(chat_id, key, None, row.sequence_number)
        self._entities[key] = entity
        stored = None if key in self._erased else self.load(key)
        if stored and stored.generation >= self.generation and not stored.is_removed:
            entity.first_sequence_number = stored.first_sequence_number
            entity.sequence_number = stored.sequence_number
            if stored.deferred:
                self._deferred[key] = stored.deferred
            else:
                entity.state = from_json(stored.state_json)
        return entity

    def erase(self, stored: Iterable[EntityRecord], tombstone_number: int) -> None:
        """Drop the entities that began before the tombstone. After a crash, later ones can be stored already."""
        untouched = [record for record in stored if not record.is_erased and record.key not in self._entities]
        touched = [self._without_state(key, entity.first_sequence_number) for key, entity in self._entities.items()]
        for old in untouched + touched:
            if old.first_sequence_number < tombstone_number:
                self._erased[old.key] = old.erased(max(self.generation, old.generation), tombstone_number)
                self._entities.pop(old.key, None)
                self._deferred.pop(old.key, None)

    def records(self) -> Iterator[EntityRecord]:
        """Yield one record for each entity that was touched or erased. A state that cannot be kept is deferred."""
        yield from (record for key, record in self._erased.items() if key not in self._entities)
        tenant_id, chat_id = self.chat
        for key, entity in self._entities.items():
            record = EntityRecord(
                tenant_id, chat_id, key, self.generation, entity.first_sequence_number, entity.sequence_number
            )
            if key not in self._deferred:
                record.state_json = self._as_json(entity)  # which may defer it
            if key in self._deferred:
                record.status = DEFERRED_STATUS
                record.deferred = self._deferred[key]
            else:
                record.status = status_of(entity.state)
            yield record

    def removals(self, stored: Iterable[EntityRecord]) -> Iterator[EntityRecord]:
        """After a fold from the first row, yield a record that removes each stored entity that it has not produced."""
        for old in stored:
            is_handled = old.key in self._entities or old.key in self._erased
            if not is_handled and old.generation < self.generation and not old.is_removed:
                yield self._without_state(old.key, first_sequence_number=0)

    def _without_state(self, key: str, first_sequence_number: int) -> EntityRecord:
        tenant_id, chat_id = self.chat
        return EntityRecord(tenant_id, chat_id, key, self.generation, first_sequence_number, sequence_number=0)

    def _as_json(self, entity: Entity) -> str:
        """Return the entity's state as JSON. If it cannot be kept, defer the entity and return an empty string."""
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
