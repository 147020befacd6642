"""The Faust app: a table for each projection, one agent, and the upkeep between its batches."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aiokafka.errors import IllegalStateError
from confluent_kafka import KafkaException
from faust.types import TP

from turnlog.processors.projector import store
from turnlog.processors.projector.backlog import Backlog, Slice
from turnlog.processors.projector.changelogs import Changelogs
from turnlog.processors.projector.credentials import credentials
from turnlog.processors.projector.fetch import Fetch
from turnlog.processors.projector.live import LiveState, SinkBehindError
from turnlog.processors.projector.pacing.arrears import Arrears
from turnlog.processors.projector.sweep import Sweeper
from turnlog.processors.projector.workarounds import faust_commits, faust_recovery, faust_transport
from turnlog.processors.projector.workarounds.faust_boot import ConsumerOnlyApp
from turnlog.projections import Projection
from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres.tables import generations
from turnlog.runtime.topic_setup import state_topics
from turnlog.runtime.worker.blocks import counted_blocks
from turnlog.runtime.worker.groups import committed_input_offsets, committed_offsets, group_of
from turnlog.runtime.worker.health import HEALTH
from turnlog.runtime.worker.loop import RECOVERABLE
from turnlog.runtime.worker.step import PartitionStoppedError
from turnlog.schemas.limits import MIB

_UPKEEP_EVERY_S = 0.5
_UPKEEP_WHILE_SWEEPING_EVERY_S = 0.001
_RECONCILE_EVERY_S = 5
_RETRY_AFTER_S = 0.25
# In a rolling restart, a partition soon comes back, and its tables then need not be loaded again.
_KEEP_LOST_PARTITIONS_S = 600
_QUEUED_FETCHES = 4

log = logging.getLogger(__package__)


def _new_app(settings: Settings, group: str, folder: Path) -> ConsumerOnlyApp:
    addresses = settings.kafka_address().split(",")
    app = ConsumerOnlyApp(
        group,
        broker=[f"{faust_transport.SCHEME}://{address.strip()}" for address in addresses],
        broker_credentials=credentials(settings),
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
        # A broker that has just started may list no topics. Nobody gets a partition then until this age has passed.
        consumer_metadata_max_age_ms=5000,
        stream_buffer_maxsize=_QUEUED_FETCHES,
        stream_recovery_delay=0,
        stream_wait_empty=False,
    )
    app.framing = framing_of(settings)
    return app


class Projector:
    """Builds the Faust `app` that folds the stamped topic into the projections, with its tables in `folder`.

    Batches and upkeep never await while they write, so they interleave neither with each other nor with a rebalance.
    """

    def __init__(
        self, settings: Settings, projections: Mapping[str, Projection], partition_count: int, folder: Path
    ) -> None:
        self._settings = settings
        self._projections = projections
        self._partition_count = partition_count
        self._group = group_of(settings, "projector")
        self.app = _new_app(settings, self._group, folder)
        self._tables = {topic: self._table(topic) for topic in state_topics(settings, projections)}
        stamped = faust_commits.topic_without_acks(self.app, settings.stamped_topic)
        self.app.agent(stamped, name="project")(self._project)
        self.app.task(self._fold)
        self.app.task(self._upkeep)
        self._upkeep_task: asyncio.Task[None] | None = None
        self._backlog = Backlog()
        self._admin = kafka.admin(settings)
        self._changelogs = Changelogs(settings, {topic: table.data for topic, table in self._tables.items()})
        self._live = LiveState(settings, projections, self._changelogs)
        self._sweeper = Sweeper(settings, self._live, partition_count)
        self._settled_after: int | None = None
        """The number of the rebalance for which the positions were worked out."""
        self._positions: dict[int, int] = {}
        """The offset up to which each owned partition has been folded."""
        self._input_offsets: dict[int, int] = {}
        """The input offset of each partition's last folded block. It is committed too, so that lag counts events."""
        self._earlier_places: dict[int, deque[tuple[int, int | None]]] = {}
        """Each partition's positions since its last commit, with their input offsets."""
        self._committed: dict[int, int] = {}
        self._to_rewind: set[int] = set()
        """The partitions whose consumer must be moved to their position."""
        self._awaited_offsets: dict[int, int] = {}
        """The offset that the sink must reach before a partition goes on. Its fetches are dropped, so others go on."""
        self._forget_others_at = math.inf
        self._stop_reasons: dict[int, str] = {}
        """Why each stopped partition is stopped. Such a partition has no position until the next rebalance."""
        self._stopped_after: int | None = None
        """The number of the rebalance after which they were stopped."""

    def _table(self, topic: str) -> Any:
        changelog = self.app.topic(
            topic, partitions=self._partition_count, acks=False, allow_empty=True, maxsize=_QUEUED_FETCHES
        )
        return faust_recovery.table_recovered_from(self.app, topic.replace(".", "-"), changelog)

    @property
    def _rebalance_number(self) -> int:
        """The number of the latest rebalance. Faust calls it a generation id; it is no projection's generation."""
        number: int = self.app.consumer_generation_id
        return number

    @property
    def _is_settled(self) -> bool:
        return self._settled_after == self._rebalance_number and not self.app.rebalancing

    async def _project(self, stream: Any) -> None:
        """Queue each fetch that Faust delivers. This is the agent."""
        with faust_commits.exit_on_error():
            async for event in stream.events():
                message = event.message
                await self._backlog.add(
                    Slice(rebalance_number=message.generation_id, partition=message.partition, fetch=message.value)
                )

    async def _fold(self) -> None:
        """Fold the queued fetches. Those from before a rebalance are dropped, since the partitions are rewound."""
        with faust_commits.exit_on_error():
            async for rebalance_number, partition, fetch in self._backlog:
                while rebalance_number == self._rebalance_number:
                    if self._take(partition, fetch):
                        break
                    await asyncio.sleep(_RETRY_AFTER_S)

    def _take(self, partition: int, fetch: Fetch) -> bool:
        """Fold a fetch, or drop one that is not the next of its partition. Return False if it must be tried again."""
        with _try_again_later(), self._stopping_partitions():
            if not self._settle_in():
                return False
            position = self._positions.get(partition)
            if position is None or fetch.next_offset <= position or partition in self._awaited_offsets:
                return True
            if fetch.follows > position:  # Faust drops fetches around a rebalance
                self._to_rewind.add(partition)
                return True
            records = ((offset, value) for offset, _, value in fetch.records)
            blocks = counted_blocks(self.app.framing, Partition(self._settings.stamped_topic, partition), records)
            rows = (row for block in blocks for row in block.rows.as_rows())
            try:
                with metrics.BATCH.labels("projector").time():
                    self._live.apply(partition, fetch.first_offset, rows)
            except SinkBehindError:
                log.info("partition %d waits until the sink has reached offset %d", partition, fetch.first_offset)
                self._awaited_offsets[partition] = fetch.first_offset
                return True
            self._earlier_places[partition].append((position, self._input_offsets.get(partition)))
            self._positions[partition] = fetch.next_offset
            if blocks and (input_offset := blocks[-1].input_offset) is not None:
                self._input_offsets[partition] = input_offset
            return True
        return False

    @contextmanager
    def _stopping_partitions(self) -> Iterator[None]:
        """Swallow a PartitionStoppedError, and have the projector recover without that partition."""
        try:
            yield
        except PartitionStoppedError as error:
            log.error("projector stopped partition %d: %s", error.number, error)
            self._stop_reasons[error.number] = str(error)
            self._stopped_after = self._rebalance_number
            self._settled_after = None

    def _settle_in(self) -> bool:
        """Recover once after each rebalance. Return False while a rebalance or the loading of tables is under way."""
        if self.app.rebalancing or not self.app.tables.recovery.completed.is_set():
            return False
        if self._settled_after != self._rebalance_number:
            self._recover()
        return True

    def _recover(self) -> None:
        """Find out where the owned partitions stand, and catch up with what their earlier owners wrote."""
        if self._stopped_after != self._rebalance_number:
            self._stop_reasons = {}
        metrics.STOPPED_PARTITIONS.labels("projector").set(len(self._stop_reasons))
        owned = self._committed_offsets_of_owned()
        first = kafka.first_offsets(self._admin, owned)
        lost = [partition.number for partition, offset in owned.items() if offset < first[partition]]
        if lost:
            log.warning("retention has removed unread rows of partitions %s; Postgres will fill the gaps", lost)
            generations.unmark_swept(self._live.database.connection, self._projections, lost)
        self._committed = {partition.number: offset for partition, offset in owned.items()}
        self._positions = {partition.number: max(offset, first[partition]) for partition, offset in owned.items()}
        self._input_offsets = committed_input_offsets(self._admin, self._group, owned)
        self._earlier_places = {number: deque() for number in self._positions}
        self._live.arrears = Arrears()
        self._to_rewind = set(self._positions)
        self._awaited_offsets = {}
        self._changelogs.reconcile(self._positions)
        self._sweeper.forget()
        self._sweeper.plan(self._positions)
        self._settled_after = self._rebalance_number
        self._forget_others_at = time.monotonic() + _KEEP_LOST_PARTITIONS_S
        metrics.RECOVERIES.labels("projector").inc()
        log.info("projector reads %d partitions", len(owned))

    def _committed_offsets_of_owned(self) -> dict[Partition, int]:
        topic = self._settings.stamped_topic
        assigned = [tp.partition for tp in self.app.consumer.assignment() if tp.topic == topic]
        running = [number for number in assigned if number not in self._stop_reasons]
        owned = [Partition(topic, number) for number in running if number < self._partition_count]
        committed = committed_offsets(self._admin, self._group, topic)
        return {partition: committed[partition] for partition in owned}

    async def _upkeep(self) -> None:
        """Between batches, mend the changelogs, sweep, catch up, report health, rewind and commit."""
        self._upkeep_task = asyncio.current_task()
        reconcile_at = 0.0
        with faust_commits.exit_on_error():
            while not self.app.should_stop:
                has_more = False
                with _try_again_later(), self._stopping_partitions():
                    if self._settle_in():
                        if time.monotonic() >= reconcile_at:
                            self._reconcile_and_purge()
                            reconcile_at = time.monotonic() + _RECONCILE_EVERY_S
                        self._end_waits_for_sink()
                        has_more = self._sweep_and_catch_up()
                    HEALTH.beat("projector", self._standing_problem())
                await self._rewind()
                await self._commit()
                await self._backlog.wait_for_pass(_UPKEEP_WHILE_SWEEPING_EVERY_S if has_more else _UPKEEP_EVERY_S)

    def _standing_problem(self) -> str | None:
        """Return why the projector is not ready, if there is a reason."""
        if not self._is_settled:
            return "it is joining its group, or loading its tables"
        if self._stop_reasons:
            number, reason = next(iter(self._stop_reasons.items()))
            return f"partition {number} is stopped: {reason}"
        return None

    def _end_waits_for_sink(self) -> None:
        for partition, offset in list(self._awaited_offsets.items()):
            if self._live.is_flushed(partition, offset):
                del self._awaited_offsets[partition]
                self._to_rewind.add(partition)

    def _sweep_and_catch_up(self) -> bool:
        """Do a little of each, and return whether there is more to do at once."""
        arrears = self._live.arrears
        arrears.release_overdue(self._unmark_swept)
        if arrears.take_need_for_sweep():
            self._sweeper.forget()
        self._sweeper.plan(self._positions)
        is_sweeping = self._sweeper.step()
        return self._live.catch_up() or is_sweeping

    def _unmark_swept(self, names: set[str], partition: int) -> None:
        generations.unmark_swept(self._live.database.connection, names, [partition])

    def beat_while_starting(self) -> None:
        """Report health in the place of the upkeep, which Faust starts only once it has loaded the tables."""
        if self._upkeep_task is None:
            HEALTH.beat("projector", self._standing_problem())

    def end_upkeep(self) -> None:
        """Stop rewinding and committing, which would fail once the consumer has left its group."""
        if self._upkeep_task:
            self._upkeep_task.cancel()

    def _reconcile_and_purge(self) -> None:
        self._changelogs.reconcile(self._positions)
        for entity_store in self._changelogs.stores.values():
            for partition in self._positions:
                entity_store.purge_erased(partition)
        if time.monotonic() >= self._forget_others_at:
            self._forget_other_partitions()

    def _forget_other_partitions(self) -> None:
        """Delete the tables of the partitions that others own, since their tombstones do not come here."""
        for entity_store in self._changelogs.stores.values():
            for partition in set(range(self._partition_count)).difference(self._positions):
                entity_store.forget(partition)
        self._forget_others_at = math.inf

    def _by_faust_partition(self, numbers: Iterable[int]) -> dict[TP, int]:
        return {TP(self._settings.stamped_topic, number): self._positions[number] for number in numbers}

    async def _rewind(self) -> None:
        if self._to_rewind and self._is_settled:
            positions = self._by_faust_partition(self._to_rewind)
            self._to_rewind = set()
            with suppress(IllegalStateError):  # a rebalance has begun, after which all partitions are rewound
                await self.app.consumer.seek_wait(positions)

    async def _commit(self) -> None:
        if not self._is_settled:
            return
        committed = self._committed  # a rebalance during the commit replaces it
        places = {number: self._place_to_commit(number) for number in self._positions}
        moved = {number: offset for number, (offset, _) in places.items() if offset != committed[number]}
        if not moved:
            return
        offsets = {
            TP(self._settings.stamped_topic, number): (offset, "" if input_offset is None else str(input_offset))
            for number, (offset, input_offset) in places.items()
            if number in moved
        }
        if await faust_commits.commit(self.app, offsets):
            committed.update(moved)

    def _place_to_commit(self, partition: int) -> tuple[int, int | None]:
        """Return the partition's position and input offset, or earlier ones while a projection is behind in it."""
        earlier = self._earlier_places[partition]
        held_offset = self._live.arrears.held_offset(partition)
        if held_offset is None:
            earlier.clear()
            return self._positions[partition], self._input_offsets.get(partition)
        while len(earlier) > 1 and earlier[1][0] <= held_offset:
            earlier.popleft()
        return earlier[0]


@contextmanager
def _try_again_later() -> Iterator[None]:
    """Swallow an error that may pass. Whatever was written before it can safely be written again."""
    try:
        yield
    except RECOVERABLE as error:
        if isinstance(error, KafkaException) and error.args[0].fatal():
            raise
        log.warning("the projector will try again: %s", error)
        metrics.ABORTS.labels("projector").inc()
        HEALTH.beat("projector", str(error))
