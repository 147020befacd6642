"""When a wait gives up, and with which error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.runtime.postgres.connections import DatabaseUnavailableError
from turnlog.schemas import TurnlogError


class Deadline:
    """The moment `timeout_s` seconds from now. With None, it never passes."""

    def __init__(self, timeout_s: float | None) -> None:
        self._at = None if timeout_s is None else time.monotonic() + timeout_s

    def seconds_left(self) -> float | None:
        """Return the time that is left, which is never negative, or None if there is no limit."""
        if self._at is None:
            return None
        return max(self._at - time.monotonic(), 0)

    def has_passed(self) -> bool:
        """Return whether the time is up."""
        return self.seconds_left() == 0


class Patience:
    """Lets one wait ride out an outage of Postgres, and words its errors. `awaited` is what it waits for."""

    def __init__(self, awaited: str, timeout_s: float | None) -> None:
        self.timeout_s = timeout_s
        self.outage: DatabaseUnavailableError | None = None
        self._awaited = awaited
        self._has_read = False

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep a DatabaseUnavailableError of the block in `outage`, until a later block succeeds.

        The error of the very first read is raised, because a wrong address should not look like a quiet chat.
        """
        try:
            yield
        except DatabaseUnavailableError as error:
            if not self._has_read:
                raise
            self.outage = error
        else:
            self._has_read = True
            self.outage = None

    def timeout_error(self) -> TimeoutError:
        """Return the error for a wait whose time is up. It names the outage, if the last read met one."""
        cause = f" ({self.outage})" if self.outage else ""
        return TimeoutError(f"waited {self.timeout_s:g} s for {self._awaited}{cause}")

    def closed_error(self) -> TurnlogError:
        """Return the error for a wait whose log has been closed."""
        return TurnlogError(f"the log was closed while waiting for {self._awaited}")
