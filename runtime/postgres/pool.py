"""The server's pool of connections, on which Postgres shows one tenant's rows at a time.

It needs the `server` extra, so nothing that a client imports may import it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import psycopg

from turnlog.runtime.postgres.connections import Connection, Queryable, read_with_retry, requiring_migrations
from turnlog.runtime.postgres.failover import FailoverConnection
from turnlog.runtime.postgres.watchdog import Watchdog
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.runtime.workarounds.postgres.psycopg_flush_after_sync import end_next_pipeline_with_sync
from turnlog.runtime.workarounds.postgres.psycopg_pool_hidden_errors import FailFastPool

NO_TENANT = ""
"""The policies show no rows to a connection that names this tenant."""

# Closing does not wait out an attempt to connect that hangs.
_CLOSE_S = 0.5
# These end with the transaction, since a pooler then gives the session to another client.
_ACT_FOR_TENANT = """
    SELECT set_config('role', 'turnlog_server', true), set_config('statement_timeout', '60s', true),
        set_config('turnlog.tenant_id', %s, true)
"""


class TenantPool:
    """Up to `size` connections that read under the role `turnlog_server`, for use inside a `with` block.

    Each query names its tenant, and the role's row-level security hides the rows of every other, whatever the query
    says. A query waits for a free connection, so `size` should be the number of threads that use the pool.
    """

    def __init__(self, settings: Settings, size: int) -> None:
        self.watchdog = Watchdog(settings)
        self._pool = FailFastPool(partial(_connect_as_server, self.watchdog), size)

    def database_of(self, tenant_id: str) -> Queryable:
        """Return the database as that tenant sees it. Threads may share it."""
        return _TenantDatabase(self, tenant_id)

    def fetch(self, tenant_id: str, query: str, parameters: psycopg.abc.Params = ()) -> list[tuple[Any, ...]]:
        """Run a read as the tenant, as `read_with_retry` does.

        It raises DatabaseUnavailableError as soon as an attempt to connect fails or Postgres is found to hang, and
        SettingsError if the login may not take the server's role.
        """
        return read_with_retry(partial(self._fetch_once, tenant_id, query, parameters))

    def _fetch_once(self, tenant_id: str, query: str, parameters: psycopg.abc.Params) -> list[tuple[Any, ...]]:
        with self.watchdog.watching() as watch:
            connection = watch.connection = self._pool.take()
            try:
                return _fetch_for_tenant(connection, tenant_id, query, parameters)
            finally:
                if connection.broken:
                    # A restart of Postgres has broken the idle ones too, and the second try must not get one of them.
                    self._pool.drain()
                if connection.is_outdated:
                    connection.close()
                self._pool.putconn(connection)

    def __enter__(self) -> Self:
        self._pool.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.close(_CLOSE_S)


@dataclass(frozen=True)
class _TenantDatabase:
    pool: TenantPool
    tenant_id: str

    def fetch(self, query: str, parameters: psycopg.abc.Params = ()) -> list[tuple[Any, ...]]:
        return self.pool.fetch(self.tenant_id, query, parameters)


def _fetch_for_tenant(
    connection: Connection, tenant_id: str, query: str, parameters: psycopg.abc.Params
) -> list[tuple[Any, ...]]:
    """A pipeline is one transaction and one round trip. If its first statement fails, the query is not run."""
    end_next_pipeline_with_sync(connection)
    with requiring_migrations(), connection.pipeline():
        connection.execute(_ACT_FOR_TENANT, [tenant_id])
        answer = connection.execute(query, parameters, binary=True)
    return answer.fetchall()


def _connect_as_server(watchdog: Watchdog) -> FailoverConnection:
    connection = watchdog.connect()
    try:
        connection.execute(_ACT_FOR_TENANT, [NO_TENANT])
    except (psycopg.ProgrammingError, psycopg.DataError):
        connection.close()
        raise SettingsError("the server's login must be in the role turnlog_api, which `migrate` creates") from None
    return connection
