"""The table `turnlog_lake`, through which the lake's workers take turns and `erase` learns of the lake."""

from datetime import datetime
from typing import NamedTuple

from turnlog.runtime.postgres.connections import Connection, Queryable, fetch
from turnlog.runtime.settings import SettingsError
from turnlog.schemas import TurnlogError

# A lake that was current this recently is taken to be running.
_RECENT = "interval '2 minutes'"

_REGISTER = """
    INSERT INTO turnlog_lake AS lake (url, table_id) VALUES (%s, %s)
    ON CONFLICT (is_only) DO UPDATE
    SET table_id = excluded.table_id, is_outdated = false, filled_to = NULL, current_at = NULL, kept_until = '-infinity'
    WHERE lake.url = excluded.url AND lake.table_id <> excluded.table_id
"""
_TAKE_TURN = """
    UPDATE turnlog_lake SET keeper = %(keeper)s, kept_until = now() + make_interval(secs => %(seconds)s)
    WHERE table_id = %(table)s AND (keeper = %(keeper)s OR kept_until < now()) RETURNING 1
"""
_FORGETS_BY = f"""
    SELECT CASE WHEN current_at > now() - {_RECENT}
        THEN now() + (now() - current_at) + make_interval(secs => erasure_s) END
    FROM turnlog_lake
"""


class LakePromise(NamedTuple):
    """When the lake will have deleted its last copy of what is removed now."""

    forgets_by: datetime | None
    """None while the lake is stopped, behind or failing."""

    def as_json(self) -> dict[str, object]:
        """Return the field as the command line and the HTTP API show it."""
        return {"lakeForgetsBy": self.forgets_by}


def require_address(connection: Connection, url: str) -> None:
    """Raise SettingsError if the log has a lake at another address."""
    for (other,) in fetch(connection, "SELECT url FROM turnlog_lake WHERE url <> %s", [url]):
        raise SettingsError(
            f"this log has its lake at {other}, so set TURNLOG_LAKE_URL to that. To give that one up, stop its "
            "workers, delete its files, and run in Postgres: DELETE FROM turnlog_lake;"
        )


def register(connection: Connection, url: str, table_id: str) -> None:
    """Note the log's lake. Raises SettingsError if it has another, and TurnlogError if this one is outdated."""
    connection.execute(_REGISTER, [url, table_id])
    require_address(connection, url)
    if fetch(connection, "SELECT FROM turnlog_lake WHERE is_outdated"):
        raise TurnlogError(f"`repair` or `grow` has left the lake out of step; delete {url}, and it is filled again")


def mark_outdated(connection: Connection) -> str | None:
    """Keep the lake from going on, and return what to tell the operator. Without a lake, return None."""
    found = fetch(connection, "UPDATE turnlog_lake SET is_outdated = true, current_at = NULL RETURNING url")
    return next((f"the lake will not go on; delete {url}, and it is filled again" for (url,) in found), None)


def take_turn(connection: Connection, table_id: str, keeper: str, seconds: float) -> bool:
    """Become or stay the one worker that keeps the table up, for so many seconds. Return False if another is."""
    return bool(fetch(connection, _TAKE_TURN, {"table": table_id, "keeper": keeper, "seconds": seconds}))


def give_up_turn(connection: Connection, keeper: str) -> None:
    """If this worker has the turn, free it for another, and promise no erasure until a keeper has done a round."""
    connection.execute("UPDATE turnlog_lake SET kept_until = '-infinity', erasure_s = NULL WHERE keeper = %s", [keeper])


def lag_s(connection: Connection, table_id: str) -> float:
    """Return how long ago the lake was last current, or infinity if it never was.

    Raises TurnlogError if the log's lake is not this table, or is outdated.
    """
    query = "SELECT date_part('epoch', now() - current_at) FROM turnlog_lake WHERE table_id = %s AND NOT is_outdated"
    found = fetch(connection, query, [table_id])
    if not found:
        raise TurnlogError("this table is outdated, or is not the one in `turnlog_lake` any more")
    [(seconds,)] = found
    return float("inf") if seconds is None else float(seconds)


def note_current(connection: Connection, table_id: str, age_s: float, erasure_s: int) -> None:
    """Note that the lake has all that Postgres had so many seconds ago, and how long a removal takes it."""
    statement = """
        UPDATE turnlog_lake SET current_at = now() - make_interval(secs => %s), erasure_s = %s WHERE table_id = %s
    """
    connection.execute(statement, [age_s, erasure_s, table_id])


def filled_to(connection: Connection, table_id: str) -> list[str] | None:
    """Return the key of the last row that has been copied from the log table, if there is one."""
    found = fetch(connection, "SELECT filled_to FROM turnlog_lake WHERE table_id = %s", [table_id])
    return found[0][0] if found else None


def note_filled_to(connection: Connection, table_id: str, key: list[str] | None) -> None:
    """Note the key of the last row that has been copied."""
    connection.execute("UPDATE turnlog_lake SET filled_to = %s WHERE table_id = %s", [key, table_id])


def lake_promise(database: Queryable) -> LakePromise | None:
    """Return when the lake will have forgotten what is removed now, or None if the log has no lake."""
    return next((LakePromise(*values) for values in database.fetch(_FORGETS_BY, [])), None)
