"""The lake's Parquet files. turnlog writes them itself, since their order is what lets an engine skip."""

import json
import re
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from turnlog.runtime.artifacts import StoreUnavailableError
from turnlog.runtime.lake.columns import SCHEMA
from turnlog.runtime.settings import SettingsError
from turnlog.schemas import TurnlogError
from turnlog.schemas.limits import MIB

Kind = Literal["rows", "removals"]
"""A file of the kind "removals" holds tombstones that are still to be carried out."""

LARGE_BYTES = 128 * MIB
"""A file whose rows take this much memory is merged with no other."""

_ROW_GROUP_BYTES = 16 * MIB
_NAME = re.compile(r"period=[\w-]+/(?P<kind>rows|removals)-(?P<bytes>\d+)-[0-9a-f]{32}\.parquet")
_ORDER = [(name, "ascending") for name in ("day", "tenant_id", "chat_id", "sequence_number")]
# These bounds are copied to Delta's log, which no erasure reaches. Tenant and chat ids outlast an erasure anyway.
_BOUNDED = ("day", "tenant_id", "chat_id")
_ENCODINGS = {"sequence_number": "DELTA_BINARY_PACKED", "created_at": "DELTA_BINARY_PACKED", "id": "DELTA_BYTE_ARRAY"}
_HASHES = ("prev_hash", "row_hash")
_STORED = SCHEMA.remove(SCHEMA.get_field_index("period"))
_PARQUET = {
    "compression": {name: "none" if name in _HASHES else "zstd" for name in _STORED.names},
    # Prompts repeat each other. Large pages let the compression see that, as far back as this level looks.
    "compression_level": {"payload": 3},
    "data_page_size": 8 * MIB,
    "column_encoding": _ENCODINGS,
    "use_dictionary": [name for name in _STORED.names if name not in (*_ENCODINGS, *_HASHES, "payload")],
    "write_statistics": [*_BOUNDED, "created_at", "event_type"],
    "store_schema": False,
}


class DataFile(NamedTuple):
    """A file of the table. A bound is None if it is not known."""

    path: str
    period: str
    size_bytes: int
    tenants: tuple[str | None, str | None]
    """The least and the greatest of its tenant ids."""
    chats: tuple[str | None, str | None]

    @property
    def kind(self) -> str | None:
        """The file's `Kind`, or None if another program has written it."""
        found = _NAME.fullmatch(self.path)
        return found["kind"] if found else None

    @property
    def memory_bytes(self) -> int:
        """How much memory its rows take. The name tells, since text may be compressed a thousandfold."""
        found = _NAME.fullmatch(self.path)
        return int(found["bytes"]) if found else LARGE_BYTES

    def may_hold(self, tenant_ids: Collection[str]) -> bool:
        """Tell whether the file can have a row of one of the tenants."""
        least, greatest = self.tenants
        return least is None or greatest is None or any(least <= each <= greatest for each in tenant_ids)


class Files:
    """Reads, writes and deletes the files under the lake's address. Its methods raise StoreUnavailableError."""

    def __init__(self, url: str) -> None:
        self._root = url.removeprefix("s3://")
        try:
            if url.startswith("s3://"):
                self._system = fsspec.filesystem("s3", use_listings_cache=False)
            else:
                self._system = fsspec.filesystem("file", auto_mkdir=True)
        except ImportError:
            raise SettingsError("a lake on S3 needs the `s3` extra: pip install '.[lake,s3]'") from None

    def write(self, table: pa.Table, kind: Kind = "rows") -> list[AddAction]:
        """Write a sorted file for each period of the rows, and return the actions that would add them to the table."""
        periods = table["period"].unique().to_pylist()
        if len(periods) == 1:
            return [self._write_period(table, periods[0], kind)]
        return [self._write_period(table.filter(pc.field("period") == period), period, kind) for period in periods]

    def _write_period(self, table: pa.Table, period: str, kind: Kind) -> AddAction:
        table = table.select(_STORED.names).sort_by(_ORDER)
        memory_bytes = table.nbytes
        output = pa.BufferOutputStream()
        row_group_size = max(1, len(table) * _ROW_GROUP_BYTES // memory_bytes)
        pq.write_table(table, output, row_group_size=row_group_size, **_PARQUET)
        data = output.getvalue().to_pybytes()
        path = f"period={period}/{kind}-{memory_bytes}-{uuid.uuid4().hex}.parquet"
        with as_outage():
            self._system.pipe_file(f"{self._root}/{path}", data)
        return AddAction(path, len(data), {"period": period}, now_ms(), True, _statistics_of(table))

    def read(self, file: DataFile, columns: list[str] | None = None, where: pc.Expression = None) -> pa.Table:
        """Return the file's rows that match, with all or some of their columns."""
        what = f"the lake's file {file.path} (if it is damaged or lost, delete the lake, and it is filled again)"
        with as_outage(what), self._system.open(f"{self._root}/{file.path}", cache_type="none") as source:
            table = pq.read_table(source, columns=columns, filters=where, schema=_STORED, use_threads=False)
        return table.append_column("period", pa.repeat(file.period, len(table)))

    def exists(self, path: str) -> bool:
        """Tell whether there is such a file."""
        with as_outage():
            return bool(self._system.exists(f"{self._root}/{path}"))

    def written_at(self) -> dict[str, float]:
        """Return the path of every file in the table's partitions, with the Unix time at which it was written."""
        with as_outage():
            folders = [
                each for each in self._system.ls(self._root, detail=False) if each.startswith(f"{self._root}/period=")
            ]
            found = [info for folder in folders for info in self._system.find(folder, detail=True).values()]
        return {
            info["name"].removeprefix(f"{self._root}/"): info.get("mtime") or info["LastModified"].timestamp()
            for info in found
        }

    def any_stranger(self) -> str | None:
        """Return the name of something under the address that is not a Delta log, if there is any."""
        with as_outage():
            paths = self._system.ls(self._root, detail=False) if self._system.exists(self._root) else []
        names = (path.removeprefix(self._root).strip("/") for path in paths)
        return next((name for name in names if name not in ("", "_delta_log", "lost+found")), None)

    def delete(self, path: str) -> None:
        """Delete a file, if it is still there."""
        with as_outage(), suppress(FileNotFoundError):
            self._system.rm_file(f"{self._root}/{path}")


def _statistics_of(table: pa.Table) -> str:
    bounds: dict[str, Any] = {name: pc.min_max(table[name]).as_py() for name in _BOUNDED}
    statistics = {
        "numRecords": len(table),
        "minValues": {name: each["min"] for name, each in bounds.items() if each["min"] is not None},
        "maxValues": {name: each["max"] for name, each in bounds.items() if each["max"] is not None},
        "nullCount": {name: table[name].null_count for name in _BOUNDED},
    }
    return json.dumps(statistics, default=str)


def now_ms() -> int:
    """Return the time as Delta's log has it."""
    return time.time_ns() // 1_000_000


@contextmanager
def as_outage(what: str = "the lake") -> Iterator[None]:
    """Turn a failure of the store into StoreUnavailableError. Its three clients have no base error in common."""
    try:
        yield
    except TurnlogError:
        raise
    except Exception as error:
        raise StoreUnavailableError(f"{what}: {error}") from error
