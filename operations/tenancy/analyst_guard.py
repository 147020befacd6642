"""Ending the sessions of tenants' SQL roles that are in the way of the workers or of other tenants."""

import logging
import time
from contextlib import closing
from datetime import timedelta

from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database

_LOOK_EVERY_S = 0.5
_RETRY_AFTER_S = 10
# It is shorter than the sink's lock_timeout, and than the longest that `migrate` waits for a table.
_MAX_WAIT = timedelta(seconds=1)
_MAX_SNAPSHOT_AGE = timedelta(minutes=5)
# Each of the sink's commits leaves dead rows in its table of offsets, which the next must read past.
_MAX_SNAPSHOT_XIDS = 100_000

_END_OBSTRUCTING = "SELECT analyst::text, process, offence, is_ended FROM turnlog_end_obstructing_analysts(%s, %s, %s)"

log = logging.getLogger(__name__)


def guard_against_analysts(settings: Settings) -> None:
    """End obstructing sessions twice a second. It never returns, so give it a daemon thread."""
    with closing(Database(settings)) as database:
        while True:
            try:
                has_failed = not end_obstructing_analysts(database)
            except Exception as error:
                log.warning("the sink cannot look for analysts who are in the way: %s", error)
                has_failed = True
            time.sleep(_RETRY_AFTER_S if has_failed else _LOOK_EVERY_S)


def end_obstructing_analysts(database: Database) -> bool:
    """End and log each analyst's session that is in the way. Return False if one of them could not be ended."""
    found = database.fetch(_END_OBSTRUCTING, [_MAX_WAIT, _MAX_SNAPSHOT_AGE, _MAX_SNAPSHOT_XIDS])
    for analyst, process, offence, is_ended in found:
        if is_ended:
            log.warning("the sink has ended a session of the analyst %r, which %s", analyst, offence)
        else:
            remedy = "grant pg_signal_backend to the role that ran `turnlog migrate`"
            log.error(
                "the sink cannot end process %d of the analyst %r, which %s; %s", process, analyst, offence, remedy
            )
    return all(is_ended for *_, is_ended in found)
