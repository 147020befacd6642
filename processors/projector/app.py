"""The Faust app: a table for each projection, one agent, and the upkeep between its batches."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import faust
import psycopg
from aiokafka.errors import IllegalStateError
from confluent_kafka import KafkaException
from faust.types import TP

from turnlog.processors.projector import store, transport
from turnlog.processors.projector.backlog import Backlog, Stretch
from turnlog.processors.projector.changelogs import Changelogs
from turnlog.processors.projector.live import LiveState, SinkBehindError
from turnlog.processors.projector.sweep import Sweeper
from turnlog.processors.projector.transport import Fetch
from turnlog.projections import Projection
from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import Framing, RegistryUnavailableError, framing_of
from turnlog.runtime.postgres import generations
from turnlog.runtime.postgres.connections import DatabaseUnavailableError
from turnlog.runtime.worker.groups import committed_offsets, group_of
from turnlog.runtime.worker.health import HEALTH
from turnlog.runtime.worker.step import StaleStateError
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.avro.codec import ROWS
from turnlog.schemas.limits import MIB

_UPKEEP_EVERY_S = 0.5
_RECONCILE_EVERY_S = 5

log = logging.getLogger(__package__)


class _ConsumerOnly(faust.App.BootStrategy):  # type: ignore[misc]
    # The web server would serve table data on every interface.
    enable_web = False
    enable_kafka_producer = False


class _App(faust.App):  # type: ignore[misc]
    BootStrategy = _ConsumerOnly
    framing: Framing
    """Faust makes the stores itself, and gives them only the app."""


class Projector:
    """Batches and upkeep never await while they write, so neither they nor a rebalance interleave."""

    def __init__(
        self, settings: Settings, projections: Mapping[str, Projection], partition_count: int, folder: Path
    ) -> None:
        self._settings, self._projections, self._partition_count = settings, projections, partition_count
        self._group = group_of(settings, "projector")
        self.app = _App(
            self._group,
            broker=[f"{transport.SCHEME}://{address.strip()}" for address in settings.kafka_address().split(",")],
            broker_credentials=transport.credentials(settings),
            store=f"{store.SCHEME}://",
            datadir=folder,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            broker_session_timeout=6,
            broker_heartbeat_interval=1,
            broker_request_timeout=90,
            broker_check_crcs=False,
            consumer_max_fetch_size=MIB,
            stream_buffer_maxsize=4,
            stream_recovery_delay=0,
            stream_wait_empty=False,
        )
        self.app.framing = framing_of(settings)
        topics = [*map(settings.projection_topic, projections), settings.cursors_topic]
        self._tables = {topic: self._table(topic) for topic in topics}
        # Without Faust's acks: it would commit past a batch whose agent has raised.
        self.app.agent(self.app.topic(settings.stamped_topic, acks=False), name="project")(self._project)
        self.app.task(self._fold)
        self.app.task(self._upkeep)
        self._backlog = Backlog()
        self._admin = kafka.admin(settings)
        self._changelogs = Changelogs(settings, {topic: table.data for topic, table in self._tables.items()})
        self._live = LiveState(settings, projections, self._changelogs)
        self._sweeper = Sweeper(settings, self._live, partition_count)
        self._generation_id: int | None = None
        self._positions: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._to_rewind: set[int] = set()

    def _table(self, topic: str) -> Any:
        changelog = self.app.topic(topic, partitions=self._partition_count, acks=False, allow_empty=True, maxsize=4)
        # A buffer of 1 would make Faust follow the changelog for ever.
        return self.app.Table(topic.replace(".", "-"), changelog_topic=changelog, recovery_buffer_size=2)

    async def _project(self, stream: Any) -> None:
        with _exit_on_error():
            async for event in stream.events():
                message = event.message
                await self._backlog.add(Stretch(message.generation_id, message.partition, message.value))

    async def _fold(self) -> None:
        with _exit_on_error():
            async for generation_id, partition, fetch in self._backlog:
                while generation_id == self.app.consumer_generation_id and not self._take(partition, fetch):
                    await asyncio.sleep(0.25)

    def _take(self, partition: int, fetch: Fetch) -> bool:
        """False if it must be tried again."""
        with _try_again_later():
            if not self._settle_in():
                return False
            position = self._positions.get(partition)
            if position is None or fetch.next_offset <= position:
                return True
            if fetch.follows > position:  # Faust drops fetches around a rebalance
                self._to_rewind.add(partition)
                return True
            rows = (Row.from_record(ROWS.decode(self.app.framing.unframed(value))) for _, value in fetch.records)
            with metrics.BATCH.labels("projector").time():
                self._live.apply(partition, fetch.first_offset, rows)
            self._positions[partition] = fetch.next_offset
            return True
        return False

    def _settle_in(self) -> bool:
        """After each rebalance, find out where the partitions stand. False while one is under way."""
        if self.app.rebalancing or not self.app.tables.recovery.completed.is_set():
            return False
        if self._generation_id != self.app.consumer_generation_id:
            topic = self._settings.stamped_topic
            assigned = [tp.partition for tp in self.app.consumer.assignment() if tp.topic == topic]
            committed = committed_offsets(self._admin, self._group, topic)
            owned = {at: committed[at] for n in assigned if (at := Partition(topic, n)).number < self._partition_count}
            first = kafka.first_offsets(self._admin, owned)
            if lost := [at.number for at in owned if owned[at] < first[at]]:
                log.warning("retention has removed unread rows of partitions %s; Postgres will fill the gaps", lost)
                generations.unmark_swept(self._live.database.connection, self._projections, lost)
            self._committed = {at.number: offset for at, offset in owned.items()}
            self._positions = {at.number: max(offset, first[at]) for at, offset in owned.items()}
            self._to_rewind = set(self._positions)
            self._changelogs.reconcile(self._positions)
            self._sweeper.forget()
            self._sweeper.plan(self._positions)
            self._generation_id = self.app.consumer_generation_id
            metrics.RECOVERIES.labels("projector").inc()
            log.info("projector reads %d partitions", len(owned))
        return True

    async def _upkeep(self) -> None:
        reconcile_at = 0.0
        with _exit_on_error():
            while not self.app.should_stop:
                busy = False
                with _try_again_later():
                    if self._settle_in():
                        if time.monotonic() >= reconcile_at:
                            self._changelogs.reconcile(self._positions)
                            for each in self._changelogs.stores.values():
                                each.purge_erased()
                            reconcile_at = time.monotonic() + _RECONCILE_EVERY_S
                        self._sweeper.plan(self._positions)
                        busy = self._sweeper.step()
                    HEALTH.beat(
                        "projector", None if self._is_settled else "it is joining its group, or loading its tables"
                    )
                await self._rewind()
                await self._commit()
                await asyncio.sleep(0.001 if busy else _UPKEEP_EVERY_S)

    @property
    def _is_settled(self) -> bool:
        return self._generation_id == self.app.consumer_generation_id and not self.app.rebalancing

    def _by_faust_partition(self, numbers: Iterable[int]) -> dict[TP, int]:
        return {TP(self._settings.stamped_topic, number): self._positions[number] for number in numbers}

    async def _rewind(self) -> None:
        if self._to_rewind and self._is_settled:
            positions, self._to_rewind = self._by_faust_partition(self._to_rewind), set()
            with suppress(IllegalStateError):  # a rebalance has begun, after which all partitions are rewound
                await self.app.consumer.seek_wait(positions)

    async def _commit(self) -> None:
        moved = {number: offset for number, offset in self._positions.items() if offset != self._committed[number]}
        committed = self._committed  # a rebalance during the commit replaces it
        if moved and self._is_settled and await self.app.consumer._commit(self._by_faust_partition(moved)):
            committed.update(moved)


@contextmanager
def _try_again_later() -> Iterator[None]:
    """Whatever was written before such an error may be written again."""
    try:
        yield
    except SinkBehindError:
        pass
    except (
        KafkaException,
        StaleStateError,
        psycopg.OperationalError,
        DatabaseUnavailableError,
        RegistryUnavailableError,
    ) as error:
        if isinstance(error, KafkaException) and error.args[0].fatal():
            raise
        log.warning("the projector will try again: %s", error)
        metrics.ABORTS.labels("projector").inc()
        HEALTH.beat("projector", str(error))


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Faust would log the error and go on with the next batch. A new process starts from the last commit."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, KafkaException | TurnlogError)
        log.error("the projector must start again: %s", error if expected else "a bug", exc_info=not expected)
        os._exit(1)
