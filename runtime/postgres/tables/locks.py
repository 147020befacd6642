"""The locks by which workers take turns. Each is a row of `turnlog_locks`, or several.

They are not advisory locks, because any login can take one of those, and a tenant's could then stop a worker.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from psycopg import errors

from turnlog.runtime.postgres.connections import Connection, NotMigratedError, Queryable, fetch
from turnlog.runtime.postgres.sight import require_every_tenant

REMOVALS = "removals"
"""The lock that a removal takes, and that whoever writes entities or dead letters shares."""

_TABLE = "turnlog_locks"
_EVERY_SLOT = "SELECT slot FROM turnlog_locks WHERE name = %s ORDER BY slot FOR UPDATE"
# FOR SHARE on one row would not do: new sharers pass a waiting exclusive holder, for as long as they overlap.
_ANY_FREE_SLOT = "SELECT slot FROM turnlog_locks WHERE name = %s ORDER BY slot DESC LIMIT 1 FOR UPDATE SKIP LOCKED"
_FIRST_SLOT = "SELECT slot FROM turnlog_locks WHERE name = %s AND slot = 0 FOR UPDATE"

_TAKE_LEASE = """
    UPDATE turnlog_locks SET leased_until = now() + %s
    WHERE name = %s AND (leased_until IS NULL OR leased_until < now()) RETURNING leased_until
"""
_END_LEASE = "UPDATE turnlog_locks SET leased_until = NULL WHERE name = %s AND leased_until = %s RETURNING name"

_FIRST_TABLE_WAIT_MS = 250
# It is long enough for a sink to end an analyst's session that is in the way.
_MAX_TABLE_WAIT_MS = 2000
_PAUSE_PER_WAIT = 2
_SET_LOCK_TIMEOUT = "SELECT set_config('lock_timeout', %s, true)"
_LOCK_HOLDERS = """
    SELECT DISTINCT usename || ' (process ' || pid || ')' FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND granted AND usename IS NOT NULL
        AND relation IN (SELECT oid FROM pg_class WHERE relnamespace = quote_ident(current_schema())::regnamespace)
"""

log = logging.getLogger(__name__)


def lock(connection: Connection, name: str) -> None:
    """Wait until nobody else holds the lock, and hold it until the transaction ends.

    It raises NotMigratedError if the database has no such lock.
    """
    if not fetch(connection, _EVERY_SLOT, [name]):
        require_every_tenant(connection, _TABLE)
        raise NotMigratedError


def lock_shared(connection: Connection, name: str) -> None:
    """Do as `lock` does, but beside other sharers. A transaction that needs both must call `lock` first."""
    if not fetch(connection, _ANY_FREE_SLOT, [name]) and not fetch(connection, _FIRST_SLOT, [name]):
        require_every_tenant(connection, _TABLE)
        raise NotMigratedError


@contextmanager
def lease(database: Queryable, name: str, duration: timedelta) -> Iterator[bool]:
    """Try to hold the lock for a `with` block, without a transaction, and yield whether that worked.

    The lease ends after `duration` even if its holder has not finished, so the work must be safe to do twice at once.
    """
    taken = database.fetch(_TAKE_LEASE, [duration, name])
    if not taken:
        require_every_tenant(database, _TABLE)
    try:
        yield bool(taken)
    finally:
        for (leased_until,) in taken:
            database.fetch(_END_LEASE, [name, leased_until])


def change_tables(connection: Connection, change: Callable[[], object]) -> None:
    """In the caller's transaction, make a change that needs whole tables, and try again for as long as they are in use.

    Whoever waits for a table makes all its later readers and writers wait too, so each attempt waits only briefly.
    """
    [(usual_timeout,)] = connection.execute("SHOW lock_timeout").fetchall()
    wait_ms = _FIRST_TABLE_WAIT_MS
    while True:
        try:
            with connection.transaction():
                connection.execute(_SET_LOCK_TIMEOUT, [str(wait_ms)])
                change()
                connection.execute(_SET_LOCK_TIMEOUT, [usual_timeout])
            return
        except (errors.LockNotAvailable, errors.DeadlockDetected):
            connection.execute("SELECT pg_stat_clear_snapshot()")
            holders = ", ".join(holder for (holder,) in fetch(connection, _LOCK_HOLDERS))
            log.warning("waiting for the tables, which are in use by %s", holders or "other sessions")
        time.sleep(_PAUSE_PER_WAIT * wait_ms / 1000)
        wait_ms = min(2 * wait_ms, _MAX_TABLE_WAIT_MS)
