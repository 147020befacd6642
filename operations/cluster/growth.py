"""Giving the log more partitions."""

import time
from collections.abc import Iterator

from confluent_kafka.cimpl import NewPartitions

from turnlog.operations.cluster.repair import processed_offsets, rebuild_projections, require_no_workers
from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Admin, Partition
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables.lake import mark_outdated
from turnlog.runtime.postgres.tables.offsets import recorded_topics, sink_offsets
from turnlog.runtime.worker.groups import (
    CUSTOM_SINKS,
    LAKE_SINK,
    custom_sink_groups,
    custom_sink_starts,
    group_of,
    group_offsets,
    move_group,
)
from turnlog.schemas import TurnlogError

_POLL_S = 0.1

_ADD_SINK_OFFSET = """
    INSERT INTO turnlog_sink_offsets (topic_id, partition, input_offset)
    SELECT topic_id, %s, %s FROM turnlog_topics WHERE name = %s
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
        offsets = processed_offsets(connection, admin, settings)
        _require_drained(admin, offsets)
        stored = sink_offsets(connection, settings.stamped_topic)
        _require_custom_sinks_at(admin, settings, stored)
        # Without its group, nothing shows that the lake has caught up.
        has_lake_group = group_of(settings, f"{CUSTOM_SINKS}.{LAKE_SINK}") in custom_sink_groups(admin, settings)
        outdated_lake = None if has_lake_group else mark_outdated(connection)
        _add_partitions(admin, names, partitions)
        if partitions > before:
            # A new sink that read the older blocks too would meet a chat in two partitions, and so out of order.
            move_group(admin, group_of(settings, CUSTOM_SINKS), stored)
        connection.execute("UPDATE turnlog_topics SET partitions = %s WHERE name = ANY(%s)", [partitions, names])
        for number in range(before, partitions):
            # An events partition that was added earlier has forwarded its records so far.
            input_offset = offsets.get(Partition(settings.events_topic, number), 0)
            connection.execute(_ADD_SINK_OFFSET, [number, input_offset, settings.stamped_topic])
    while any(topic.partitions < partitions for topic in kafka.describe_topics(admin, names).values()):
        time.sleep(_POLL_S)
    yield f"the log has {partitions} partitions"
    if outdated_lake:
        yield outdated_lake
    rebuild_projections(admin, settings)
    yield "the projections will be rebuilt from Postgres"


def _add_partitions(admin: Admin, names: list[str], partitions: int) -> None:
    topics = kafka.describe_topics(admin, names).values()
    for topic in topics:
        if topic.partitions > partitions:
            raise TurnlogError(f"{topic.name} has {topic.partitions} partitions already; ask for as many")
    requests = [NewPartitions(topic.name, partitions) for topic in topics if topic.partitions < partitions]
    if requests:
        for created in admin.create_partitions(requests, request_timeout=kafka.TOPIC_CHANGE_TIMEOUT_S).values():
            created.result()


def _require_drained(admin: Admin, offsets: dict[Partition, int]) -> None:
    for partition, end in kafka.end_offsets(admin, offsets).items():
        if offsets[partition] != end:
            raise TurnlogError(
                f"{partition} has records that are not in Postgres; stop the writers and servers, "
                "run the workers until `turnlog status` shows no lag, and stop them again"
            )


def _require_custom_sinks_at(admin: Admin, settings: Settings, ends: dict[Partition, int]) -> None:
    starts = custom_sink_starts(admin, settings, ends)
    for group in custom_sink_groups(admin, settings):
        positions = starts | group_offsets(admin, group, ends)
        if any(offset < ends[partition] for partition, offset in positions.items()):
            raise TurnlogError(
                f"{group} has rows still to take, which would reach it out of order; "
                "run that sink until it has caught up, or delete its consumer group"
            )
