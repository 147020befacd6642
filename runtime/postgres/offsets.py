"""The topics that the database is tied to, and how far the sink has stored each partition."""

from collections.abc import Collection

from turnlog.runtime.kafka import Partition, Topic
from turnlog.runtime.postgres.connections import Connection, NotMigratedError, fetch


def recorded_topics(connection: Connection, names: Collection[str]) -> dict[str, Topic]:
    query = "SELECT name, topic_id, partitions FROM turnlog_topics WHERE name = ANY(%s)"
    topics = {values[0]: Topic(*values) for values in fetch(connection, query, [list(names)])}
    if len(topics) < len(names):
        raise NotMigratedError
    return topics


def sink_offsets(connection: Connection, topic: str | None = None) -> dict[Partition, int]:
    query = """
        SELECT name, partition, next_offset FROM turnlog_sink_offsets JOIN turnlog_topics USING (topic_id)
        WHERE name = coalesce(%s, name)
    """
    return {Partition(name, number): offset for name, number, offset in fetch(connection, query, [topic])}
