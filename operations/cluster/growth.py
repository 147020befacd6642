"""Giving the log more partitions."""

import time
from collections.abc import Iterator

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions

from turnlog.operations.cluster.repair import processed_offsets, rebuild_projections, require_no_workers
from turnlog.runtime import Settings, kafka
from turnlog.runtime.postgres.connections import Connection, connect
from turnlog.runtime.postgres.offsets import recorded_topics
from turnlog.schemas import TurnlogError

_POLL_S = 0.1

_ADD_SINK_OFFSETS = """
    INSERT INTO turnlog_sink_offsets SELECT topic_id, generate_series(0, partitions - 1)
    FROM turnlog_topics WHERE name = ANY(%s) ON CONFLICT DO NOTHING
"""


def grow(settings: Settings, partitions: int) -> Iterator[str]:
    """Give the log's topics this many partitions, and yield a line for each thing that was done.

    Chats move to other partitions, which is safe once Postgres has every row, because a stamper takes heads from
    there. Raises TurnlogError if workers run, if records are not stored yet, or if a topic has more partitions already.
    """
    admin = kafka.admin(settings)
    names = settings.log_topics
    require_no_workers(admin, settings)
    with connect(settings) as connection, connection.transaction():
        before = recorded_topics(connection, names)[settings.events_topic].partitions
        if partitions < before:
            raise TurnlogError(f"the log has {before} partitions, and Kafka cannot take any away")
        _require_drained(connection, settings)
        _add_partitions(admin, names, partitions)
        connection.execute("UPDATE turnlog_topics SET partitions = %s WHERE name = ANY(%s)", [partitions, names])
        sink_topics = [settings.stamped_topic, settings.dead_letters_topic]
        connection.execute(_ADD_SINK_OFFSETS, [sink_topics])
    while any(topic.partitions < partitions for topic in kafka.describe_topics(admin, names).values()):
        time.sleep(_POLL_S)
    yield f"the log has {partitions} partitions"
    rebuild_projections(admin, settings)
    yield "the projections will be rebuilt from Postgres"


def _add_partitions(admin: AdminClient, names: list[str], partitions: int) -> None:
    topics = kafka.describe_topics(admin, names).values()
    for topic in topics:
        if topic.partitions > partitions:
            raise TurnlogError(f"{topic.name} has {topic.partitions} partitions already; ask for as many")
    requests = [NewPartitions(topic.name, partitions) for topic in topics if topic.partitions < partitions]
    if requests:
        for created in admin.create_partitions(requests, request_timeout=kafka.TOPIC_CHANGE_TIMEOUT_S).values():
            created.result()


def _require_drained(connection: Connection, settings: Settings) -> None:
    admin = kafka.admin(settings)
    offsets = processed_offsets(connection, admin, settings)
    for partition, end in kafka.end_offsets(admin, offsets).items():
        if offsets[partition] != end:
            raise TurnlogError(
                f"{partition} has records that are not in Postgres; stop the writers and servers, "
                "run the workers until `turnlog status` shows no lag, and stop them again"
            )
