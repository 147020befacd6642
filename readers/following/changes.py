"""Turning a followed chat's rows into the entities of a projection that they change."""

from collections.abc import Callable
from copy import deepcopy
from operator import attrgetter

from turnlog.projections import Entity, Fold, Projection
from turnlog.schemas import Row
from turnlog.schemas.records.removal import TOMBSTONES


class EntityChanges:
    """Folds a chat from its first row on, and reports the entities that change after the row `after`."""

    def __init__(self, projection: Projection, after: int, resolve: Callable[[Row], Row]) -> None:
        self._projection = projection
        self._after = after
        self._resolve = resolve
        self._fold = Fold(projection)
        self._changed: dict[str, Entity] = {}

    def fold(self, rows: list[Row], is_behind: bool) -> list[Entity]:
        """Fold the next rows in, and return a copy of each entity that has changed since it was last returned.

        They are ordered by sequence number, so a reader can resume after the last one that it has seen. While the
        follower is behind, the changes are held back, so that an entity is not sent once for each page. It may read
        the artifact store, so a task must call it in a thread.
        """
        for row in rows:
            self._apply(row)
        if is_behind:
            return []
        changed = sorted(self._changed.values(), key=attrgetter("sequence_number"))
        self._changed = {}
        return [deepcopy(entity) for entity in changed]

    def _apply(self, row: Row) -> None:
        if row.event_type in TOMBSTONES:
            self._fold = Fold(self._projection)
            self._changed = {}
        if not self._projection.reads(row.event_type):
            return
        entity = self._fold.apply(self._resolve(row))
        if entity and row.sequence_number > self._after:
            self._changed[entity.key] = entity
