"""Reading a lake with Polars, and looking through its files."""

from contextlib import suppress

import polars as pl
import pyarrow.parquet as pq

from support.stacks import eventually
from turnlog.runtime.lake.table import STORAGE

ERASURE_S = 10
COMPARED = """tenant_id chat_id sequence_number id event_type created_at severity actor_type prev_hash row_hash payload
    payload_exact session_id actor_id tool_call_id subagent_id job_id checkpoint_id request_id domain kind
    manifest_hash delivery_id offloaded duration_ms""".split()  # noqa: SIM905


def start_lake(cluster, worker_id="lake", **environment):
    environment.setdefault("TURNLOG_LAKE_ERASURE_SECONDS", str(ERASURE_S))
    return cluster.start("lake", worker_id, **environment)


def lake_rows(url):
    """Return the rows of the newest version in the log table's columns, or none while there is no table."""
    with suppress(Exception):
        options = STORAGE if str(url).startswith("s3:") else None
        return sorted(pl.read_delta(str(url), storage_options=options).select(COMPARED).rows(), key=repr_of_key)
    return []


def postgres_rows(cluster):
    columns = ", ".join("payload::text" if name == "payload" else name for name in COMPARED)
    return sorted(cluster.sql(f"SELECT {columns} FROM harness_event_log"), key=repr_of_key)


def repr_of_key(row):
    return repr(row[:4])


def await_same_rows(cluster, count, url=None):
    """Wait until Postgres has so many rows, and the lake has the very same."""
    url = url or cluster.settings.lake_address()
    eventually(lambda: len(postgres_rows(cluster)) == count)
    with suppress(AssertionError):
        eventually(lambda: lake_rows(url) == postgres_rows(cluster))
    assert lake_rows(url) == postgres_rows(cluster)


def await_current(cluster):
    eventually(lambda: cluster.sql("SELECT FROM turnlog_lake WHERE current_at > now() - interval '5 s'"))


def lake_files_with(folder, marker):
    """Return the files of any version, or of none, that have the marker in their bytes or in a value."""
    found = []
    for file in folder.rglob("*"):
        with suppress(OSError, ValueError):  # a folder, a file that has just gone, or half a file
            if marker.encode() in file.read_bytes() or (
                file.suffix == ".parquet" and marker in repr(pq.ParquetFile(file).read().to_pylist())
            ):
                found.append(file)
    return found
