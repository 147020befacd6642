"""Giving the log more partitions."""

import time
from collections.abc import Iterator

from confluent_kafka.cimpl import NewPartitions

from turnlog.operations.cluster.repair import processed_offsets, rebuild_projections, require_no_workers
from turnlog.runtime import Settings, kafka
from turnlog.runtime.postgres.connections import Connection, connect
from turnlog.runtime.postgres.offsets import recorded_topics
from turnlog.schemas import TurnlogError


def grow(settings: Settings, partitions: int) -> Iterator[str]:
    """Chats move to other partitions, which is safe once Postgres has every row: a stamper takes heads from there."""
    admin, names = kafka.admin(settings), settings.log_topics
    require_no_workers(admin, settings)
    with connect(settings) as connection, connection.transaction():
        if partitions < (before := recorded_topics(connection, names)[names[0]].partitions):
            raise TurnlogError(f"the log has {before} partitions, and Kafka cannot take any away")
        _require_drained(connection, settings)
        found = kafka.describe_topics(admin, names).values()
        if larger := [topic for topic in found if topic.partitions > partitions]:
            raise TurnlogError(f"{larger[0].name} has {larger[0].partitions} partitions already; ask for as many")
        if requests := [NewPartitions(topic.name, partitions) for topic in found if topic.partitions < partitions]:
            for created in admin.create_partitions(requests, request_timeout=3 * kafka.TIMEOUT_S).values():
                created.result()
        connection.execute("UPDATE turnlog_topics SET partitions = %s WHERE name = ANY(%s)", [partitions, names])
        connection.execute(
            "INSERT INTO turnlog_sink_offsets SELECT topic_id, generate_series(0, partitions - 1)"
            " FROM turnlog_topics WHERE name = ANY(%s) ON CONFLICT DO NOTHING",
            [names[1:]],
        )
    while any(topic.partitions < partitions for topic in kafka.describe_topics(admin, names).values()):
        time.sleep(0.1)
    yield f"the log has {partitions} partitions"
    rebuild_projections(admin, settings)
    yield "the projections will be rebuilt from Postgres"


def _require_drained(connection: Connection, settings: Settings) -> None:
    admin = kafka.admin(settings)
    offsets = processed_offsets(connection, admin, settings)
    if behind := [str(at) for at, end in kafka.end_offsets(admin, offsets).items() if offsets[at] != end]:
        raise TurnlogError(
            f"{behind[0]} has records that are not in Postgres; stop the writers and servers, "
            "run the workers until `turnlog status` shows no lag, and stop them again"
        )
