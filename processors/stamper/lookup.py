"""Finds what stamping must know: the chats' heads, and the earlier events that have the same ids.

The overlays are asked first. Postgres gets one query for the heads, and one for the events unless some are large.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace
from psycopg.abc import Params

from turnlog.integrity.stamping import Head
from turnlog.processors.stamper.overlay import Overlay
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection, Database, fetch
from turnlog.runtime.postgres.sight import require_role
from turnlog.runtime.postgres.tables import held_rows
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.runtime.worker.step import PartitionStoppedError, StaleStateError
from turnlog.schemas.limits import KIB
from turnlog.schemas.records.conditions import FENCED_BY
from turnlog.schemas.records.event import Chat, Event, EventKey
from turnlog.schemas.records.resends import Earlier, Fingerprint, fingerprint_of, is_copy

# An earlier event up to this size is cheap enough to fetch and parse again in each round.
_SMALL_CHARS = 2 * KIB

Key = TypeVar("Key")
Found = TypeVar("Found")


class _Snapshot(NamedTuple):
    """Answers queries inside a connection's transaction. A `Database` would leave it, by connecting again."""

    connection: Connection

    def fetch(self, query: str, parameters: Params = ()) -> list[tuple[Any, ...]]:
        return fetch(self.connection, query, parameters)


class Lookup:
    """Reads the log as the stamper sees it, which is Postgres with its held rows, under the partitions' `overlays`.

    Each method raises StaleStateError if Postgres lacks rows that an overlay has released, as after a restore, and
    HiddenRowsError if the login cannot see every tenant.
    """

    def __init__(self, database: Database, stamped_topic: str, overlays: Mapping[int, Overlay]) -> None:
        self._database = database
        self._stamped_topic = stamped_topic
        self._overlays = overlays

    def heads(self, chats: Mapping[Chat, Overlay], *, in_replay: bool = False) -> dict[Chat, Head]:
        """Return the head of each chat, which is given with the overlay of its partition.

        Raises PartitionStoppedError for a chat whose head the sink has deleted for a tombstone that is lost, since its
        numbers would be given again. During a replay, the tombstone may be yet to come.
        """
        cached = {chat: overlay.heads[chat] for chat, overlay in chats.items() if chat in overlay.heads}

        def stored_heads(connection: Connection, wanted: Collection[Chat]) -> dict[Chat, Head]:
            heads = log_table.stored_heads(connection, wanted)
            set_aside = held_rows.chats_set_aside(connection)
            for chat in set_aside.intersection(wanted):
                heads[chat] = held_rows.held_head(connection, chat, heads[chat])
            # The overlay or the held rows would have the tombstone, if there still were one.
            for chat in () if in_replay else log_table.half_removed(connection, wanted):
                if chat not in set_aside:
                    raise self._lost_tombstone(chat, chats[chat])
            return heads

        return cached | self._from_postgres(stored_heads, chats.keys() - cached.keys())

    def earlier_events(
        self, events: Mapping[Overlay, list[Event]], heads: Mapping[Chat, Head]
    ) -> dict[EventKey, Earlier]:
        """Return every event of the log that has the key of one of these events, or that fences one.

        A large event comes as its fingerprint, so the result is no larger than the events that ask.
        """
        known: dict[EventKey, Earlier] = {}
        unsure: dict[EventKey, tuple[Event, Overlay]] = {}
        for overlay, its_events in events.items():
            for key, asking in dict(_keys_that_may_exist(its_events, heads)).items():
                if not overlay.seen_ids.may_exist(key):
                    continue
                if fingerprint := overlay.fingerprints.find(key):
                    known[key] = fingerprint
                elif earlier := overlay.events.find(key):
                    known[key] = _lightened(earlier, asking, overlay)
                elif not overlay.events.expired_at(key):
                    unsure[key] = (asking, overlay)

        def stored_events(connection: Connection, keys: Collection[EventKey]) -> dict[EventKey, Earlier]:
            held = held_rows.held_events(connection, keys)
            found = {event.key: _lightened(event, *unsure[event.key]) for event in held}
            for key, earlier in log_table.contents_by_key(_Snapshot(connection), keys):
                # A held row is the true one, so an intruder that has its id must not even leave a fingerprint.
                if key not in found:
                    found[key] = _lightened(earlier, *unsure[key])
            return found

        return known | self._from_postgres(stored_events, unsure)

    def flushed_offsets(self) -> dict[int, int]:
        """Return how far the sink has flushed the stamped topic, for each partition number that has an overlay."""
        offsets = sink_offsets(self._database.connection, self._stamped_topic)
        flushed = {number: offsets[Partition(self._stamped_topic, number)] for number in self._overlays}
        for number, overlay in self._overlays.items():
            if flushed[number] < overlay.released_offset:
                raise StaleStateError(f"Postgres has gone back to offset {flushed[number]} of partition {number}")
        return flushed

    def _lost_tombstone(self, chat: Chat, overlay: Overlay) -> PartitionStoppedError:
        tenant_id, chat_id = chat
        return PartitionStoppedError(
            next(number for number, each in self._overlays.items() if each is overlay),
            f"Kafka has lost its newest records, with the tombstone for which chat {chat_id!r} of tenant "
            f"{tenant_id!r} is half removed. Run `turnlog repair`.",
        )

    def _from_postgres(
        self, query: Callable[[Connection, Collection[Key]], dict[Key, Found]], wanted: Collection[Key]
    ) -> dict[Key, Found]:
        if not wanted:
            return {}
        connection = self._database.connection
        with connection.transaction():
            # The answer counts only if, in the same snapshot, Postgres has all that the overlays have released.
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self.flushed_offsets()
            found = query(connection, wanted)
            # A right can be taken away at any time, and a chat that is hidden would be numbered from 1 again.
            require_role(connection, "stamper")
            return found


def _lightened(earlier: Earlier, asking: Event, overlay: Overlay) -> Earlier:
    """Return what stands for an earlier event at no more cost than that of the event that asks for it."""
    if isinstance(earlier, Fingerprint):
        return earlier
    note = earlier.attributes.get("offloaded", "")
    if len(earlier.payload_json) + len(note) <= _SMALL_CHARS:
        return earlier
    if is_copy(asking, earlier) and note == asking.attributes.get("offloaded", ""):
        return replace(earlier, payload_json=asking.payload_json)  # The two share one text.
    fingerprint = fingerprint_of(earlier)
    overlay.fingerprints.add(earlier.key, fingerprint)
    return fingerprint


def _keys_that_may_exist(events: list[Event], heads: Mapping[Chat, Head]) -> Iterator[tuple[EventKey, Event]]:
    """Yield each key that must be looked up, with the event that asks for it."""
    for event in events:
        # No row of the chat can have an id that is greater than this.
        greatest_id = heads[event.tenant_id, event.chat_id].greatest_id
        if event.id <= greatest_id:
            yield event.key, event
        if FENCED_BY in event.attributes and event.attributes[FENCED_BY] <= greatest_id:
            yield (event.tenant_id, event.chat_id, event.attributes[FENCED_BY]), event
