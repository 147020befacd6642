"""psycopg ends a pipeline with a Sync message, and then sends a Flush message that has no purpose.

If the Flush reaches PgBouncer after the transaction has ended, PgBouncer takes it for the start of another, and keeps
a server connection for the idle client. Remove this module when a pipeline ends with its Sync.
"""

from typing import Any

import psycopg
from psycopg.abc import PQGen


class _Pipeline(psycopg.Pipeline):
    def _exit_gen(self) -> PQGen[None]:
        return self._sync_gen()


def end_next_pipeline_with_sync(connection: psycopg.Connection[Any]) -> None:
    """Have the next `connection.pipeline()` block send nothing after its Sync."""
    connection._pipeline = _Pipeline(connection)
