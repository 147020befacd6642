"""How the time within which a removal must leave the lake is shared among the steps that it takes."""

from typing import NamedTuple, Self

# Delta's log reaches back a day.
_MAX_GRACE_S = 20 * 3600


class Timing(NamedTuple):
    """The lake's intervals, in seconds."""

    erasure_s: int
    gather_s: float
    """How long a worker gathers rows for one commit, and the pause between two sweeps."""
    round_s: float
    """The pause between the keeper's rounds."""
    purge_s: float
    """The least time between two purges, since each rewrites whole files."""
    grace_s: float
    """How long a file with removed rows stays after it has left the table, so that running queries can finish."""

    @classmethod
    def within(cls, erasure_s: int) -> Self:
        """Return intervals that leave a tenth of the time, or more, for the work itself."""
        return cls(
            erasure_s=erasure_s,
            gather_s=min(20, erasure_s / 15),
            round_s=min(10, erasure_s / 30),
            purge_s=erasure_s / 5,
            grace_s=min(_MAX_GRACE_S, erasure_s / 2),
        )
