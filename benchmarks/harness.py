"""Gives a benchmark a stack of its own, and each of its sides a cluster on that stack."""

import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psutil
import psycopg
from meters import Processes
from programs import CURRENT, Client, Version, Worker, run, wait_until, workers
from psycopg.conninfo import make_conninfo

from turnlog.operations.projections import LiveProjections
from turnlog.runtime import Settings
from turnlog.runtime.environment import kafka_variables
from turnlog.runtime.postgres.log_table import EVENT_BY_KEY, columns_of
from turnlog.schemas.records.event import Chat, EventKey

PARTITIONS = 8
ALL_ROLES = ("stamper", "sink", "projector", "checkpointer", "server")

_COUNT_STORED = f"""
    SELECT count(*) FROM unnest(%b::text[], %b::text[], %b::text[]) AS wanted (tenant, chat, id), {EVENT_BY_KEY}
"""
_MISSING_HEADS = """
    SELECT tenant, chat, number FROM unnest(%b::text[], %b::text[], %b::bigint[]) AS wanted (tenant, chat, number)
    WHERE (
        SELECT true FROM harness_event_log WHERE (tenant_id, chat_id, sequence_number) = (tenant, chat, number)
    ) IS NULL
"""
_cluster_numbers = itertools.count()


def turnlog(*arguments: object) -> bytes:
    """Run a `turnlog` command, and return its output."""
    return run(CURRENT.cli(*arguments))


@contextmanager
def _variables(**variables: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def fresh_stack(*, workers: bool = False, version: Version = CURRENT) -> Iterator[Processes]:
    """Start a local stack, and yield its processes by name. Settings for any other cluster are ignored."""
    # /var/tmp is on a disk, where /tmp may be in memory.
    with tempfile.TemporaryDirectory(prefix="turnlog-bench-", dir="/var/tmp") as home, _variables(TURNLOG_HOME=home):
        for name in list(os.environ):
            if name.startswith("TURNLOG_") and name not in ("TURNLOG_CACHE", "TURNLOG_HOME"):
                del os.environ[name]
        try:
            if workers:
                run(version.cli("up", "--detach"))
            else:
                run(version.cli("up", "--detach", "--no-workers"))
                run(version.cli("checkpoints", "new-key"))
            listed = json.loads(run(version.cli("status", "--json")))["processes"]
            yield {name: psutil.Process(process["pid"]) for name, process in listed.items()}
        finally:
            run(version.cli("down"))


@contextmanager
def worker(role: str, **variables: str) -> Iterator[Worker]:
    """Run one more worker, with any further environment variables, and yield it once it is ready."""
    with _variables(**variables), workers({role: CURRENT.cli("run", role)}) as started:
        yield started[role]


@dataclass
class Cluster:
    """The topics, the database and the workers of one side."""

    version: Version
    settings: Settings
    database: psycopg.Connection
    processes: dict[str, Worker]

    def wait_until_stored(self, keys: Sequence[EventKey]) -> None:
        """Wait for these events, which are in the order written. Asking about few at first spares the servers."""
        last_ids = {(tenant, chat): event_id for tenant, chat, event_id in keys}
        last_of_each_chat = [(*chat, event_id) for chat, event_id in last_ids.items()]
        for wanted in (keys[-1:], keys[-200:], last_of_each_chat[-5000:]):
            self._wait_for_keys(wanted)

    def _wait_for_keys(self, keys: Sequence[EventKey]) -> None:
        columns = columns_of(keys)
        wait_until(lambda: self.value_of(_COUNT_STORED, columns) == len(keys), 0.02, 60)

    def wait_for_lengths(self, lengths: Mapping[Chat, int]) -> None:
        """Wait until each chat has that many rows. It polls for one chat at a time, which spares the servers."""
        heads = [(*chat, length) for chat, length in lengths.items()]
        while heads:
            wait_until(lambda last=heads[-1:]: not self._missing(last), 0.01)
            heads = self._missing(heads)

    def _missing(self, heads: Sequence[tuple[str, str, int]]) -> list[tuple[str, str, int]]:
        columns = [list(column) for column in zip(*heads, strict=True)]
        return self.database.execute(_MISSING_HEADS, columns, prepare=False).fetchall()

    def value_of(self, query: str, parameters: Sequence[object] | None = None) -> int:
        """Return the one number that a query gives."""
        return self.database.execute(query, parameters, prepare=False).fetchone()[0]

    def catch_up(self) -> None:
        """Wait until the live messages and summaries reflect every row."""
        with closing(LiveProjections(self.settings, 600)) as live:
            live.catch_up(["messages", "summary"])

    def verify(self, rows: int) -> None:
        """Check that the side has left this many rows, and that a sample of its chains is whole."""
        found = self.value_of("SELECT count(*) FROM harness_event_log")
        assert found == rows, f"the log has {found} rows, not {rows}"
        self.verify_chains()

    def verify_chains(self) -> None:
        """Check a sample of the chains, with the reader of the version that made the table."""
        with Client(self.version.client("reader.py")) as reader:
            reader.call("verify")


@contextmanager
def own_database() -> Iterator[psycopg.Connection]:
    """Yield a new database on the running stack. Meanwhile the TURNLOG_* variables name it, and topics to match."""
    local = Settings.load()
    name = f"bench{next(_cluster_numbers)}"
    url = make_conninfo(local.database_address(), dbname=name)
    store = local.home / name
    store.mkdir()
    variables = _variables(
        TURNLOG_DATABASE_URL=url,
        TURNLOG_BOOTSTRAP_SERVERS=local.kafka_address(),
        TURNLOG_TOPIC_PREFIX=name,
        TURNLOG_PARTITIONS=str(PARTITIONS),
        TURNLOG_HTTP_PORT="0",
        TURNLOG_ARTIFACT_URL=str(store),
        # Release 0.1.0 and the peers do not find the login by themselves.
        **kafka_variables(local.kafka_login()),
    )
    with psycopg.connect(local.database_address(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            with variables, psycopg.connect(url, autocommit=True) as database:
                yield database
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def own_cluster(*roles: str, version: Version = CURRENT) -> Iterator[Cluster]:
    """Yield new topics and tables on the running stack, with a worker of each of these roles."""
    with own_database() as database:
        run(version.cli("migrate"))
        with workers({role: version.cli("run", role) for role in roles}) as processes:
            if "projector" in roles:
                with Client(version.client("writer.py")) as client:
                    client.call("await_projections")
            yield Cluster(version, Settings.load(), database, processes)
