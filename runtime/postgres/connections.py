"""Connections to Postgres."""

import threading
from typing import Any, Protocol

import psycopg
from psycopg.conninfo import conninfo_to_dict

from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas import TurnlogError

Connection = psycopg.Connection[tuple[Any, ...]]

ROWS_CHANNEL = "turnlog_rows"

_DEFAULTS: dict[str, Any] = {
    "application_name": "turnlog",
    "connect_timeout": 10,
    # A peer that vanishes without closing its connection is noticed in half a minute.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
_ALWAYS: dict[str, Any] = {"client_encoding": "UTF8"}


class DatabaseUnavailableError(TurnlogError):
    """Postgres cannot be reached, or refuses the connection."""


class NotMigratedError(TurnlogError):
    def __init__(self) -> None:
        super().__init__("the database lacks turnlog's tables or topics; run `turnlog migrate`")


def connect(settings: Settings) -> Connection:
    try:
        given: dict[str, Any] = conninfo_to_dict(settings.database_address())
    except psycopg.ProgrammingError:
        # libpq's own message quotes the text, password and all.
        raise SettingsError("the database URL must look like postgresql://user:password@host/name") from None
    try:
        return psycopg.connect(autocommit=True, **_DEFAULTS | given | _ALWAYS)
    except psycopg.OperationalError as error:
        remedy = "" if settings.database_url else "; is the local stack running? `turnlog up` starts it"
        raise DatabaseUnavailableError(f"Postgres: {str(error).splitlines()[0]}{remedy}") from None


class Queryable(Protocol):
    """Something that answers a query: one connection, or the server's pool under a tenant's policy."""

    def fetch(self, query: str, parameters: psycopg.abc.Params = ()) -> list[tuple[Any, ...]]:
        """Return the query's rows. Raises DatabaseUnavailableError if Postgres cannot be reached."""


class Database:
    """One connection, opened when first needed and again after it breaks. Threads may share `fetch`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    @property
    def connection(self) -> Connection:
        with self._lock:
            if self._connection is None or self._connection.closed:
                self._connection = self._open()
            return self._connection

    def _open(self) -> Connection:
        return connect(self._settings)

    def fetch(self, query: str, parameters: psycopg.abc.Params = ()) -> list[tuple[Any, ...]]:
        """Run a read, and once more if the connection turns out to have broken while it was idle."""
        try:
            return fetch(self.connection, query, parameters)
        except psycopg.OperationalError:
            try:
                return fetch(self.connection, query, parameters)
            except psycopg.OperationalError as error:
                raise DatabaseUnavailableError(f"Postgres: {str(error).splitlines()[0]}") from None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


def fetch(connection: Connection, query: str, parameters: psycopg.abc.Params = ()) -> list[tuple[Any, ...]]:
    try:
        # A prepared plan made while a table was small would go on scanning it as it grows.
        return connection.execute(query, parameters, binary=True, prepare=False).fetchall()
    except psycopg.errors.UndefinedTable:
        raise NotMigratedError from None


def microseconds(column: str) -> str:
    return f"(extract(epoch FROM {column}) * 1000000)::bigint"
