"""Creating the tables and the topics, and tying them to each other."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import files

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from turnlog.runtime import kafka
from turnlog.runtime.postgres.connections import Connection, connect, fetch
from turnlog.runtime.postgres.offsets import recorded_topics
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas.limits import MAX_RECORD_BYTES, MIB

DEFAULT_PARTITIONS = 32
_HOUR_MS = 3600 * 1000
_LOG = {"cleanup.policy": "delete", "retention.ms": str(7 * 24 * _HOUR_MS), "segment.ms": str(6 * _HOUR_MS)}
_STATE = {
    "cleanup.policy": "compact",
    # Time for the projector to write again what a zombie's stale record has overtaken.
    "min.compaction.lag.ms": str(_HOUR_MS),
    # So that erased state does not outstay the rows that it came from.
    "max.compaction.lag.ms": str(24 * _HOUR_MS),
    "segment.bytes": str(64 * MIB),
    "segment.ms": str(6 * _HOUR_MS),
}

log = logging.getLogger(__name__)


def migrate(settings: Settings) -> None:
    """Safe to repeat, and to run from several machines at once."""
    with _alone(settings) as connection:
        _check_database(connection)
        _apply_migrations(connection)
        _set_up_topics(connection, settings, settings.log_topics, _LOG)


def migrate_projections(settings: Settings, names: Iterable[str]) -> None:
    with _alone(settings) as connection:
        _set_up_topics(connection, settings, [*map(settings.projection_topic, names), settings.cursors_topic], _STATE)


@contextmanager
def _alone(settings: Settings) -> Iterator[Connection]:
    with connect(settings) as connection, connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('turnlog migrate'))")
        yield connection


def _check_database(connection: Connection) -> None:
    if connection.info.server_version < 15_00_00:
        version = connection.info.parameter_status("server_version")
        raise SettingsError(f"turnlog needs PostgreSQL 15 or later, not {version}")
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise SettingsError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")


def _apply_migrations(connection: Connection) -> None:
    connection.execute(
        "CREATE TABLE IF NOT EXISTS turnlog_migrations"
        " (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
    )
    applied = {name for (name,) in fetch(connection, "SELECT name FROM turnlog_migrations")}
    scripts = {script.name: script for script in (files("turnlog.schemas") / "migrations").iterdir()}
    if unknown := applied - scripts.keys():
        raise SettingsError(f"a newer turnlog has migrated this database ({max(unknown)}); upgrade this one")
    for name in sorted(scripts.keys() - applied):
        connection.execute(scripts[name].read_bytes())
        connection.execute("INSERT INTO turnlog_migrations (name) VALUES (%s)", [name])
        log.info("applied %s", name)


def _set_up_topics(connection: Connection, settings: Settings, names: list[str], policy: dict[str, str]) -> None:
    recorded = {name for (name,) in fetch(connection, "SELECT name FROM turnlog_topics")}
    if recorded and settings.events_topic not in recorded:
        raise SettingsError(f"this database belongs to the topics {sorted(recorded)}; check TURNLOG_TOPIC_PREFIX")
    client = kafka.admin(settings)
    topics = kafka.describe_topics(client, {*names, *recorded})
    if recorded:
        known = recorded_topics(connection, recorded)
        for topic in known.values():
            if problem := replaced(topic, topics.get(topic.name)):
                raise SettingsError(problem)
        topics |= known
    events = topics.get(settings.events_topic)
    partitions = events.partitions if events else settings.partitions or DEFAULT_PARTITIONS
    if missing := [name for name in names if name not in topics]:
        topics |= _create_topics(client, settings, missing, partitions, policy)
    for name in names:
        if name not in missing:  # a new one is right, and not every broker knows it yet
            _check_topic(client, topics[name], partitions, policy["cleanup.policy"])
        if name not in recorded:
            _record(
                connection, topics[name], flushed_by_sink=name not in (settings.events_topic, settings.cursors_topic)
            )


def adopt_topics(connection: Connection, settings: Settings) -> list[str]:
    """Tie the database to the log's topics as they are now, creating any that is gone. Returns the new ones."""
    names, client = settings.log_topics, kafka.admin(settings)
    recorded, found = recorded_topics(connection, names), kafka.describe_topics(client, names)
    partitions = recorded[settings.events_topic].partitions
    if missing := [name for name in names if name not in found]:
        found |= _create_topics(client, settings, missing, partitions, _LOG)
    new = [name for name in names if replaced(recorded[name], found[name])]
    for name in new:
        if name not in missing:
            _check_topic(client, found[name], partitions, _LOG["cleanup.policy"])
        connection.execute("UPDATE turnlog_topics SET topic_id = %s WHERE name = %s", [found[name].topic_id, name])
    return new


def replaced(recorded: kafka.Topic, found: kafka.Topic | None) -> str | None:
    """What to tell the operator if Kafka's topic is not the one that the database knows."""
    if found and found.topic_id == recorded.topic_id:
        return None
    return (
        f"the topic {recorded.name} is not the one that this database was set up with ({recorded.topic_id}): "
        "it was deleted, or the settings name another cluster. Point turnlog at the original cluster, "
        "or run `turnlog repair`."
    )


def _create_topics(
    client: AdminClient, settings: Settings, names: list[str], partitions: int, policy: dict[str, str]
) -> dict[str, kafka.Topic]:
    brokers = len(client.list_topics(timeout=kafka.TIMEOUT_S).brokers)
    replicas = settings.replication_factor or min(3, brokers)
    config = {
        **policy,
        "max.message.bytes": str(MAX_RECORD_BYTES),
        "min.insync.replicas": str(min(2, replicas)),
        "unclean.leader.election.enable": "false",
    }
    if replicas == 1:
        # With no second copy, only the disk keeps through a power cut what Postgres may already hold.
        config["flush.messages"] = "1"
    requests = [NewTopic(name, partitions, replicas, config=config) for name in names]
    for name, future in client.create_topics(requests, request_timeout=3 * kafka.TIMEOUT_S).items():
        future.result()
        log.info("created %s (partitions: %d, replicas: %d)", name, partitions, replicas)
    deadline = time.monotonic() + kafka.TIMEOUT_S
    while len(topics := kafka.describe_topics(client, names)) < len(names):
        if time.monotonic() > deadline:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the brokers do not show the new topics"))
        time.sleep(0.1)
    return topics


def _check_topic(client: AdminClient, topic: kafka.Topic, partitions: int, cleanup: str) -> None:
    resource = ConfigResource(ResourceType.TOPIC, topic.name)
    config = client.describe_configs([resource], request_timeout=kafka.TIMEOUT_S)[resource].result()
    if topic.partitions != partitions:
        raise SettingsError(f"{topic.name} has {topic.partitions} partitions; the events topic has {partitions}")
    if config["cleanup.policy"].value != cleanup:
        raise SettingsError(
            f"{topic.name} needs cleanup.policy={cleanup}, or Kafka would remove records that are needed"
        )
    if int(config["max.message.bytes"].value) < MAX_RECORD_BYTES:
        raise SettingsError(f"{topic.name} needs max.message.bytes of at least {MAX_RECORD_BYTES}")


def _record(connection: Connection, topic: kafka.Topic, *, flushed_by_sink: bool) -> None:
    connection.execute("INSERT INTO turnlog_topics VALUES (%s, %s, %s)", topic)
    if flushed_by_sink:
        connection.execute(
            "INSERT INTO turnlog_sink_offsets SELECT %s, generate_series(0, %s::int - 1)",
            [topic.topic_id, topic.partitions],
        )
