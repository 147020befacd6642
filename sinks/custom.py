"""Sinks of your own, which are handed the rows of the log as they are stamped."""

import inspect
import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres.connections import NotMigratedError
from turnlog.runtime.settings import SettingsError
from turnlog.runtime.worker.blocks import blocks_in
from turnlog.runtime.worker.continuity import require_offsets
from turnlog.runtime.worker.groups import CUSTOM_SINKS, custom_sink_starts, group_of, group_offsets
from turnlog.runtime.worker.health import serve_health
from turnlog.runtime.worker.loop import BatchLoop, Positions, run_until_signalled
from turnlog.runtime.worker.step import Batch
from turnlog.schemas import Row

_NAME = re.compile(r"[A-Za-z0-9._-]{1,100}")
_ROWS_PER_WRITE = 10_000
# Kafka would take the partitions from a sink whose `write` is slow, which would then get the same rows for ever.
_PATIENT = {"max.poll.interval.ms": 24 * 3600 * 1000}
_NOT_WRITTEN = "a sink's `write` must do its work before it returns: it can be neither async nor a generator"


class Sink(Protocol):
    """Whatever takes the rows of every tenant and chat somewhere else."""

    def write(self, rows: list[Row]) -> None:
        """Take some rows, and return only once they are safe. The list has 1 to 10,000 rows.

        Each chat's rows come in their order, with no gap. After a crash or a rebalance, the latest rows may come
        again; a row's tenant, chat and id tell a repeat. If this raises, the same rows come again too.
        """


class Move(NamedTuple):
    """How far the rows that have been written take one partition."""

    old: int
    """The offset that the sink had stored before them."""
    new: int
    """The offset to store with them."""


@runtime_checkable
class ExactlyOnceSink(Protocol):
    """A sink that stores its offsets in one transaction with its rows, and so has each row once."""

    def recover(self, partitions: list[int]) -> Mapping[int, int]:
        """Drop the rows that are not committed, and return the stored offset of each partition that has one.

        It is called before the first `write`, and again after each rebalance and each outage.
        """

    def write(self, rows: list[Row]) -> None:
        """Take 1 to 10,000 rows, and keep them for the next commit. Each chat's rows come in order, with no gap."""

    def commit(self, moves: Mapping[int, Move]) -> bool:
        """Store the kept rows and each partition's new offset, all or nothing. Or return False to gather more first.

        If a stored offset is not the move's `old` one, another process has taken over: raise StaleStateError.
        While anything is not committed, this is called after each batch, and at least every two seconds.
        """


def run_sink(name: str, sink: Sink | ExactlyOnceSink, *, settings: Settings | None = None) -> None:
    """Hand every row to the sink, until the process gets SIGINT or SIGTERM. Call it from the main thread.

    A new `name` starts at the oldest row that Kafka still has, and a known one goes on where it left off. Processes
    that use one name share the partitions. An outage of Kafka or Postgres is waited out, also if `write` meets it.
    Any other error of `write` is raised from here.
    """
    if not _NAME.fullmatch(name):
        raise SettingsError(f"a sink's name has 1 to 100 letters, digits, dots, dashes or underscores, not {name!r}")
    _require_plain_method(sink)
    settings = settings or Settings.load()
    settings = settings.override(kafka=_PATIENT | dict(settings.kafka))
    if not kafka.describe_topics(kafka.admin(settings), [settings.stamped_topic]):
        raise NotMigratedError
    serve_health(settings)
    if isinstance(sink, ExactlyOnceSink):
        step = _ExactlyOnceStep(settings, name, sink)
        run_until_signalled(BatchLoop(settings, step, step.stored))
    else:
        run_until_signalled(BatchLoop(settings, _CustomStep(settings, name, sink)))


def _require_plain_method(sink: Sink) -> None:
    if inspect.isclass(sink) or not callable(getattr(sink, "write", None)):
        raise TypeError(f"a sink is an object with a method `write(rows)`, not {sink!r}")
    write = sink.write
    if inspect.iscoroutinefunction(write) or inspect.isgeneratorfunction(write) or inspect.isasyncgenfunction(write):
        raise TypeError(_NOT_WRITTEN)


class _CustomStep:
    """The step around a sink. Its positions are those that the loop commits to its consumer group."""

    pace_s = 0.0
    lets_broker_gather = False

    def __init__(self, settings: Settings, name: str, sink: Sink) -> None:
        self.role = self.name = f"{CUSTOM_SINKS}.{name}"
        self.topics = [settings.stamped_topic]
        self._settings = settings
        self._sink = sink
        self._framing = framing_of(settings)
        self._admin = kafka.admin(settings)

    def recover(self, partitions: list[Partition]) -> dict[Partition, int]:
        committed = group_offsets(self._admin, group_of(self._settings, self.role), partitions)
        require_offsets(self._admin, committed, "give the sink a new name, which starts it at the oldest row")
        return custom_sink_starts(self._admin, self._settings, partitions) | committed

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        blocks = [block for partition, batch in batches.items() for block in blocks_in(self._framing, partition, batch)]
        rows = (row for block in blocks for row in block.rows.as_rows())
        while some := list(islice(rows, _ROWS_PER_WRITE)):
            result = cast(Any, self._sink).write(some)
            if inspect.isawaitable(result):  # an async function behind a decorator
                raise TypeError(_NOT_WRITTEN)

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        return ()

    def close(self) -> None:
        pass


class _ExactlyOnceStep(_CustomStep):
    """The step around a sink that stores its own offsets. Those of its consumer group only show the lag."""

    lets_broker_gather = True

    def __init__(self, settings: Settings, name: str, sink: ExactlyOnceSink) -> None:
        super().__init__(settings, name, sink)
        self._exact_sink = sink
        self._moves: dict[int, Move] = {}

    def recover(self, partitions: list[Partition]) -> dict[Partition, int]:
        self._moves = {}
        offsets = self._exact_sink.recover([partition.number for partition in partitions])
        stored = {partition: offsets[partition.number] for partition in partitions if partition.number in offsets}
        require_offsets(self._admin, stored, "delete what the sink has stored, so that it starts anew")
        if len(stored) == len(partitions):
            return stored
        return custom_sink_starts(self._admin, self._settings, partitions) | stored

    def process(self, batches: Mapping[Partition, Batch]) -> None:
        super().process(batches)
        for partition, batch in batches.items():
            earlier = self._moves.get(partition.number)
            self._moves[partition.number] = Move(earlier.old if earlier else batch.first_offset, batch.next_offset)
        self._offer_commit()

    def check(self, positions: Mapping[Partition, int]) -> Collection[Partition]:
        if positions:
            self._offer_commit()
        return ()

    def stored(self, positions: Positions) -> Positions:
        """Return the offsets up to which the sink has committed."""
        moves = self._moves
        return {each: moves[each.number].old if each.number in moves else at for each, at in positions.items()}

    def _offer_commit(self) -> None:
        if not self._moves:
            return
        is_committed = self._exact_sink.commit(dict(self._moves))
        if not isinstance(is_committed, bool):
            raise TypeError(f"a sink's `commit` must return True or False, not {is_committed!r}")
        if is_committed:
            self._moves = {}
