"""psycopg_pool does not tell a waiting client why it cannot connect.

The pool connects in background threads. When that fails, it logs the error and tries again after a delay that doubles
each time, while the client waits out its whole time-out and then gets a bare PoolTimeout. That is by design, but a
server must answer at once while Postgres is away, say what is wrong, and serve again as soon as Postgres is back.

Remove this module when the pool can fail its waiting clients with the error of a connection attempt.
"""

import logging
from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar, cast

from psycopg import Connection
from psycopg_pool import ConnectionPool, PoolTimeout

# A client that waits for a connection looks this often for a failed attempt.
_LOOK_EVERY_S = 0.02

Pooled = TypeVar("Pooled", bound=Connection[Any])


class _Connector:
    """A stand-in for the pool's connection class, of which the pool calls only `connect`."""

    def __init__(self, connect: Callable[[], Connection[Any]]) -> None:
        self._connect = connect
        self.last_failure: Exception | None = None

    def connect(self, conninfo: str) -> Connection[Any]:
        try:
            return self._connect()
        except Exception as error:
            self.last_failure = error
            raise


class FailFastPool(ConnectionPool[Pooled]):
    """A pool that opens up to `size` connections on demand with `connect`, and passes its errors on to the clients."""

    def __init__(self, connect: Callable[[], Pooled], size: int) -> None:
        # Its warnings would repeat, several times over, each error that a client gets.
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
        self._connector = _Connector(connect)
        super().__init__(
            connection_class=cast(Any, self._connector),
            min_size=0,
            max_size=size,
            open=False,
            # The pool then never backs off. It gives up, and the next client starts a new attempt.
            reconnect_timeout=0,
        )

    def take(self) -> Pooled:
        """Return a connection, which the caller gives back with `putconn`.

        It raises the error of an attempt to connect that has failed while it waited.
        """
        earlier_failure = self._connector.last_failure
        while True:
            try:
                return self.getconn(timeout=_LOOK_EVERY_S)
            except PoolTimeout:
                failure = self._connector.last_failure
                if failure is not None and failure is not earlier_failure:
                    raise copy(failure) from None  # several threads may raise it, each with its own traceback
