"""Rebuilding live projections, and auditing them against fresh folds."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from turnlog.operations.cluster.catching_up import Workers
from turnlog.projections import Entity, Fold, Projection, ProjectionError
from turnlog.projections.definition import WHOLE_CHAT
from turnlog.projections.large_values import stands_for
from turnlog.readers.queries.entities import defers_its_chat, stored_entities
from turnlog.readers.queries.selection import Selection
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import LazyStore
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables import generations
from turnlog.runtime.postgres.tables.offsets import recorded_topics
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import from_json, to_json
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.schemas.records.entity import EntityRecord, status_of
from turnlog.schemas.records.event import Chat

_CHATS_PER_PAGE = 2000


class Difference(NamedTuple):
    """A live entity that does not equal the fold of its chat's rows."""

    projection: str
    tenant_id: str
    chat_id: str
    key: str
    problem: str


class ProjectionStatus(NamedTuple):
    """Whether a live projection is built, and how many entities it has."""

    name: str
    version: int
    is_built: bool
    entities: int
    deferred: int
    reason: str | None
    """The reason why one of the deferred entities is deferred, if there are any."""


class LiveProjections:
    """Inspects, rebuilds and audits the live projections of all tenants.

    Each wait for a worker raises TurnlogError after `timeout_s` seconds.
    """

    def __init__(self, settings: Settings, timeout_s: float = 120) -> None:
        self._settings = settings
        self._store = LazyStore(settings)
        self._database = Database(settings)
        self._workers = Workers(settings, self._database, timeout_s)
        topic = settings.stamped_topic
        self._partition_count = recorded_topics(self._database.connection, [topic])[topic].partitions
        self.chats_audited = 0

    def statuses(self) -> list[ProjectionStatus]:
        """Return the status of each live projection, ordered by name."""
        query = "SELECT projection, count(*), count(deferred), min(deferred) FROM turnlog_entities GROUP BY 1"
        found = self._database.fetch(query)
        counts = {name: (entities, deferred, reason) for name, entities, deferred, reason in found}
        statuses = []
        for name, registration in generations.registrations(self._database.connection).items():
            entities, deferred, reason = counts.get(name, (0, 0, None))
            status = ProjectionStatus(
                name=name,
                version=registration.version,
                is_built=self._is_built(registration),
                entities=entities,
                deferred=deferred,
                reason=reason,
            )
            statuses.append(status)
        return statuses

    def _is_built(self, registration: generations.Registration) -> bool:
        return len(registration.swept) == self._partition_count

    def rebuild(self, name: str) -> None:
        """Make the projectors fold every chat again, and return once Postgres has the new state.

        The old state stays readable until it is replaced. Raises ProjectionError if no projector runs the projection.
        """
        known = generations.registrations(self._database.connection)
        if name not in known:
            raise ProjectionError(
                f"no projector runs {name!r}; name its module in TURNLOG_PROJECTIONS and restart the projectors. "
                f"They run {', '.join(known) or 'nothing yet'}."
            )
        generations.start_generation(self._database.connection, name)
        self.catch_up([name])

    def catch_up(self, names: Collection[str]) -> None:
        """Wait until the live tables reflect every row that is stamped by now."""

        def are_built() -> bool:
            known = generations.registrations(self._database.connection)
            return all(name in known and self._is_built(known[name]) for name in names)

        self._workers.wait(are_built, f"a projector to build {', '.join(names)}")
        self._workers.await_group("projector", self._settings.stamped_topic)
        projection_topics = [self._settings.projection_topic(name) for name in names]
        self._workers.await_sink([self._settings.stamped_topic, *projection_topics])

    def audit(self, projections: Collection[Projection], tenant_id: str | None = None) -> Iterator[Difference]:
        """Fold every chat afresh, of one tenant or of all, and yield each difference from the live state.

        The folds get the rows with their large values, so they show a live state that was computed from a reference.
        It is safe while events arrive, because each entity is compared at the sequence number that it has reached.
        """
        names = [projection.name for projection in projections]
        for chat, length in self._caught_up_chats(names, tenant_id):
            yield from self._audit_chat(projections, chat, length)
            self.chats_audited += 1
        yield from self._audit_orphans(names, tenant_id)

    def _caught_up_chats(self, names: list[str], only_tenant_id: str | None) -> Iterator[tuple[Chat, int]]:
        """Yield each chat with a length that the named projections have reached."""
        after = (only_tenant_id or "", "")
        while page := log_table.chat_lengths(self._database.connection, after, _CHATS_PER_PAGE):
            after = max(page)
            self.catch_up(names)
            for chat, length in page.items():
                tenant_id, _ = chat
                if only_tenant_id is not None and tenant_id != only_tenant_id:
                    return
                yield chat, length

    def _audit_chat(self, projections: Collection[Projection], chat: Chat, length: int) -> Iterator[Difference]:
        """The live state must have every row up to `length`, and may have later ones."""
        tenant_id, chat_id = chat
        selection = Selection(self._database, tenant_id)
        checks = []
        for projection in dict.fromkeys(projections):
            live = {record.key: record for record in stored_entities(selection, projection.name, chat_id)}
            if not any(map(defers_its_chat, live.values())):
                checks.append(_Check(projection, live, length))
        reached = max((check.reached for check in checks), default=0)
        if reached > length and reached > selection.last_sequence_number(chat_id):
            self.catch_up([])  # the sink has stored an entity before its rows
        for row in chain.from_iterable(selection.chat_pages(chat_id, 0, {}, until=max(length, reached))):
            self._apply(row, [check for check in checks if check.projection.reads(row.event_type)])
        for check in checks:
            for key, problem in check.differences():
                yield Difference(check.projection.name, tenant_id, chat_id, key, problem)

    def _apply(self, row: Row, checks: list["_Check"]) -> None:
        try:
            resolved = self._store.resolve(row) if checks else row
        except ArtifactError as error:
            for check in checks:
                check.obstacle = f"it cannot be checked at row {row.sequence_number}: {error}"
            return
        for check in checks:
            check.apply(resolved)

    def _audit_orphans(self, names: list[str], only_tenant_id: str | None) -> Iterator[Difference]:
        orphans = log_table.entities_without_rows(self._database, names, only_tenant_id)
        if not orphans:
            return
        self.catch_up(names)  # their rows may be on the way
        orphans &= log_table.entities_without_rows(self._database, names, only_tenant_id)
        for name, tenant_id, chat_id, key in sorted(orphans):
            yield Difference(name, tenant_id, chat_id, key, "its chat has no rows")

    def close(self) -> None:
        """Close the connection to Postgres."""
        self._database.close()


