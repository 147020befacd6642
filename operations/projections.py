"""Rebuilding live projections, and auditing them against fresh folds."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from turnlog.operations.cluster.catching_up import Workers
from turnlog.projections import Fold, Projection, ProjectionError
from turnlog.projections.definition import WHOLE_CHAT
from turnlog.readers.queries.entities import StoredEntity, stored_entities
from turnlog.readers.queries.selection import Selection
from turnlog.runtime import Settings
from turnlog.runtime.postgres import generations, log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.offsets import recorded_topics
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.entity import status_of
from turnlog.schemas.records.event import Chat

_CHATS_PER_PAGE = 2000


class Difference(NamedTuple):
    projection: str
    tenant_id: str
    chat_id: str
    key: str
    problem: str


class ProjectionStatus(NamedTuple):
    name: str
    version: int
    is_built: bool
    entities: int
    deferred: int
    reason: str | None
    """Why one of them is deferred."""


class LiveProjections:
    def __init__(self, settings: Settings, timeout_s: float = 120) -> None:
        self._settings, self._database = settings, Database(settings)
        self._workers = Workers(settings, self._database, timeout_s)
        topic = settings.stamped_topic
        self._partition_count = recorded_topics(self._database.connection, [topic])[topic].partitions
        self.chats_audited = 0

    def statuses(self) -> list[ProjectionStatus]:
        query = "SELECT projection, count(*), count(deferred), min(deferred) FROM turnlog_entities GROUP BY 1"
        counts = {name: rest for name, *rest in self._database.fetch(query)}
        return [
            ProjectionStatus(
                name, each.version, len(each.swept) == self._partition_count, *counts.get(name, (0, 0, None))
            )
            for name, each in generations.registrations(self._database.connection).items()
        ]

    def rebuild(self, name: str) -> None:
        """Return once Postgres has the new state. The old state stays readable until it is replaced."""
        if name not in (known := generations.registrations(self._database.connection)):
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
            return all(name in known and len(known[name].swept) == self._partition_count for name in names)

        self._workers.wait(are_built, f"a projector to build {', '.join(names)}")
        self._workers.await_group("projector", self._settings.stamped_topic)
        self._workers.await_sink([self._settings.stamped_topic, *map(self._settings.projection_topic, names)])

    def audit(self, projections: Collection[Projection], tenant_id: str | None = None) -> Iterator[Difference]:
        """Safe while events arrive: each entity is compared at the sequence number that it has reached."""
        names = [projection.name for projection in projections]
        after = tenant_id or "", ""
        while page := log_table.chat_lengths(self._database.connection, after, _CHATS_PER_PAGE):
            after = max(page)
            self.catch_up(names)
            for chat, length in page.items():
                if tenant_id not in (None, chat[0]):
                    break
                yield from self._audit_chat(projections, chat, length)
                self.chats_audited += 1
            if tenant_id not in (None, after[0]):
                break
        query = """
            SELECT projection, tenant_id, chat_id, key FROM turnlog_entities AS entity
            WHERE projection = ANY(%s) AND tenant_id = coalesce(%s, tenant_id) AND NOT EXISTS (
                SELECT FROM harness_event_log WHERE (tenant_id, chat_id) = (entity.tenant_id, entity.chat_id)
            )
        """
        if orphans := set(self._database.fetch(query, [names, tenant_id])):
            self.catch_up(names)  # their rows may be on the way
            for orphan in sorted(orphans.intersection(self._database.fetch(query, [names, tenant_id]))):
                yield Difference._make((*orphan, "its chat has no rows"))

    def _audit_chat(self, projections: Collection[Projection], chat: Chat, length: int) -> Iterator[Difference]:
        """The live state must have every row up to `length`, and may have later ones."""
        selection = Selection(self._database, chat[0])
        live = {
            each: {entity.key: entity for entity in stored_entities(selection, each.name, chat[1])}
            for each in projections
        }
        reached = max((entity.sequence_number for entities in live.values() for entity in entities.values()), default=0)
        if reached > length and reached > selection.last_sequence_number(chat[1]):
            self.catch_up([])
        checks = [_Check(projection, entities, length) for projection, entities in live.items()]
        for row in chain.from_iterable(selection.chat_pages(chat[1], 0, {}, max(length, reached))):
            for check in checks:
                check.apply(row)
        for check in checks:
            yield from (Difference(check.projection.name, *chat, *found) for found in check.differences())

    def close(self) -> None:
        self._database.close()


class _Check:
    def __init__(self, projection: Projection, live: dict[str, StoredEntity], length: int) -> None:
        self.projection = projection
        self._fold, self._live, self._length = Fold(projection), live, length

    def apply(self, row: Row) -> None:
        if not self.projection.reads(row.event_type):
            return
        # What raises here must be deferred there; a deferred entity has no state to compare.
        with suppress(ProjectionError):
            stored = self._live.get(self.projection.key_of(row) or WHOLE_CHAT)
            if row.sequence_number <= max(self._length, stored.sequence_number if stored else 0):
                self._fold.apply(row)

    def differences(self) -> Iterator[tuple[str, str]]:
        for key in sorted(self._live.keys() | self._fold.entities.keys()):
            stored, folded = self._live.get(key), self._fold.entities.get(key)
            if stored is None:
                yield key, "it is missing from the live state"
            elif stored.state_json is None:
                continue
            elif folded is None:
                yield key, "no row produces it"
            elif stored.sequence_number != folded.sequence_number:
                yield key, f"it is at row {stored.sequence_number}, but the fold is at {folded.sequence_number}"
            elif (stored.state_json, stored.status or "") != (to_json(folded.state), status_of(folded.state)):
                yield key, f"its state at row {stored.sequence_number} is not the fold's"
