"""A Faust table that reads its changelog only while it recovers.

With a recovery buffer of 1, Faust goes on following a table's changelog for ever. The projector wants the smallest
buffer, because each of its records is a whole fetch, so it takes 2. This can be removed when the size of the buffer
has no second meaning.
"""

from typing import Any

import faust

_RECOVERY_BUFFER_FETCHES = 2


def table_recovered_from(app: faust.App, name: str, changelog: Any) -> Any:
    """Declare a table that Faust restores from the changelog after each rebalance, and then leaves alone."""
    return app.Table(name, changelog_topic=changelog, recovery_buffer_size=_RECOVERY_BUFFER_FETCHES)
