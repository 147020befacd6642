"""Listening for the notification that the sink sends with each commit."""

import threading
from collections.abc import Callable
from contextlib import suppress

import psycopg

from turnlog.runtime.postgres.connections import ROWS_CHANNEL, DatabaseUnavailableError, connect
from turnlog.runtime.settings import Settings

_LISTEN_S = 0.5


def listen_for_commits(settings: Settings, wake: Callable[[], None], stopped: threading.Event) -> None:
    """Call `wake` whenever the sink may have committed, and return once `stopped` is set.

    It also calls `wake` twice a second, and after each failed attempt to connect, so a lost notification only delays a
    reader. It has a connection of its own, which it opens again whenever it breaks.
    """
    while not stopped.is_set():
        with suppress(psycopg.Error, DatabaseUnavailableError), connect(settings) as connection:
            connection.execute(f"LISTEN {ROWS_CHANNEL}")
            while not stopped.is_set():
                wake()
                list(connection.notifies(timeout=_LISTEN_S, stop_after=1))
        wake()
        stopped.wait(_LISTEN_S)
