"""Projections' entities: from the live table, or as they change in a chat."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from heapq import merge
from itertools import chain
from typing import NamedTuple

from turnlog.projections import Fold, Projection
from turnlog.projections.definition import Entity
from turnlog.readers.queries.selection import Selection, paged
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import from_json
from turnlog.schemas.payloads.offloading import REFERENCE_PREFIX
from turnlog.schemas.records.entity import DEFERRED_STATUS
from turnlog.schemas.records.event import check_id
from turnlog.schemas.records.removal import TOMBSTONES


class StoredEntity(NamedTuple):
    chat_id: str
    key: str
    state_json: str | None
    """None if it is deferred."""
    sequence_number: int
    first_sequence_number: int
    status: str | None


def stored_entities(
    selection: Selection,
    name: str,
    chat_id: str | None,
    status: str | None = None,
    after: tuple[str, str] | None = None,
) -> Iterator[StoredEntity]:
    conditions = {"tenant_id": selection.tenant_id, "projection": name, "chat_id": chat_id, "status": status}
    given = {column: value for column, value in conditions.items() if value is not None}
    for column, value in given.items():
        check_id(column, value)
    for part in filter(None, after or ()):
        check_id("after", part)
    query = f"""
        SELECT chat_id, key, coalesce(state_exact, state::text), sequence_number, first_sequence_number, status
        FROM turnlog_entities WHERE {" AND ".join(f"{column} = %s" for column in given)} AND (chat_id, key) > (%s, %s)
        ORDER BY chat_id, key LIMIT {PAGE_ROWS}
    """

    def fetch_after(last: StoredEntity | None) -> list[StoredEntity]:
        start = last[:2] if last else after or ("", "")
        return [StoredEntity(*values) for values in selection.database.fetch(query, [*given.values(), *start])]

    return chain.from_iterable(paged(fetch_after))


def live_entities(
    selection: Selection,
    projection: Projection,
    chat_id: str | None,
    status: str | None,
    after: tuple[str, str] | None,
    rows_of: Callable[[str], Iterable[Row]],
) -> Iterator[Entity]:
    """Those that are deferred, or may hold an artifact's reference, are folded from their chat's resolved rows."""
    stored = stored_entities(selection, projection.name, chat_id, status, after)
    if status not in (None, DEFERRED_STATUS):
        deferred = stored_entities(selection, projection.name, chat_id, DEFERRED_STATUS, after)
        stored = iter(merge(stored, deferred, key=lambda each: each[:2]))
    folded_chat, folded = None, Fold(projection)
    for each in stored:
        if each.state_json is not None and REFERENCE_PREFIX not in each.state_json:
            yield Entity(
                each.chat_id, each.key, from_json(each.state_json), each.first_sequence_number, each.sequence_number
            )
            continue
        if folded_chat != each.chat_id:
            folded_chat, folded = each.chat_id, Fold(projection)
            for row in rows_of(each.chat_id):
                folded.apply(row)
        entity = folded.entities.get(each.key)
        if entity and (status is None or (isinstance(entity.state, dict) and entity.state.get("status") == status)):
            yield entity


class Watch:
    """Turns a chat's rows, from its first on, into the entities that change after a sequence number."""

    def __init__(self, projection: Projection, chat_id: str, after: int) -> None:
        self._fold, self.chat_id, self._after = Fold(projection), chat_id, after
        self._changed: dict[str, Entity] = {}
        self.seen = 0

    def feed(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.seen = row.sequence_number
            if row.event_type in TOMBSTONES:
                self._fold, self._changed = Fold(self._fold.projection), {}
            if (entity := self._fold.apply(row)) and row.sequence_number > self._after:
                self._changed[entity.key] = entity

    def changes(self) -> list[Entity]:
        """In the order of their sequence numbers, so that the last one seen is where to resume."""
        changed, self._changed = sorted(self._changed.values(), key=lambda entity: entity.sequence_number), {}
        return [deepcopy(entity) for entity in changed]
