"""The one batch loop: it owns the consumer, and a step owns what becomes of the records."""

import logging
import threading
import time
from functools import partial
from typing import Any

import psycopg
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from turnlog.runtime import kafka, metrics
from turnlog.runtime.artifacts import StoreUnavailableError
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import RegistryUnavailableError
from turnlog.runtime.kafka.subscription import Subscription
from turnlog.runtime.postgres.connections import DatabaseUnavailableError, NotMigratedError
from turnlog.runtime.settings import Settings
from turnlog.runtime.worker.groups import group_of
from turnlog.runtime.worker.health import HEALTH
from turnlog.runtime.worker.step import (
    Assignment,
    PartitionStoppedError,
    StaleStateError,
    Step,
    split_into_batches,
)
from turnlog.schemas import TurnlogError

_BATCH_RECORDS = 10_000
_POLL_S = 0.25
_CHECK_EVERY_S = 0.5
_RETRY_STOPPED_AFTER_S = 30
_BACKOFF_S = 0.5

log = logging.getLogger(__name__)


_RECOVERABLE = (
    StaleStateError,
    KafkaException,
    psycopg.OperationalError,
    DatabaseUnavailableError,
    NotMigratedError,
    StoreUnavailableError,
    RegistryUnavailableError,
)


class BatchLoop:
    def __init__(self, settings: Settings, step: Step) -> None:
        self._step = step
        # A stable member takes its partitions back at once after a restart.
        member = {"group.instance.id": settings.worker_id} if settings.worker_id else {}
        self._consumer = kafka.consumer(settings, group := group_of(settings, step.name), member)
        subscribe = partial(self._consumer.subscribe, on_assign=self._on_assign, on_revoke=self._on_revoke)
        self._subscription = Subscription(settings, group, subscribe)
        self._owned: list[Partition] = []
        self._group_metadata: Any = None
        self._positions: dict[Partition, int] = {}
        self._reading: set[Partition] = set()
        self._stopped: dict[int, str] = {}
        self._is_member = False
        metrics.ABORTS.labels(step.name)
        self._stale = False
        self._check_at = self._retry_stopped_at = self._next_batch_at = 0.0

    def run(self, stop: threading.Event) -> None:
        try:
            while not stop.is_set():
                try:
                    self._turn()
                    self._beat(None)
                except PartitionStoppedError as error:
                    self._stop_partition(error)
                except _RECOVERABLE as error:
                    log.warning("%s starts again from its last commit: %s", self._step.name, error)
                    metrics.ABORTS.labels(self._step.name).inc()
                    self._beat(str(error))
                    self._stale = True
                    stop.wait(_BACKOFF_S)
        finally:
            self._step.close()
            self._consumer.close()

    def _beat(self, error: str | None) -> None:
        metrics.STOPPED_PARTITIONS.labels(self._step.name).set(len(self._stopped))
        stop = next((f"partition {number} is stopped: {reason}" for number, reason in self._stopped.items()), None)
        HEALTH.beat(self._step.name, error or stop or (None if self._is_member else "it is joining its group in Kafka"))

    def _turn(self) -> None:
        self._subscription.follow(self._step.topics, {partition.topic for partition in self._owned})
        messages = self._poll()
        if self._stopped and time.monotonic() >= self._retry_stopped_at:
            self._stopped.clear()
            self._stale = True
        if self._stale:
            self._recover()  # which reads these messages again
        elif batches := split_into_batches(messages, {each: self._positions[each] for each in self._reading}):
            self._next_batch_at = time.monotonic() + self._step.pace_s
            with metrics.BATCH.labels(self._step.name).time():
                self._step.process(batches)
            self._positions |= {partition: batch.next_offset for partition, batch in batches.items()}
        if time.monotonic() >= self._check_at:
            self._read(self._positions.keys() - set(self._step.check(self._positions)))
            self._check_at = time.monotonic() + _CHECK_EVERY_S

    def _poll(self) -> list[Message]:
        messages = self._consumer.consume(_BATCH_RECORDS, 0)
        if not all(message.error() for message in messages):
            # They came during the last batch, so more will follow. A lone event is never held back.
            if len(messages) < _BATCH_RECORDS and (early_s := self._next_batch_at - time.monotonic()) > 0:
                time.sleep(early_s)
                messages += self._consumer.consume(_BATCH_RECORDS, 0)
        # `consume` alone would wait out its timeout for a full batch.
        elif not messages and not self._stale and (first := self._consumer.poll(_POLL_S)) is not None:
            messages = [first, *self._consumer.consume(_BATCH_RECORDS, 0)]
        if messages and (error := messages[0].error()) and error.code() == KafkaError._FATAL:
            raise TurnlogError(f"{self._step.name} cannot go on: {error.str()}")
        return messages

    def _recover(self) -> None:
        self._read(set())
        self._positions = {}
        if partitions := [partition for partition in self._owned if partition.number not in self._stopped]:
            self._positions = self._step.recover(Assignment(partitions, self._consumer, self._group_metadata))
            metrics.RECOVERIES.labels(self._step.name).inc()
            log.info("%s reads %d partitions", self._step.name, len(self._positions))
        self._stale = False
        self._check_at = 0

    def _read(self, partitions: set[Partition]) -> None:
        """Assigning again is how the loop rewinds, pauses and resumes."""
        if partitions != self._reading:
            self._consumer.assign([partition.at(self._positions[partition]) for partition in partitions])
            self._reading = partitions

    def _stop_partition(self, error: PartitionStoppedError) -> None:
        log.error("%s stopped partition %d: %s", self._step.name, error.number, error)
        self._stopped[error.number] = str(error)
        self._retry_stopped_at = time.monotonic() + _RETRY_STOPPED_AFTER_S
        self._stale = True

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned = [Partition(partition.topic, partition.partition) for partition in partitions]
        self._group_metadata, self._is_member = consumer.consumer_group_metadata(), True
        self._stale = True
        consumer.assign([])  # until the step has said where to start

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned, self._reading, self._stopped = [], set(), {}
        self._is_member = False
        self._stale = True
