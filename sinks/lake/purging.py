"""Carrying out tombstones, by rewriting the files that hold rows which they cover."""

import pyarrow as pa
import pyarrow.compute as pc

from turnlog.runtime.lake.columns import keys_of
from turnlog.runtime.lake.files import DataFile
from turnlog.runtime.lake.table import PURGES
from turnlog.schemas.records.removal import ERASED, part_in
from turnlog.sinks.lake.change import Change

_PLACE_COLUMNS = ["tenant_id", "chat_id", "sequence_number", "arrival"]


class _Bounds:
    """For some keys, the place before which rows go."""

    def __init__(self, places: dict[str, int], *more_key_columns: str) -> None:
        self._keys = pa.array(places.keys(), pa.string())
        self._places = pa.array(places.values(), pa.int64())
        self._more_key_columns = more_key_columns

    def cover(self, rows: pa.Table) -> pa.ChunkedArray:
        bounds = self._places.take(pc.index_in(keys_of(rows, *self._more_key_columns), self._keys))
        return pc.less(_places_of(rows), bounds).fill_null(False)


class Removals:
    """What some tombstones cover, which is what the Postgres sink deletes for them."""

    def __init__(self, tombstones: pa.Table) -> None:
        self.tenant_ids = set(tombstones["tenant_id"].to_pylist())
        chats: dict[str, int] = {}
        events: dict[str, int] = {}
        rows = tombstones.select(["chat_id", "id", "event_type", "payload"]).to_pylist()
        keys = keys_of(tombstones).to_pylist()
        for row, key, place in zip(rows, keys, _places_of(tombstones).to_pylist(), strict=True):
            part = part_in(row["payload"]) if row["chat_id"] is None and row["event_type"] == ERASED else None
            if part is None:
                chats[key] = max(place, chats.get(key, 0))
                continue
            # This tombstone goes too, since it lists the ids that are to go.
            for event_id in (*part.event_ids, row["id"]):
                event_key = f"{key}\0{event_id}"
                events[event_key] = max(place + 1, events.get(event_key, 0))
        self._chats = _Bounds(chats)
        self._events = _Bounds(events, "id") if events else None
        self.columns = [*_PLACE_COLUMNS, "id"] if events else _PLACE_COLUMNS
        """The columns that `cover` needs."""

    def cover(self, rows: pa.Table) -> pa.ChunkedArray:
        """Tell for each row whether it goes."""
        covered = self._chats.cover(rows)
        return pc.or_(covered, self._events.cover(rows)) if self._events else covered

    def left_of(self, rows: pa.Table) -> pa.Table:
        """Return the rows that stay."""
        return rows.filter(pc.invert(self.cover(rows)))


def purge(change: Change, files: list[DataFile]) -> None:
    """Carry out every tombstone that is waiting among the table's files.

    Whatever a tombstone covers was committed before it or with it. It is one commit, so no reader sees half a chat.
    """
    tombstones = pa.concat_tables([change.take(file) for file in files if file.kind == "removals"])
    removals = Removals(tombstones)
    of_tenants = pc.field("tenant_id").isin(sorted(removals.tenant_ids))
    for file in files:
        if file.kind == "removals" or not file.may_hold(removals.tenant_ids):
            continue
        if pc.any(removals.cover(change.read(file, removals.columns, of_tenants))).as_py():
            change.add(removals.left_of(change.take(file)))
    change.add(removals.left_of(tombstones))
    purges = change.lake.counter(PURGES)
    change.commit({PURGES: (purges, purges + 1)})


def _places_of(rows: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(rows["sequence_number"], rows["arrival"], 0)
