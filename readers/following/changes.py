"""This module turns a followed chat's rows into the entities of a projection that they change."""

from collections.abc import Callable

from turnlog.projections import Entity, Projection
from turnlog.readers.queries.entities import Watch
from turnlog.schemas import Row


class EntityChanges:
    """This folds a chat from its first row on, and reports the entities that change after the row `after`."""

    def __init__(self, projection: Projection, chat_id: str, after: int, resolve: Callable[[Row], Row]) -> None:
        self._projection = projection
        self._watch = Watch(projection, chat_id, after)
        self._resolve = resolve

    def fold(self, rows: list[Row], is_behind: bool) -> list[Entity]:
        """Fold the next rows in, and return each entity that has changed since it was last returned.

        While the follower is behind, the changes are held back, so that an entity is not sent once for each page. It
        may read the artifact store, so a task must call it in a thread.
        """
        self._watch.feed(self._resolve(row) if self._projection.reads(row.event_type) else row for row in rows)
        if is_behind:
            return []
        return self._watch.changes()
