"""One listener that wakes every waiting reader when the sink commits."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psycopg

from turnlog.runtime.postgres.connections import ROWS_CHANNEL, DatabaseUnavailableError, connect
from turnlog.runtime.settings import Settings

_LISTEN_S = 0.5


class Wakeups:
    """Subscribers are also woken twice a second, so a lost notification delays them and no more."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._subscribers: set[Callable[[], object]] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    @contextmanager
    def subscribed(self, wake: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._subscribers.add(wake)
            if self._thread is None:
                self._thread = threading.Thread(target=self._listen, name="turnlog-wakeups", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._subscribers.discard(wake)

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        self._closed.set()
        self._wake_all()

    def _listen(self) -> None:
        while not self.closed:
            with suppress(psycopg.Error, DatabaseUnavailableError), connect(self._settings) as connection:
                connection.execute(f"LISTEN {ROWS_CHANNEL}")
                while not self.closed:
                    self._wake_all()
                    list(connection.notifies(timeout=_LISTEN_S, stop_after=1))
            self._wake_all()
            self._closed.wait(_LISTEN_S)

    def _wake_all(self) -> None:
        with self._lock:
            subscribers = list(self._subscribers)
        for wake in subscribers:
            with suppress(RuntimeError):  # the subscriber's event loop has closed
                wake()
