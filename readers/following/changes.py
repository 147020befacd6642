"""Turning a followed chat's rows into the entities of a projection that they change."""

from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from operator import attrgetter

from turnlog.projections import Entity, Fold, Projection
from turnlog.projections.traces.projection import TraceProjection
from turnlog.readers.queries.sizes import size_of
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import SPAN_TYPES
from turnlog.schemas.records.removal import TOMBSTONES


class EntityChanges:
    """Folds a chat from its first row on, and reports the entities that change after the row `after`."""

    def __init__(self, projection: Projection, after: int, resolve: Callable[[Row], Row]) -> None:
        self._projection = projection
        self._after = after
        self._resolve = resolve
        self._fold = Fold(projection)
        self._changed: dict[str, Entity] = {}
        self._of_spans: dict[str, Entity] = {}
        """What the chat's spans showed when they were last put together."""
        self._has_new_spans = False
        self._last = 0
        self._resume_after = after
        self._measured_bytes = 0
        self._unmeasured_bytes = 0
        """The payloads that have been folded in since the state was last measured."""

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
        self._note_changes_of_spans()
        changed = sorted(self._changed.values(), key=attrgetter("sequence_number"))
        self._changed = {}
        copies = [deepcopy(entity) for entity in changed]
        # One span can change several entities. A reader who resumes between them must get them all again.
        for entity, following in pairwise(copies):
            if entity.sequence_number == following.sequence_number:
                entity.sequence_number = self._resume_after
            self._resume_after = entity.sequence_number
        if copies:
            self._resume_after = copies[-1].sequence_number
        return copies

    def state_bytes(self) -> int:
        """Return about how large the folded state is.

        It is measured again only after rows of half its size, so that measuring costs in proportion to them.
        """
        if 2 * self._unmeasured_bytes > self._measured_bytes:
            self._measured_bytes = sum(map(size_of, self._fold.entities.values()))
            self._unmeasured_bytes = 0
        return self._measured_bytes

    def _apply(self, row: Row) -> None:
        if row.event_type in TOMBSTONES:
            self._fold = Fold(self._projection)
            self._changed = {}
            self._of_spans = {}
        if not self._projection.reads(row.event_type):
            return
        if self._last <= self._after < row.sequence_number:
            self._note_changes_of_spans()  # What the reader has seen already is no change.
        self._last = row.sequence_number
        resolved = self._resolve(row)
        self._unmeasured_bytes += len(resolved.payload_json)
        entity = self._fold.apply(resolved)
        if entity and isinstance(self._projection, TraceProjection) and row.event_type in SPAN_TYPES:
            self._has_new_spans = True
        elif entity and row.sequence_number > self._after:
            self._changed[entity.key] = entity

    def _note_changes_of_spans(self) -> None:
        """A span can add or change any message or tool call of its trace, so all are compared with what they were."""
        if not self._has_new_spans or not isinstance(self._projection, TraceProjection):
            return
        self._has_new_spans = False
        for entity in self._projection.shown(self._fold.entities.values()):
            before = self._of_spans.get(entity.key)
            self._of_spans[entity.key] = entity
            if entity.sequence_number > self._after and (before is None or before.state != entity.state):
                self._changed[entity.key] = entity
