"""Makes Kafka clients. A user's settings override our tuning, but never the settings that the guarantees rest on.

Each function raises SettingsError if Kafka's address is unknown, or if librdkafka refuses a setting.
"""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import KafkaException

from turnlog.runtime.kafka.tokens import FUNCTION_SETTINGS, function_source
from turnlog.runtime.settings import Settings, SettingsError
from turnlog.runtime.workarounds.kafka.librdkafka_after_fork import Consumer, Producer, never_free_after_fork
from turnlog.runtime.workarounds.kafka.librdkafka_group_offsets_crash import Admin
from turnlog.runtime.workarounds.kafka.librdkafka_repeated_logs import RepeatFilter
from turnlog.runtime.workarounds.kafka.librdkafka_stale_metadata import FREQUENT_REFRESH
from turnlog.schemas.limits import MAX_RECORD_BYTES, MIB

TIMEOUT_S = 10
"""The seconds that a request to Kafka may take."""
TOPIC_CHANGE_TIMEOUT_S = 3 * TIMEOUT_S
"""The seconds that creating, growing or deleting topics may take."""

IN_ORDER = {"message.timeout.ms": 0, "enable.gapless.guarantee": True}
"""A producer with these settings never gives up on one record while later ones go through, which reorders a chat."""

_SYSLOG_ERRORS = 3

Client = TypeVar("Client")

_log = logging.getLogger("turnlog.kafka")
_log.addFilter(RepeatFilter())

_TUNING = {
    "client.id": "turnlog",
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
    "socket.nagle.disable": True,
}


def _client(
    kind: Callable[[dict[str, Any]], Client],
    settings: Settings,
    tuning: Mapping[str, Any],
    guarantees: Mapping[str, Any],
) -> Client:
    ours = {
        "allow.auto.create.topics": False,
        "logger": _log,
        # No warnings, since a setting that is meant for one kind of client draws one from the other kinds.
        "log_level": _SYSLOG_ERRORS,
    }
    try:
        client = kind({**_TUNING, **tuning, **_connection(settings), **ours, **guarantees})
    except KafkaException as error:
        raise SettingsError(f"the Kafka client refused its settings: {error.args[0].str()}") from None
    never_free_after_fork(client)
    return client


def _connection(settings: Settings) -> dict[str, Any]:
    config = {name: value for name, value in settings.kafka_config().items() if name not in FUNCTION_SETTINGS}
    if source := function_source(settings.kafka):
        config["oauth_cb"] = lambda _: source.token()
    return config


def producer(settings: Settings, guarantees: Mapping[str, Any]) -> Producer:
    """Return an idempotent producer that waits for all in-sync replicas, and partitions as Java's clients do.

    `guarantees` holds further librdkafka settings, which a user cannot override.
    """
    tuning = {"compression.type": "lz4", "linger.ms": 20, "retry.backoff.ms": 10}
    always = {
        "enable.idempotence": True,
        "acks": "all",
        "partitioner": "murmur2_random",
        "message.max.bytes": MAX_RECORD_BYTES,
        # Callers bound what they hand over.
        "queue.buffering.max.messages": 0,
        "queue.buffering.max.kbytes": 2**31 - 1,
    }
    return _client(Producer, settings, tuning, {**always, **guarantees})


def consumer(settings: Settings, group: str, guarantees: Mapping[str, Any] | None = None) -> Consumer:
    """Return a consumer for the group, which reads only committed records and commits no offsets by itself.

    It reports an offset that Kafka lacks as an error, and does not jump to another. `guarantees` holds further
    librdkafka settings, which a user cannot override.
    """
    tuning = {
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 1000,
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 500,
        "queued.max.messages.kbytes": 32 * 1024,
        "fetch.max.bytes": 16 * MIB,
        "topic.metadata.refresh.interval.ms": 30_000,
    }
    always = {
        "group.id": group,
        "group.protocol": "classic",
        "partition.assignment.strategy": "roundrobin",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        # Another client's transaction ends in a marker, and only the end of the partition tells the position past it.
        "enable.partition.eof": True,
    }
    return _client(Consumer, settings, tuning, {**always, **(guarantees or {})})


def admin(settings: Settings, guarantees: Mapping[str, Any] | None = None) -> Admin:
    """Return a client that creates and describes topics, and looks up offsets and consumer groups.

    `guarantees` holds further librdkafka settings, which a user cannot override.
    """
    kind = partial(Admin, consumer_of=partial(consumer, settings))
    return _client(kind, settings, FREQUENT_REFRESH, guarantees or {})
