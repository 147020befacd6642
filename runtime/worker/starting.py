"""What a worker does before its loop runs must outlast an outage too."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from turnlog.runtime.artifacts import StoreUnavailableError
from turnlog.runtime.postgres.connections import DatabaseUnavailableError, QueryTimeoutError
from turnlog.runtime.worker.health import HEALTH

Result = TypeVar("Result")

_RETRY_AFTER_S = 1

log = logging.getLogger(__name__)


def wait_out_outages(role: str, prepare: Callable[[], Result], loop_name: str = "") -> Result:
    """Return what `prepare` does. While Postgres or a store fails, say so on `/readyz` and call it again."""
    while True:
        try:
            return prepare()
        except (psycopg.OperationalError, DatabaseUnavailableError, QueryTimeoutError, StoreUnavailableError) as error:
            log.warning("the %s waits: %s", role, error)
            HEALTH.beat(role, str(error), loop_name)
        time.sleep(_RETRY_AFTER_S)
