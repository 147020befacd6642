"""The broker answers a commit before it has written the transaction's markers.

It refuses the same producer's next transaction until the markers are written, and librdkafka then waits 20 ms before
it asks again. A shorter pause after each commit usually avoids the refusal. The pause only saves time: no guarantee
depends on it.

Remove this module when the broker holds such a request until it can serve it, or librdkafka asks again sooner.
"""

import time

_MARKERS_S = 0.008


class MarkerPause:
    """Keeps one producer's next transaction from beginning too soon after its last commit."""

    def __init__(self) -> None:
        self._written_at = 0.0

    def note_commit(self) -> None:
        """Start the pause. Call this as soon as a commit has returned."""
        self._written_at = time.monotonic() + _MARKERS_S

    def wait(self) -> None:
        """Sleep for what is left of the pause, if anything."""
        time.sleep(max(self._written_at - time.monotonic(), 0))
