"""Faust's RocksDB store, changed to keep the later of two records whatever order they come in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from faust.stores import STORES, rocksdb
from rocksdict import BlockBasedOptions, Cache, Options, Rdict, WriteBatch

from turnlog.schemas.avro.codec import ENTITIES
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.entity import EntityRecord

SCHEME = "turnlog-rocksdb"

# There is a database for each table and partition, so each must be small and they share one cache.
_CACHE = Cache(8 * MIB)
_WRITE_BUFFER_BYTES = MIB // 2


class EntityStore(rocksdb.Store):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.overtaken: dict[int, set[bytes]] = defaultdict(set)
        """By partition, the keys whose last record in the topic is not their latest."""
        self._read_to: dict[int, int] = {}
        self._erased: dict[int, set[bytes]] = defaultdict(set)

    def _open_for_partition(self, partition: int) -> Rdict:
        blocks = BlockBasedOptions()
        blocks.set_block_cache(_CACHE)
        blocks.set_bloom_filter(10, False)
        blocks.set_cache_index_and_filter_blocks(True)
        options = Options(raw_mode=True)
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
        options.set_target_file_size_base(8 * MIB)
        options.set_max_open_files(64)
        options.set_keep_log_file_num(2)
        return Rdict(str(self.partition_path(partition)), options)

    def _decode(self, value: bytes) -> EntityRecord:
        """A value that was recovered from the topic is stored as the topic had it, so it may be framed."""
        return ENTITIES.decode(self.app.framing.unframed(value))

    def read(self, partition: int, key: bytes) -> EntityRecord | None:
        value = self._db_for_partition(partition).get(key)
        return None if value is None else self._decode(value)

    def scan(self, partition: int, prefix: bytes) -> Iterator[EntityRecord]:
        for key, value in self._db_for_partition(partition).items(from_key=prefix):
            if not key.startswith(prefix):
                break
            if key != self.offset_key:
                yield self._decode(value)

    def scan_to_erase(self, partition: int, prefix: bytes) -> list[EntityRecord]:
        if found := list(self.scan(partition, prefix)):
            self._erased[partition].add(prefix)
        return found

    def purge_erased(self) -> None:
        """RocksDB keeps a value that has been written over in its files until it compacts them."""
        while self._erased:
            partition, prefixes = self._erased.popitem()
            if (database := self._dbs.get(partition)) is not None:
                database.flush()
                database.compact_range(min(prefixes), max(prefixes) + b"\xff")

    def next_offset(self, partition: int) -> int:
        """The store has everything that the topic holds below this offset."""
        if partition not in self._read_to:
            self._read_to[partition] = int(self._db_for_partition(partition).get(self.offset_key) or -1) + 1
        return self._read_to[partition]

    def write(self, partition: int, values: Mapping[bytes, bytes], offsets: range) -> None:
        """Store what the topic holds at these offsets. Records of others may lie before them, still unread."""
        batch = WriteBatch(raw_mode=True)
        for key, value in values.items():
            batch.put(key, value)
        if offsets.start <= self.next_offset(partition) < offsets.stop:
            self._read_to[partition] = offsets.stop
            if not self.overtaken[partition]:  # or a restart must find those again
                batch.put(self.offset_key, str(offsets.stop - 1).encode())
        self._db_for_partition(partition).write(batch)

    def merge(self, partition: int, records: Iterable[tuple[Any, Any]], offsets: range) -> None:
        """Take in records of the topic, a zombie's among them."""
        overtaken = self.overtaken[partition]
        ranks: dict[bytes, tuple[int, int]] = {}
        values = {}
        for key, value in records:
            if key not in ranks:
                stored = self.read(partition, key)
                ranks[key] = stored.rank if stored else (0, 0)
            if (rank := self._decode(value).rank) < ranks[key]:
                overtaken.add(key)
            else:
                overtaken.discard(key)
                ranks[key], values[key] = rank, value
        self.write(partition, values, offsets)

    def apply_changelog_batch(self, batch: Iterable[Any], to_key: Any, to_value: Any) -> None:
        for event in batch:
            fetch = event.message.value
            self.merge(event.message.partition, fetch.records, range(fetch.follows, fetch.next_offset))


STORES.aliases[SCHEME] = f"{__name__}:EntityStore"
