"""The checks of the lake."""

from collections.abc import Iterator

from turnlog.operations.doctor.findings import Remark
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.lake import lake_promise, require_address


def check_lake_address(settings: Settings, database: Database) -> Iterator[Remark]:
    """Check that a worker with these settings could open the log's lake, or make one."""
    from turnlog.runtime.lake.table import Lake  # which needs an extra

    url = settings.lake_address()
    require_address(database.connection, url)
    if lake_promise(database):
        yield "ok", f"{url} is at version {Lake(url).version}"
    else:
        yield "ok", f"a worker will make the table at {url}"


def check_lake_progress(database: Database) -> Iterator[Remark]:
    """Check that the log's lake, if it has one, takes rows and carries out removals."""
    promise = lake_promise(database)
    if promise and promise.forgets_by:
        yield "ok", "it is current"
    elif promise:
        yield "warning", "it is stopped, failing, behind or still being filled; read the /readyz of `turnlog run lake`"
