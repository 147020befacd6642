"""The way on after Kafka has lost records or topics that the workers still needed."""

import time
from collections.abc import Iterator

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.migrate import adopt_topics, migrate_projections
from turnlog.runtime.postgres import generations
from turnlog.runtime.postgres.connections import Connection, connect
from turnlog.runtime.postgres.offsets import sink_offsets
from turnlog.runtime.worker.groups import committed_offsets, group_of
from turnlog.schemas import TurnlogError

_ROLES = ("stamper", "sink", "projector", "checkpointer")
_SESSIONS_END_S = 20


def repair(settings: Settings) -> Iterator[str]:
    """Go on from what Postgres and the events topic still hold, and say what was done. It is safe to repeat.

    Postgres is the truth. Where the stamped topic cannot continue it, that partition's events are stamped
    again from the start: those that Postgres has are duplicates, and the others get the next numbers.
    """
    admin = kafka.admin(settings)
    require_no_workers(admin, settings)
    with connect(settings) as connection, connection.transaction():
        replaced = adopt_topics(connection, settings)
        yield from (f"{name} is a new topic" for name in replaced)
        offsets = processed_offsets(connection, admin, settings)
        first, end = kafka.first_offsets(admin, offsets), kafka.end_offsets(admin, offsets)
        broken = sorted(
            at for at, offset in offsets.items() if at.topic in replaced or not first[at] <= offset <= end[at]
        )
        for at in broken:
            if at.topic not in replaced:
                yield f"{at} was processed up to offset {offsets[at]}, but holds {first[at]} to {end[at]}"
            # Rows after a hole in the stamped topic cannot be chained on.
            _move_sink(connection, at, end[at] if at.topic == settings.stamped_topic else first[at])
        if again := sorted({at.number for at in broken if at.topic != settings.dead_letters_topic}):
            inputs = [Partition(settings.events_topic, number) for number in again]
            _commit(admin, group_of(settings, "stamper"), {at: first[at] for at in inputs})
            yield f"partitions {again} will be stamped again from the oldest event that Kafka has"
    rebuild_projections(admin, settings)
    yield "the projections will be rebuilt from Postgres"


def processed_offsets(connection: Connection, admin: AdminClient, settings: Settings) -> dict[Partition, int]:
    """For each partition of the log's own topics."""
    offsets = committed_offsets(admin, group_of(settings, "stamper"), settings.events_topic)
    for topic in (settings.stamped_topic, settings.dead_letters_topic):
        offsets |= sink_offsets(connection, topic)
    return offsets


def require_no_workers(admin: AdminClient, settings: Settings) -> None:
    deadline = time.monotonic() + _SESSIONS_END_S
    while True:
        groups = admin.describe_consumer_groups(
            [group_of(settings, role) for role in _ROLES], request_timeout=kafka.TIMEOUT_S
        )
        if not (running := [name for name, group in groups.items() if group.result().members]):
            return
        if time.monotonic() > deadline:
            raise TurnlogError(f"stop the workers first; {', '.join(running)} still run")
        time.sleep(0.5)


def _move_sink(connection: Connection, partition: Partition, offset: int) -> None:
    connection.execute(
        "UPDATE turnlog_sink_offsets SET next_offset = %s"
        " WHERE topic_id = (SELECT topic_id FROM turnlog_topics WHERE name = %s) AND partition = %s",
        [offset, *partition],
    )


def _commit(admin: AdminClient, group: str, offsets: dict[Partition, int]) -> None:
    request = ConsumerGroupTopicPartitions(group, [partition.at(offset) for partition, offset in offsets.items()])
    for each in (
        admin.alter_consumer_group_offsets([request], request_timeout=kafka.TIMEOUT_S)[group].result().topic_partitions
    ):
        if each.error:
            raise TurnlogError(f"Kafka refuses to move {group}: {each.error.str()}")


def rebuild_projections(admin: AdminClient, settings: Settings) -> None:
    """Their topics may hold state from rows that are gone, so they start empty."""
    with connect(settings) as connection, connection.transaction():
        names = list(generations.registrations(connection))
        topics = [*map(settings.projection_topic, names), settings.cursors_topic]
        if existing := kafka.describe_topics(admin, topics):
            for deleted in admin.delete_topics(list(existing), request_timeout=3 * kafka.TIMEOUT_S).values():
                deleted.result()
        while kafka.describe_topics(admin, topics):
            time.sleep(0.1)
        connection.execute("DELETE FROM turnlog_topics WHERE name = ANY(%s)", [topics])
        connection.execute("TRUNCATE turnlog_entities, turnlog_projection_sweeps")
        # The sweep reads what Postgres has, so the projector need read only what it lacks.
        _commit(admin, group_of(settings, "projector"), sink_offsets(connection, settings.stamped_topic))
    migrate_projections(settings, names)
