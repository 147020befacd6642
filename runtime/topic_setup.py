"""Creates the topics, and ties the database to them by recording their ids.

An offset means something only in the topic that it came from. The recorded ids let a worker notice that a topic was
deleted and created again, or that the settings name another cluster.
"""

import logging
from collections.abc import Collection, Iterable

from confluent_kafka.admin import AdminClient

from turnlog.runtime import kafka
from turnlog.runtime.kafka.topic_checks import DAY_MS, HOUR_MS, topic_remarks
from turnlog.runtime.kafka.topic_creation import create_topics
from turnlog.runtime.postgres.connections import Connection, fetch
from turnlog.runtime.postgres.tables.offsets import recorded_topics
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas.limits import MIB

DEFAULT_PARTITIONS = 32

LOG_POLICY = {
    "cleanup.policy": "delete",
    "retention.ms": str(7 * DAY_MS),
    "retention.bytes": "-1",
    "segment.ms": str(6 * HOUR_MS),
}
"""The configuration with which the events topic and the stamped topic are created."""

STATE_POLICY = {
    "cleanup.policy": "compact",
    # Time for the projector to write again what a zombie's stale record has overtaken.
    "min.compaction.lag.ms": str(HOUR_MS),
    # So that erased state does not outstay the rows that it came from.
    "max.compaction.lag.ms": str(DAY_MS),
    "segment.bytes": str(64 * MIB),
    "segment.ms": str(6 * HOUR_MS),
}
"""The configuration with which the topics of entities and of the projector's cursors are created."""

log = logging.getLogger(__name__)


def state_topics(settings: Settings, projection_names: Iterable[str]) -> list[str]:
    """Return the names of the topics that the projector writes: one for each projection, and that of its cursors."""
    return [*map(settings.projection_topic, projection_names), settings.cursors_topic]


def set_up_topics(connection: Connection, settings: Settings, names: list[str], policy: dict[str, str]) -> None:
    """Create those of the named topics that are missing, check the others, and record them all in the database.

    Raises SettingsError if the database belongs to other topics, or if an existing topic is unfit.
    """
    recorded_names = {name for (name,) in fetch(connection, "SELECT name FROM turnlog_topics")}
    if recorded_names and settings.events_topic not in recorded_names:
        raise SettingsError(f"this database belongs to the topics {sorted(recorded_names)}; check TURNLOG_TOPIC_PREFIX")

    client = kafka.admin(settings)
    topics = kafka.describe_topics(client, {*names, *recorded_names})
    if recorded_names:
        recorded = recorded_topics(connection, recorded_names)
        _refuse_replaced_topics(recorded.values(), topics)
        topics |= recorded  # a partition that was added since set-up does not count

    partitions = _partition_count(settings, topics)
    missing = [name for name in names if name not in topics]
    if missing:
        topics |= create_topics(client, missing, partitions, settings.replication_factor, policy)
    for name in names:
        # A new topic is checked too, since the cluster may have put its own settings in the place of ours.
        _check_topic(client, topics[name], partitions, policy)
        if name not in recorded_names:
            _record_topic(connection, settings, topics[name])


def adopt_topics(connection: Connection, settings: Settings) -> list[str]:
    """Tie the database to the log's topics as Kafka has them, and create any that is gone.

    Returns the names of the topics whose recorded id has changed.
    """
    names = settings.log_topics
    client = kafka.admin(settings)
    recorded = recorded_topics(connection, names)
    found = kafka.describe_topics(client, names)
    partitions = recorded[settings.events_topic].partitions
    missing = [name for name in names if name not in found]
    if missing:
        found |= create_topics(client, missing, partitions, settings.replication_factor, LOG_POLICY)

    adopted = [name for name in names if replacement_problem(recorded[name], found[name])]
    for name in adopted:
        _check_topic(client, found[name], partitions, LOG_POLICY)
        connection.execute("UPDATE turnlog_topics SET topic_id = %s WHERE name = %s", [found[name].topic_id, name])
    return adopted


def replacement_problem(recorded: kafka.Topic, found: kafka.Topic | None) -> str | None:
    """Return what to tell the operator if Kafka's topic is not the one that the database knows, or else None."""
    if found and found.topic_id == recorded.topic_id:
        return None
    return (
        f"the topic {recorded.name} is not the one that this database was set up with ({recorded.topic_id}): "
        "it was deleted, or the settings name another cluster. Point turnlog at the original cluster, "
        "or run `turnlog repair`."
    )


def _refuse_replaced_topics(recorded: Collection[kafka.Topic], found: dict[str, kafka.Topic]) -> None:
    for topic in recorded:
        if problem := replacement_problem(topic, found.get(topic.name)):
            raise SettingsError(problem)


def _partition_count(settings: Settings, topics: dict[str, kafka.Topic]) -> int:
    """A chat keeps its partition number through all topics, so the events topic decides for the others."""
    if settings.events_topic in topics:
        return topics[settings.events_topic].partitions
    return settings.partitions or DEFAULT_PARTITIONS


def _check_topic(client: AdminClient, topic: kafka.Topic, partitions: int, policy: dict[str, str]) -> None:
    remarks = topic_remarks(client, topic, partitions, policy)
    for remark in remarks:
        if not remark.is_fatal:
            log.warning("%s", remark.message)
    if fatal := [remark.message for remark in remarks if remark.is_fatal]:
        raise SettingsError(". ".join(fatal))


def _record_topic(connection: Connection, settings: Settings, topic: kafka.Topic) -> None:
    connection.execute("INSERT INTO turnlog_topics VALUES (%s, %s, %s)", [topic.name, topic.topic_id, topic.partitions])
    is_read_by_sink = topic.name not in (settings.events_topic, settings.cursors_topic)
    if is_read_by_sink:
        connection.execute(
            "INSERT INTO turnlog_sink_offsets SELECT %s, generate_series(0, %s::int - 1)",
            [topic.topic_id, topic.partitions],
        )
