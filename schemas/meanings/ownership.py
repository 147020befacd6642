"""The events with which one process at a time owns a run.

Each change of owner begins an *epoch* with a *claim*: `RunStarted` for the first, and `RunResumed` for the others. The
id of a claim follows from its epoch, so the log stores only one claim for each. Every event of an owner is fenced by
the id of the next claim, so the stamper refuses it once another process has taken the run over.
"""

import re

RUN_STARTED = "RunStarted"
RUN_RESUMED = "RunResumed"
RUN_HEARTBEAT = "RunHeartbeat"
"""The owner is alive. In this event and in a claim, `duration_ms` says for how long others must leave the run alone."""
RUN_SUSPENDED = "RunSuspended"
"""The owner has let go, because the run can only wait for an approval or a time."""
RUN_RELEASED = "RunReleased"
"""The owner has let go of a run that could go on."""

_FIRST_CLAIM_ID = "run-started"
# These ids rise, and sort after ULIDs and the first claim, so the stamper never has to look one up in Postgres.
_OWNERS_ID = re.compile(r"run~([0-9]{8})~[0-9]{10}")


def owners_event_id(epoch: int, position: int) -> str:
    """Return the id of an owner's event. Position 0 is the claim."""
    if (epoch, position) == (1, 0):
        return _FIRST_CLAIM_ID
    return f"run~{epoch:08}~{position:010}"


def epoch_of(event_id: str) -> int | None:
    """Return the epoch in which an owner wrote the event with this id, or None if no owner did."""
    if event_id == _FIRST_CLAIM_ID:
        return 1
    match = _OWNERS_ID.fullmatch(event_id)
    return int(match[1]) if match else None
