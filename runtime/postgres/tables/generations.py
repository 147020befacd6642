"""Which projections are live, in which generation, and how far their rebuilds have come."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from turnlog.runtime.postgres.connections import Connection, fetch, microseconds
from turnlog.runtime.postgres.sight import LOG, require_every_tenant, require_role

# A generation is taken from the clock, so that it still rises after Postgres has been restored from a backup.
_NOW = microseconds("clock_timestamp()")
_NEXT_GENERATION = f"greatest(turnlog_projections.generation + 1, {_NOW})"


class Registration(NamedTuple):
    """What the database knows of a live projection."""

    version: int
    generation: int
    swept: frozenset[int]
    """The partitions whose chats have all been brought to this generation."""


def register(connection: Connection, versions: Mapping[str, int]) -> None:
    """Record each projection's version. One that is new, or has another version, gets a new generation."""
    require_role(connection, "projector")
    connection.execute(
        f"""
        INSERT INTO turnlog_projections SELECT *, {_NOW} FROM unnest(%s::text[], %s::int[])
        ON CONFLICT (name) DO UPDATE SET version = excluded.version, generation = {_NEXT_GENERATION}
        WHERE turnlog_projections.version <> excluded.version
        """,
        [list(versions), list(versions.values())],
    )


def start_generation(connection: Connection, name: str) -> None:
    """Raise a projection's generation, which makes the projectors fold every chat again."""
    connection.execute(f"UPDATE turnlog_projections SET generation = {_NEXT_GENERATION} WHERE name = %s", [name])


def registrations(connection: Connection) -> dict[str, Registration]:
    """Return the registration of each live projection, ordered by name.

    Raises HiddenRowsError if the login cannot see the log that they fold.
    """
    require_every_tenant(connection, LOG, "turnlog_projections", "turnlog_projection_sweeps")
    query = """
        SELECT name, version, generation, ARRAY(
            SELECT partition FROM turnlog_projection_sweeps AS sweep
            WHERE (sweep.name, sweep.generation) = (projection.name, projection.generation)
        ) FROM turnlog_projections AS projection ORDER BY name
    """
    return {
        name: Registration(version, generation, frozenset(swept))
        for name, version, generation, swept in fetch(connection, query)
    }


def mark_swept(connection: Connection, generations: Mapping[str, int], partitions: Collection[int]) -> None:
    """Record that every chat of the partitions has been brought to the given generation of each projection."""
    connection.execute(
        """
        INSERT INTO turnlog_projection_sweeps
        SELECT name, partition, generation
        FROM unnest(%s::text[], %s::bigint[]) AS swept (name, generation), unnest(%s::int[]) AS partition
        ON CONFLICT (name, partition) DO UPDATE SET generation = excluded.generation
        """,
        [list(generations), list(generations.values()), list(partitions)],
    )


def unmark_swept(connection: Connection, names: Collection[str], partitions: Collection[int]) -> None:
    """Forget that the partitions have been swept for the named projections."""
    query = "DELETE FROM turnlog_projection_sweeps WHERE name = ANY(%s) AND partition = ANY(%s::int[])"
    connection.execute(query, [list(names), list(partitions)])
