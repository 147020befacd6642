"""Kafka clients. A user's settings override our tuning, but never what the guarantees rest on."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import (
    Consumer,
    KafkaException,
    Producer,
)
from confluent_kafka.admin import AdminClient

from turnlog.runtime.settings import Settings, SettingsError
from turnlog.schemas.limits import MAX_RECORD_BYTES

TIMEOUT_S = 10

Client = TypeVar("Client")


class _Unrepeated(logging.Filter):
    """librdkafka logs every attempt to reconnect. One line of each kind in ten seconds says as much."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        kind = record.getMessage().partition(" ")[0]
        if time.monotonic() < self._quiet_until.get(kind, 0):
            return False
        self._quiet_until[kind] = time.monotonic() + 10
        return True


_log = logging.getLogger("turnlog.kafka")
_log.addFilter(_Unrepeated())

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
        "bootstrap.servers": settings.kafka_address(),
        "allow.auto.create.topics": False,
        "logger": _log,
        # Level 3 and below: a setting meant for one kind of client draws a warning from the other kinds.
        "log_level": 3,
    }
    try:
        return kind({**_TUNING, **tuning, **settings.kafka, **ours, **guarantees})
    except KafkaException as error:
        raise SettingsError(f"the Kafka client refused its settings: {error.args[0].str()}") from None


def producer(settings: Settings, guarantees: Mapping[str, Any]) -> Producer:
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
    tuning = {
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 1000,
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 200,
        "queued.max.messages.kbytes": 32 * 1024,
        "fetch.max.bytes": 16 * 1024 * 1024,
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
        # The end of a partition tells the position past a trailing transaction marker.
        "enable.partition.eof": True,
    }
    return _client(Consumer, settings, tuning, {**always, **(guarantees or {})})


def admin(settings: Settings) -> AdminClient:
    # It has no traffic of its own from which to learn that a leader has moved.
    return _client(AdminClient, settings, {"topic.metadata.refresh.interval.ms": 1000}, {})
