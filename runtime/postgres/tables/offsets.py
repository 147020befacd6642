"""The topics that the database is tied to, and how far the sink has stored each partition."""

from collections.abc import Collection
from typing import NamedTuple

from turnlog.runtime.kafka import Partition, Topic
from turnlog.runtime.postgres.connections import Connection, NotMigratedError, fetch
from turnlog.runtime.postgres.sight import require_every_tenant


class Progress(NamedTuple):
    """How far the sink has stored one partition of the stamped topic."""

    next_offset: int
    input_offset: int | None
    """That of the last block that was stored. A log from 0.1.0 has none until its first block."""


def recorded_topics(connection: Connection, names: Collection[str]) -> dict[str, Topic]:
    """Return the named topics as the database has recorded them. Raises NotMigratedError if one is not recorded."""
    query = "SELECT name, topic_id, partitions FROM turnlog_topics WHERE name = ANY(%s)"
    found = fetch(connection, query, [list(names)])
    topics = {name: Topic(name, topic_id, partitions) for name, topic_id, partitions in found}
    if len(topics) < len(names):
        require_every_tenant(connection, "turnlog_topics")
        raise NotMigratedError
    return topics


def sink_offsets(connection: Connection, topic: str | None = None) -> dict[Partition, int]:
    """Return the next offset that the sink will store, for each partition of one topic or, by default, of all."""
    query = """
        SELECT name, partition, next_offset FROM turnlog_sink_offsets JOIN turnlog_topics USING (topic_id)
        WHERE name = coalesce(%s, name)
    """
    found = fetch(connection, query, [topic])
    if not found:
        require_every_tenant(connection, "turnlog_topics", "turnlog_sink_offsets")
    return {Partition(name, number): offset for name, number, offset in found}


def stored_progress(connection: Connection, stamped_topic: str) -> dict[int, Progress]:
    """Return the sink's progress in each partition of the stamped topic, by its number."""
    query = """
        SELECT partition, next_offset, input_offset FROM turnlog_sink_offsets JOIN turnlog_topics USING (topic_id)
        WHERE name = %s
    """
    return {number: Progress(*offsets) for number, *offsets in fetch(connection, query, [stamped_topic])}


def hold_offset(connection: Connection, partition: Partition, next_offset: int) -> bool:
    """Return whether the sink's offset is this one, and if so keep it from moving until the transaction ends."""
    query = """
        SELECT FROM turnlog_sink_offsets AS stored JOIN turnlog_topics USING (topic_id)
        WHERE (name, partition, next_offset) = (%s, %s, %s) FOR UPDATE OF stored
    """
    return bool(fetch(connection, query, [partition.topic, partition.number, next_offset]))
