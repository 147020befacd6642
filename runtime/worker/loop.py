"""The batch loop owns a worker's consumer, and hands the records to a step. `step.py` states their contract."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from turnlog.runtime import kafka, metrics
from turnlog.runtime.artifacts import StoreUnavailableError
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import RegistryUnavailableError
from turnlog.runtime.kafka.subscription import TopicSubscription
from turnlog.runtime.postgres.connections import DatabaseUnavailableError, NotMigratedError, QueryTimeoutError
from turnlog.runtime.settings import Settings
from turnlog.runtime.worker.groups import group_of
from turnlog.runtime.worker.health import HEALTH
from turnlog.runtime.worker.step import PartitionStoppedError, StaleStateError, Step, bounded_parts, split_into_batches
from turnlog.schemas import TurnlogError
from turnlog.schemas.limits import MIB

Positions = dict[Partition, int]
"""An offset for each partition."""

_BATCH_RECORDS = 4000
_POLL_S = 0.5
_CHECK_EVERY_S = 0.25
_CHECK_WHEN_IDLE_EVERY_S = 2
# Commits are not waited for, so one that has failed is made good by a repeat.
_COMMIT_AGAIN_AFTER_S = 10
_RETRY_STOPPED_AFTER_S = 30
_BACKOFF_S = 0.5
# A batch that fails comes again sooner than this, unless it has been committed after all or has gone to another worker.
_FORGET_FAILED_BATCH_AFTER_S = 10

log = logging.getLogger(__name__)


_OUTAGES = (
    KafkaException,
    psycopg.OperationalError,
    DatabaseUnavailableError,
    QueryTimeoutError,
    NotMigratedError,
    StoreUnavailableError,
    RegistryUnavailableError,
)
RECOVERABLE = (StaleStateError, *_OUTAGES)
"""The errors after which a worker goes back to its last commit, and tries again."""


class BatchLoop:
    """Runs one step as a member of its role's consumer group.

    Every rebalance and every recoverable error leads to the step's `recover`, so there is one way back to a known
    state. The loop commits its positions to the group, or else the offsets that `stored` returns for them.
    """

    def __init__(self, settings: Settings, step: Step, stored: Callable[[Positions], Positions] = dict) -> None:
        self._step = step
        self._stored = stored
        group = group_of(settings, step.role)
        self._consumer = kafka.consumer(settings, group, _membership(settings, step) | _patience(step))
        subscribe = partial(self._consumer.subscribe, on_assign=self._on_assign, on_revoke=self._on_revoke)
        self._subscription = TopicSubscription(settings, group, subscribe)

        # What the group has given this member.
        self._is_member = False
        self._owned: list[Partition] = []

        # Of the owned partitions, those that the step has recovered have a position. Those that it has not told to
        # wait are being read.
        self._positions: dict[Partition, int] = {}
        self._reading: set[Partition] = set()
        self._stop_reasons: dict[int, str] = {}
        self._must_recover = False
        # A recovery only reads, so it succeeds although the database is read-only or its disk is full.
        self._batch_failure: str | None = None
        self._batch_failed_at = 0.0
        # The parts of the last poll that the step has not had yet. A rewind drops them, since they come again.
        self._held_over: list[list[Message]] = []

        self._committed: dict[Partition, int] = {}
        self._commit_again_at = 0.0
        self._checked_at = 0.0
        self._check_at = 0.0
        self._retry_stopped_at = 0.0
        self._next_batch_at = 0.0
        metrics.ABORTS.labels(step.name)  # so that the series shows 0 before the first abort

    def run(self, stop: threading.Event) -> None:
        """Consume until `stop` is set, and then close the step and the consumer. A batch under way is finished first.

        Raises any error of the step that is not recoverable, and TurnlogError if the consumer fails for good, as it
        does when another worker takes its id.
        """
        try:
            while not stop.is_set():
                try:
                    self._turn()
                    self._beat(self._standing_problem())
                except PartitionStoppedError as error:
                    self._stop_partition(error)
                except RECOVERABLE as error:
                    self._abort(error)
                    stop.wait(_BACKOFF_S)
        finally:
            self._step.close()
            with suppress(KafkaException):
                self._commit()
            self._consumer.close()

    def _turn(self) -> None:
        self._subscription.follow(self._step.topics, {partition.topic for partition in self._owned})
        if not self._held_over:
            self._held_over = bounded_parts(self._poll())
        messages = self._held_over.pop(0)
        if self._stop_reasons and time.monotonic() >= self._retry_stopped_at:
            self._stop_reasons.clear()
            self._must_recover = True
        if self._must_recover:
            self._recover()  # which rewinds, so these messages come again
        else:
            self._process(messages)
        if time.monotonic() >= self._check_at:
            self._check()

    def _poll(self) -> list[Message]:
        messages = self._fetched_messages()
        if not messages and not self._must_recover:
            messages = self._wait_for_messages()
        if any(message.error() is None for message in messages):
            messages = self._fill_until_due(messages)
        if messages:
            self._raise_if_fatal(messages[0])
        return messages

    def _fetched_messages(self) -> list[Message]:
        """Return what the consumer has fetched already, without waiting."""
        return self._consumer.consume(_BATCH_RECORDS, timeout=0)

    def _fill_until_due(self, messages: list[Message]) -> list[Message]:
        early_s = self._next_batch_at - time.monotonic()
        if early_s <= 0 or len(messages) >= _BATCH_RECORDS:
            return messages
        time.sleep(early_s)
        return messages + self._fetched_messages()

    def _wait_for_messages(self) -> list[Message]:
        # `consume` would wait out its time-out for a full batch, whereas `poll` returns with the first message.
        first = self._consumer.poll(min(_POLL_S, max(0, self._check_at - time.monotonic())))
        if first is None:
            return []
        return [first, *self._fetched_messages()]

    def _raise_if_fatal(self, message: Message) -> None:
        error = message.error()
        if error and error.code() == KafkaError._FATAL:
            raise TurnlogError(f"{self._step.name} cannot go on: {error.str()}")

    def _process(self, messages: list[Message]) -> None:
        positions = {partition: self._positions[partition] for partition in self._reading}
        batches = split_into_batches(messages, positions)
        if not batches:
            return
        self._next_batch_at = time.monotonic() + self._step.pace_s
        try:
            with metrics.BATCH.labels(self._step.name).time():
                self._step.process(batches)
        except _OUTAGES as error:
            self._batch_failure = str(error)
            self._batch_failed_at = time.monotonic()
            raise
        self._batch_failure = None
        for partition, batch in batches.items():
            self._positions[partition] = batch.next_offset
        self._check_at = self._checked_at + _CHECK_EVERY_S

    def _check(self) -> None:
        self._commit()
        waiting = set(self._step.check(self._positions))
        self._read(self._positions.keys() - waiting)
        self._checked_at = time.monotonic()
        self._check_at = self._checked_at + (_CHECK_EVERY_S if waiting else _CHECK_WHEN_IDLE_EVERY_S)

    def _commit(self) -> None:
        if self._must_recover or not self._positions:
            return
        stored = self._stored(self._positions)
        if stored != self._committed or time.monotonic() >= self._commit_again_at:
            offsets = [partition.at(offset) for partition, offset in stored.items()]
            self._consumer.commit(offsets=offsets, asynchronous=True)
            self._committed = stored
            self._commit_again_at = time.monotonic() + _COMMIT_AGAIN_AFTER_S

    def _recover(self) -> None:
        self._read(set())
        self._held_over = []
        self._positions = {}
        self._committed = {}
        partitions = [partition for partition in self._owned if partition.number not in self._stop_reasons]
        if partitions:
            self._positions = self._step.recover(partitions)
            metrics.RECOVERIES.labels(self._step.name).inc()
            log.info("%s reads %d partitions", self._step.name, len(self._positions))
        self._must_recover = False
        self._check_at = 0  # the check is what starts the reading

    def _read(self, partitions: set[Partition]) -> None:
        """Read only these partitions, each from its position. This is how the loop rewinds, pauses and resumes."""
        if partitions != self._reading:
            self._consumer.assign([partition.at(self._positions[partition]) for partition in partitions])
            self._reading = partitions
            self._held_over = []

    def _abort(self, error: Exception) -> None:
        log.warning("%s starts again from its last commit: %s", self._step.name, error)
        metrics.ABORTS.labels(self._step.name).inc()
        self._beat(str(error) or self._standing_problem())
        self._must_recover = True

    def _stop_partition(self, error: PartitionStoppedError) -> None:
        log.error("%s stopped partition %d: %s", self._step.name, error.number, error)
        self._stop_reasons[error.number] = str(error)
        self._retry_stopped_at = time.monotonic() + _RETRY_STOPPED_AFTER_S
        self._must_recover = True

    def _standing_problem(self) -> str | None:
        """Return why the worker is not ready although its loop turns, if there is a reason."""
        if self._stop_reasons:
            number, reason = next(iter(self._stop_reasons.items()))
            return f"partition {number} is stopped: {reason}"
        if self._step.topics and not self._is_member:
            return "it is joining its group in Kafka"
        if time.monotonic() < self._batch_failed_at + _FORGET_FAILED_BATCH_AFTER_S:
            return self._batch_failure
        return None

    def _beat(self, problem: str | None) -> None:
        metrics.STOPPED_PARTITIONS.labels(self._step.name).set(len(self._stop_reasons))
        HEALTH.beat(self._step.role, problem, self._step.name)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned = [Partition(partition.topic, partition.partition) for partition in partitions]
        self._is_member = True
        self._must_recover = True
        consumer.assign([])  # until the step has said where to start

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned = []
        self._reading = set()
        self._stop_reasons = {}
        self._is_member = False
        self._must_recover = True


def set_by_stop_signals() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set from now on."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def run_until_signalled(first: BatchLoop, *others: BatchLoop) -> None:
    """Run the loops side by side until SIGINT or SIGTERM. An error in one ends them all, and is raised."""
    stop = set_by_stop_signals()

    def run(loop: BatchLoop) -> None:
        try:
            loop.run(stop)
        finally:
            stop.set()

    with ThreadPoolExecutor(thread_name_prefix="turnlog-loop") as threads:
        running = [threads.submit(run, loop) for loop in others]
        run(first)
    for each in running:
        each.result()


def _patience(step: Step) -> dict[str, int]:
    """Return the settings with which the broker gathers the step's records, if the step allows that."""
    if step.lets_broker_gather:
        return {"fetch.min.bytes": MIB}
    return {}


def _membership(settings: Settings, step: Step) -> dict[str, Any]:
    """Make a worker that has an id a static member, which takes its partitions back at once after a restart."""
    if not settings.worker_id:
        return {}
    suffix = "" if step.name == step.role else f".{step.name}"
    return {"group.instance.id": settings.worker_id + suffix}
