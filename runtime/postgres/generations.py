"""Which projections are live, in which generation, and how far their rebuilds have come."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from turnlog.runtime.postgres.connections import Connection, fetch, microseconds

# From the clock, so that it still rises after Postgres has been restored from a backup.
_NOW = microseconds("clock_timestamp()")
_NEXT = f"greatest(turnlog_projections.generation + 1, {_NOW})"


class Registration(NamedTuple):
    version: int
    generation: int
    swept: frozenset[int]
    """The partitions that are wholly in this generation."""


def register(connection: Connection, versions: Mapping[str, int]) -> None:
    """A projection that is new, or has another version, gets a new generation."""
    connection.execute(
        f"""
        INSERT INTO turnlog_projections SELECT *, {_NOW} FROM unnest(%s::text[], %s::int[])
        ON CONFLICT (name) DO UPDATE SET version = excluded.version, generation = {_NEXT}
        WHERE turnlog_projections.version <> excluded.version
        """,
        [list(versions), list(versions.values())],
    )


def start_generation(connection: Connection, name: str) -> None:
    connection.execute(f"UPDATE turnlog_projections SET generation = {_NEXT} WHERE name = %s", [name])


def registrations(connection: Connection) -> dict[str, Registration]:
    query = """
        SELECT name, version, generation, ARRAY(
            SELECT partition FROM turnlog_projection_sweeps AS sweep
            WHERE (sweep.name, sweep.generation) = (projection.name, projection.generation)
        ) FROM turnlog_projections AS projection ORDER BY name
    """
    return {
        name: Registration(version, number, frozenset(swept))
        for name, version, number, swept in fetch(connection, query)
    }


def mark_swept(connection: Connection, generations: Mapping[str, int], partitions: Collection[int]) -> None:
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
    query = "DELETE FROM turnlog_projection_sweeps WHERE name = ANY(%s) AND partition = ANY(%s::int[])"
    connection.execute(query, [list(names), list(partitions)])
