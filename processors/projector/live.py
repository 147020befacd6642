"""Folding batches into the live tables, with Postgres for the rows that a chat's state has missed."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import chain, takewhile
from operator import attrgetter

from msgspec.structs import replace

from turnlog.processors.projector.changelogs import Changelogs
from turnlog.processors.projector.chat_update import ProjectionUpdate
from turnlog.processors.projector.cursors import CURSOR_KEY, Behind, Standing, next_cursor, standing_of
from turnlog.processors.projector.pacing.arrears import Arrear, Arrears
from turnlog.processors.projector.pacing.costs import Costs
from turnlog.processors.projector.store import EntityStore
from turnlog.projections import BUILT_IN, Projection
from turnlog.runtime import Settings
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.schemas import Row
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.entity import EntityRecord, chat_prefix, entity_key
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.removal import TOMBSTONES

_ROWS_PER_PIECE = 1000
_CHARS_PER_PIECE = 4 * MIB
_REMEMBERED_TYPE_SETS = 512
_MAX_REMEMBERED_TYPES_PER_SET = 32
_CATCH_UP_SLICE_S = 0.05

_type_of = attrgetter("event_type")


class SinkBehindError(Exception):
    """Postgres does not have the rows that are needed yet."""


@dataclass(slots=True)
class _Changes:
    """The records that are to be published in one partition."""

    entities: dict[str, list[EntityRecord]] = field(default_factory=lambda: defaultdict(list))
    """They are listed by topic."""
    cursors: list[EntityRecord] = field(default_factory=list)


class LiveState:
    """The live state of every projection, for the chats of this projector's partitions.

    Each chat has a cursor: the last row that it has seen, and the generation of each projection that saw it. A costly
    projection may fall behind the cursor, and `catch_up` then brings it level.
    """

    def __init__(self, settings: Settings, projections: Mapping[str, Projection], changelogs: Changelogs) -> None:
        self.projections = projections
        self.generations: dict[str, int] = {}
        """The current generation of each projection that runs here, by name. The sweeper sets it."""
        self.database = Database(settings)
        self.arrears = Arrears()
        """The chats in which projections are behind. It must be replaced when the partitions change hands."""
        self._settings = settings
        self._changelogs = changelogs
        self._topics = {name: settings.projection_topic(name) for name in projections}
        self._stores: dict[str, EntityStore] = {name: changelogs.stores[topic] for name, topic in self._topics.items()}
        self._costs = Costs()
        self._users = {
            name: self._costs.watchdog.guarded(each) for name, each in projections.items() if each not in BUILT_IN
        }
        self._remembered_readers = lru_cache(_REMEMBERED_TYPE_SETS)(partial(_readers_of, projections))

    def apply(self, partition: int, first_offset: int, rows: Iterable[Row]) -> None:
        """Fold the rows of a slice of the stamped topic that starts at `first_offset`, and publish the changes.

        It raises `SinkBehindError` if a chat needs earlier rows that Postgres may not have yet.
        """
        by_chat: dict[Chat, list[Row]] = defaultdict(list)
        for row in rows:
            if row.chat_id:
                by_chat[row.tenant_id, row.chat_id].append(row)
        chats = {chat: (new_rows[0].sequence_number - 1, new_rows) for chat, new_rows in by_chat.items()}
        self._advance(partition, chats, first_offset)

    def refresh(self, partition: int, lengths: Mapping[Chat, int]) -> None:
        """Bring chats up to rows that Postgres is known to have."""
        self._advance(partition, {chat: (length, []) for chat, length in lengths.items()}, first_offset=None)

    def _advance(self, partition: int, chats: Mapping[Chat, tuple[int, list[Row]]], first_offset: int | None) -> None:
        """Fold each chat's new rows, after any that it has missed, and publish the entities and cursors.

        Each chat comes with the sequence number before its new rows, and those rows. Postgres has the missed rows once
        the sink has reached `first_offset`, or has them already if that is None.
        """
        changes = _Changes()
        arrears: list[tuple[str, Chat, int]] = []
        needed_offset = first_offset
        compare = cache(partial(standing_of, current=self.generations))  # nearly all cursors have the same state
        for chat, (before, rows) in chats.items():
            cursor = self._cursor(partition, chat)
            seen = cursor.sequence_number if cursor else 0
            last = rows[-1].sequence_number if rows else before
            standing = compare(cursor.state_json if cursor else "{}")
            if last <= seen and not standing.rebuilt:
                arrears += [(name, chat, seen) for name in standing.behind]
                continue

            missed: Iterable[Row] = ()
            after = 0 if standing.rebuilt else seen
            if after < before:
                if needed_offset:
                    if not self.is_flushed(partition, needed_offset):
                        raise SinkBehindError
                    needed_offset = None  # once is enough for all the chats
                missed = log_table.rows_between(self.database, chat, after, before)

            starts = dict.fromkeys(standing.rebuilt, 0)
            behind = dict(standing.behind)
            updates = self._fold(partition, chat, standing.generations, starts, seen, behind, chain(missed, rows))
            for update in updates.values():
                self._collect(changes, update)
            if cursor:  # without one, the chat has no entities of an older generation
                for name in standing.rebuilt:
                    if name in behind:
                        behind[name] = Behind(behind[name].seen, is_rebuilding=True)
                    else:
                        self._collect_removals(changes, partition, chat, name, standing, updates)
            changes.cursors.append(next_cursor(chat, cursor, standing, behind, last))
            if behind:
                arrears += [(name, chat, last) for name in behind]
        self._publish(partition, changes)
        for name, chat, through in arrears:
            self.arrears.add(name, partition, chat, through, first_offset)

    def catch_up(self) -> bool:
        """Give each projection that is behind, and need not rest, a short turn. Return whether any has moved."""
        moved = [self._catch_up_projection(name) for name in self.arrears.names()]
        return any(moved)

    def _catch_up_projection(self, name: str) -> bool:
        changes: dict[int, _Changes] = defaultdict(_Changes)
        outcomes = []
        deadline = time.monotonic() + _CATCH_UP_SLICE_S
        for arrear in () if self._costs.must_rest_everywhere(name) else self.arrears.in_turn(name):
            if not self._costs.must_rest(name, arrear.chat):
                outcomes.append((arrear, self._catch_up_chat(arrear, changes[arrear.partition])))
            if time.monotonic() > deadline:
                break
        for partition, its_changes in changes.items():
            self._publish(partition, its_changes)
        for arrear, seen in outcomes:
            if seen is None:
                self.arrears.settle(arrear)
            else:
                arrear.seen = seen
        return any(each.cursors for each in changes.values())

    def _catch_up_chat(self, arrear: Arrear, changes: _Changes) -> int | None:
        """Fold the rows that a projection has passed. Return the last that it has, or None if it is level now."""
        name = arrear.name
        chat = arrear.chat
        cursor = self._cursor(arrear.partition, chat)
        standing = standing_of(cursor.state_json if cursor else "{}", self.generations)
        if cursor is None or name not in standing.behind:
            return None  # If a new generation has taken its place, the sweep sees to the chat.
        start, is_rebuilding = standing.behind[name]
        if standing.rebuilt:
            return start  # The cursor cannot be written before the sweep has rebuilt those.

        end = cursor.sequence_number
        stored = _UnbrokenRows(log_table.rows_between(self.database, chat, start, end), start)
        stopped: dict[str, Behind] = {}
        generations = {name: standing.generations[name]}
        rows = takewhile(lambda _: not stopped, stored)
        updates = self._fold(arrear.partition, chat, generations, {}, start, stopped, rows)
        seen = stopped[name].seen if stopped else stored.last
        if seen == start < end:
            return seen

        for update in updates.values():
            self._collect(changes, update)
        behind = dict(standing.behind)
        if seen < end:
            behind[name] = Behind(seen, is_rebuilding)
        else:
            del behind[name]
            if is_rebuilding:
                self._collect_removals(changes, arrear.partition, chat, name, standing, updates)
        changes.cursors.append(next_cursor(chat, cursor, standing, behind, end))
        return seen if name in behind else None

    def _fold(
        self,
        partition: int,
        chat: Chat,
        generations: Mapping[str, int],
        starts: Mapping[str, int],
        seen: int,
        behind: dict[str, Behind],
        rows: Iterable[Row],
    ) -> dict[str, ProjectionUpdate]:
        """Fold one chat's rows, and return the update of each projection that they concern.

        Each projection of `generations` takes the rows after the one that `starts` gives for it, or else after the row
        `seen`. Those in `behind` take none, and those that fall behind are added to it.
        """
        updates: dict[str, ProjectionUpdate] = {}

        def update_of(name: str) -> ProjectionUpdate:
            if name not in updates:
                updates[name] = self._update(partition, chat, name, generations[name], starts.get(name, seen))
            return updates[name]

        for piece in _pieces(rows):
            first = piece[0]
            if first.event_type in TOMBSTONES:
                # An erasure runs none of a projection's code, so it waits for none that is behind.
                for name in generations:
                    stored = self._stores[name].scan_to_erase(partition, chat_prefix(*chat))
                    update_of(name).erase(stored, first.sequence_number)
                for name, place in behind.items():
                    behind[name] = place._replace(seen=max(place.seen, first.sequence_number - 1))
            for name, types in self._readers(frozenset(map(_type_of, piece))).items():
                if name in generations and name not in behind:
                    update = update_of(name)
                    self._apply_or_stop(update, [row for row in piece if row.event_type in types])
                    if update.stopped_after is not None:
                        behind[name] = Behind(update.stopped_after, is_rebuilding=False)
        return updates

    def _apply_or_stop(self, update: ProjectionUpdate, rows: list[Row]) -> None:
        name = update.projection.name
        if self._costs.must_rest(name, update.chat):
            update.stop_before(rows[0])
        elif name in self._users:
            # A user's state may keep a part of a payload and change it later, which no other must see.
            self._costs.apply_timed(update, (replace(row) for row in rows if row.sequence_number > update.after))
        else:
            update.apply(rows)

    def _readers(self, types: frozenset[str]) -> dict[str, set[str]]:
        if len(types) > _MAX_REMEMBERED_TYPES_PER_SET:
            return _readers_of(self.projections, types)
        return self._remembered_readers(types)

    def _cursor(self, partition: int, chat: Chat) -> EntityRecord | None:
        return self._changelogs.stores[self._settings.cursors_topic].read(partition, entity_key(*chat, CURSOR_KEY))

    def _update(self, partition: int, chat: Chat, name: str, generation: int, after: int) -> ProjectionUpdate:
        store = self._stores[name]
        tenant_id, chat_id = chat

        def load(key: str) -> EntityRecord | None:
            return store.read(partition, entity_key(tenant_id, chat_id, key))

        def scan() -> Iterable[EntityRecord]:
            return store.scan(partition, chat_prefix(tenant_id, chat_id))

        projection = self._users.get(name) or self.projections[name]
        return ProjectionUpdate(projection, chat, generation, after, load, scan)

    def _collect(self, changes: _Changes, update: ProjectionUpdate) -> None:
        changes.entities[self._topics[update.projection.name]] += update.records()
        self._costs.charge_for_states(update)

    def _collect_removals(
        self,
        changes: _Changes,
        partition: int,
        chat: Chat,
        name: str,
        standing: Standing,
        updates: Mapping[str, ProjectionUpdate],
    ) -> None:
        """At the end of a chat's rebuild, remove the projection's entities that are left of older generations."""
        update = updates.get(name) or self._update(partition, chat, name, standing.generations[name], after=0)
        changes.entities[self._topics[name]] += update.removals(update.scan())

    def _publish(self, partition: int, changes: _Changes) -> None:
        # A cursor vouches for its chat's entities, so they go first.
        self._changelogs.publish(partition, changes.entities)
        self._changelogs.publish(partition, {self._settings.cursors_topic: changes.cursors})

    def is_flushed(self, partition: int, offset: int) -> bool:
        """Tell whether Postgres has the partition's rows before an offset of the stamped topic."""
        topic = self._settings.stamped_topic
        return sink_offsets(self.database.connection, topic)[Partition(topic, partition)] >= offset


