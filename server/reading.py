"""Reads for a tenant. Postgres itself keeps them to that tenant's rows."""

import threading

import psycopg

from turnlog.readers import EventLog
from turnlog.runtime import Settings, SettingsError
from turnlog.runtime.postgres.connections import Connection, Database, fetch


class RestrictedDatabase(Database):
    """Under the role whose policy shows one tenant at a time, and none until one is named."""

    def _open(self) -> Connection:
        connection = super()._open()
        try:
            connection.execute("SET ROLE turnlog_server; SET statement_timeout = '60s'")
        except (psycopg.ProgrammingError, psycopg.DataError):
            connection.close()
            raise SettingsError("the server's login must be in the role turnlog_api, which `migrate` creates") from None
        self._tenant_id: str | None = None
        return connection

    def name_tenant(self, tenant_id: str) -> Connection:
        connection = self.connection
        if self._tenant_id != tenant_id:
            fetch(connection, "SELECT set_config('turnlog.tenant_id', %s, false)", [tenant_id])
            self._tenant_id = tenant_id
        return connection


class _Connections(threading.local):
    """One for each of the server's threads."""

    def __init__(self, settings: Settings) -> None:
        self.database = RestrictedDatabase(settings)


class _TenantDatabase(Database):
    def __init__(self, connections: _Connections, tenant_id: str) -> None:
        self._connections, self._tenant_id = connections, tenant_id

    @property
    def connection(self) -> Connection:
        return self._connections.database.name_tenant(self._tenant_id)


class TenantLog(EventLog):
    def __init__(self, tenant_id: str, settings: Settings, connections: _Connections) -> None:
        self.database = _TenantDatabase(connections, tenant_id)
        super().__init__(tenant_id, settings=settings)

    def _open_database(self) -> Database:
        return self.database


class Logs:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._connections = settings, _Connections(settings)

    def of(self, tenant_id: str) -> TenantLog:
        return TenantLog(tenant_id, self._settings, self._connections)
