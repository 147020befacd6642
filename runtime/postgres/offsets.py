"""The topics that the database is tied to, and how far the sink has stored each partition."""

from collections.abc import Collection

from turnlog.runtime.kafka import Partition, Topic
from turnlog.runtime.postgres.connections import Connection, NotMigratedError, fetch


def recorded_topics(connection: Connection, names: Collection[str]) -> dict[str, Topic]:
    """Return the named topics as the database has recorded them. Raises NotMigratedError if one is not recorded."""
    query = "SELECT name, topic_id, partitions FROM turnlog_topics WHERE name = ANY(%s)"
    found = fetch(connection, query, [list(names)])
    topics = {name: Topic(name, topic_id, partitions) for name, topic_id, partitions in found}
    if len(topics) < len(names):
        raise NotMigratedError
    return topics


def sink_offsets(connection: Connection, topic: str | None = None) -> dict[Partition, int]:
    """Return the next offset that the sink will store, for each partition of one topic or, by default, of all."""
    query = """
        SELECT name, partition, next_offset FROM turnlog_sink_offsets JOIN turnlog_topics USING (topic_id)
        WHERE name = coalesce(%s, name)
    """
    return {Partition(name, number): offset for name, number, offset in fetch(connection, query, [topic])}
