"""Folding batches into the live tables, with Postgres for the rows that a chat's state has missed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from turnlog.processors.projector.changelogs import Changelogs
from turnlog.processors.projector.chat_update import ProjectionUpdate
from turnlog.projections import Projection
from turnlog.runtime import Settings
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.offsets import sink_offsets
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import from_json, to_json
from turnlog.schemas.records.entity import EntityRecord, chat_prefix, entity_key
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.removal import TOMBSTONES


class SinkBehindError(Exception):
    """Postgres does not have the rows that are needed yet."""


class LiveState:
    """Each chat has a cursor: the last row that it has seen, and the generation of each projection that saw it."""

    def __init__(self, settings: Settings, projections: Mapping[str, Projection], changelogs: Changelogs) -> None:
        self.projections = projections
        self.generations: dict[str, int] = {}
        """Of the projections that run here."""
        self.database = Database(settings)
        self._settings, self._changelogs = settings, changelogs
        self._topics = {name: settings.projection_topic(name) for name in projections}

    def apply(self, partition: int, first_offset: int, rows: Iterable[Row]) -> None:
        """Fold a stretch of the stamped topic."""
        by_chat: dict[Chat, list[Row]] = defaultdict(list)
        for row in rows:
            if row.chat_id:
                by_chat[row.tenant_id, row.chat_id].append(row)
        self._advance(
            partition, {chat: (new[0].sequence_number - 1, new) for chat, new in by_chat.items()}, first_offset
        )

    def refresh(self, partition: int, lengths: Mapping[Chat, int]) -> None:
        """Bring chats up to rows that Postgres is known to have."""
        self._advance(partition, {chat: (length, []) for chat, length in lengths.items()}, 0)

    def _advance(self, partition: int, chats: Mapping[Chat, tuple[int, list[Row]]], needed_offset: int) -> None:
        """Each chat comes with its new rows, and the sequence number before them."""
        entities: dict[str, list[EntityRecord]] = defaultdict(list)
        cursors = []
        for chat, (before, rows) in chats.items():
            cursor = self._changelogs.stores[self._settings.cursors_topic].read(partition, entity_key(*chat, ""))
            seen, seen_by = (cursor.sequence_number, from_json(cursor.state_json)) if cursor else (0, {})
            last = rows[-1].sequence_number if rows else before
            rebuilt = [name for name, number in self.generations.items() if seen_by.get(name, 0) < number]
            if last <= seen and not rebuilt:
                continue
            missed: Iterable[Row] = ()
            if (after := 0 if rebuilt else seen) < before:
                if needed_offset:
                    self._require_flushed(partition, needed_offset)
                    needed_offset = 0
                missed = log_table.rows_between(self.database, chat, after, before)
            generations = {name: max(number, seen_by.get(name, 0)) for name, number in self.generations.items()}
            updates = self._fold(partition, chat, generations, dict.fromkeys(rebuilt, 0), seen, chain(missed, rows))
            for name, update in updates.items():
                entities[self._topics[name]] += update.records()
            for name in rebuilt if cursor else ():
                update = updates.get(name) or self._update(partition, chat, name, generations[name], 0)
                stored = self._changelogs.stores[self._topics[name]].scan(partition, chat_prefix(*chat))
                entities[self._topics[name]] += update.removals(stored)
            # Its rank rises with every change, so that a zombie's cursor loses to it.
            generation = max(cursor.generation if cursor else 0, *generations.values(), 1)
            cursors.append(EntityRecord(*chat, "", generation, 1, last, state_json=to_json(generations)))
        # A cursor vouches for its chat's entities, so they go first.
        self._changelogs.publish(partition, entities)
        self._changelogs.publish(partition, {self._settings.cursors_topic: cursors})

    def _fold(
        self,
        partition: int,
        chat: Chat,
        generations: dict[str, int],
        starts: dict[str, int],
        seen: int,
        rows: Iterable[Row],
    ) -> dict[str, ProjectionUpdate]:
        updates: dict[str, ProjectionUpdate] = {}
        readers: dict[str, list[ProjectionUpdate]] = {}
        for row in rows:
            if row.event_type in TOMBSTONES:
                for name, generation in generations.items():
                    if name not in updates:
                        updates[name] = self._update(partition, chat, name, generation, starts.get(name, seen))
                    store = self._changelogs.stores[self._topics[name]]
                    updates[name].erase(store.scan_to_erase(partition, chat_prefix(*chat)), row.sequence_number)
            if row.event_type not in readers:
                names = [name for name in generations if self.projections[name].reads(row.event_type)]
                for name in names:
                    if name not in updates:
                        updates[name] = self._update(partition, chat, name, generations[name], starts.get(name, seen))
                readers[row.event_type] = [updates[name] for name in names]
            for update in readers[row.event_type]:
                update.apply(row)
        return updates

    def _update(self, partition: int, chat: Chat, name: str, generation: int, after: int) -> ProjectionUpdate:
        store = self._changelogs.stores[self._topics[name]]
        return ProjectionUpdate(
            self.projections[name], chat, generation, after, lambda key: store.read(partition, entity_key(*chat, key))
        )

    def _require_flushed(self, partition: int, offset: int) -> None:
        topic = self._settings.stamped_topic
        if sink_offsets(self.database.connection, topic)[Partition(topic, partition)] < offset:
            raise SinkBehindError