class _UnbrokenRows:
    """The rows that follow the row `last`, up to the first gap, which shows that the sink has not come as far."""

    def __init__(self, rows: Iterable[Row], last: int) -> None:
        self.last = last
        """The last row that has been yielded."""
        self._rows = rows

    def __iter__(self) -> Iterator[Row]:
        for row in self._rows:
            if row.sequence_number != self.last + 1 and row.event_type not in TOMBSTONES:
                return
            self.last = row.sequence_number
            yield row


def _pieces(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Cut a chat's rows, which may be too many to hold, into lists in which only the first row can be a tombstone."""
    piece: list[Row] = []
    size_chars = 0
    for row in rows:
        if piece and (row.event_type in TOMBSTONES or len(piece) == _ROWS_PER_PIECE or size_chars > _CHARS_PER_PIECE):
            yield piece
            piece = []
            size_chars = 0
        piece.append(row)
        size_chars += len(row.payload_json)
    if piece:
        yield piece


def _readers_of(projections: Mapping[str, Projection], types: frozenset[str]) -> dict[str, set[str]]:
    """Return the names of the projections that read any of the event types, each with those that it reads."""
    read = {name: set(filter(projection.reads, types)) for name, projection in projections.items()}
    return {name: own_types for name, own_types in read.items() if own_types}