class _Check:
    """Compares one projection's live entities of one chat with a fresh fold."""

    def __init__(self, projection: Projection, live: dict[str, EntityRecord], length: int) -> None:
        self.projection = projection
        self.reached = max((record.sequence_number for record in live.values()), default=0)
        self.obstacle: str | None = None
        """The reason why the chat cannot be folded, if there is one."""
        self._fold = Fold(projection)
        self._live = live
        self._length = length

    def apply(self, row: Row) -> None:
        """Fold in the row, if its live entity must have it or has come as far."""
        # What raises here must be deferred there; a deferred entity has no state to compare.
        with suppress(ProjectionError):
            stored = self._live.get(self.projection.key_of(row) or WHOLE_CHAT)
            stored_through = stored.sequence_number if stored else 0
            if row.sequence_number <= max(self._length, stored_through):
                self._fold.apply(row)

    def differences(self) -> Iterator[tuple[str, str]]:
        """Yield the key of each entity that differs, with a description of how."""
        if self.obstacle:
            yield WHOLE_CHAT, self.obstacle
            return
        for key in sorted(self._live.keys() | self._fold.entities.keys()):
            problem = _difference(self._live.get(key), self._fold.entities.get(key))
            if problem:
                yield key, problem


def _difference(stored: EntityRecord | None, folded: Entity | None) -> str | None:
    if stored is None:
        return "it is missing from the live state"
    if not stored.state_json:  # it is deferred
        return None
    if folded is None:
        return "no row produces it"
    if stored.sequence_number != folded.sequence_number:
        return f"it is at row {stored.sequence_number}, but the fold is at {folded.sequence_number}"
    if not _has_state(stored, folded.state):
        return f"its state at row {stored.sequence_number} is not the fold's"
    return None


def _has_state(stored: EntityRecord, state: object) -> bool:
    if stored.status != status_of(state):
        return False
    state_json = to_json(state)
    return stored.state_json == state_json or stands_for(from_json(stored.state_json), from_json(state_json))
