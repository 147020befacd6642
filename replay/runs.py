"""Executing, resuming, replaying and forking runs."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from turnlog.producers.writer import Writer
from turnlog.projections import run_state
from turnlog.readers.chat_reader import ChatReader
from turnlog.replay.effects import drive, drive_async
from turnlog.replay.errors import RunLogError
from turnlog.replay.execution import execute
from turnlog.replay.journal import Journal, as_recorded
from turnlog.replay.run import AsyncRun, Run
from turnlog.schemas import Row
from turnlog.schemas.records.event import ATTRIBUTES
from turnlog.schemas.run_events import STATUS_AFTER
from turnlog.schemas.times import to_datetime

_COPIED = (*(name for name in ATTRIBUTES if name not in ("delivery_id", "offloaded")), "severity", "actor_type")


class Runs:
    """A run is a chat of the log's tenant. Only one process at a time may execute a run."""

    def __init__(self, writer: Writer, log: ChatReader, *, timeout: float = 120) -> None:
        """`timeout` is how long to wait for an event to be stored."""
        self._writer, self._log, self._timeout_s = writer, log, timeout

    def execute(
        self,
        run_id: str,
        agent: Callable[[Run], Any],
        *,
        manifest: Mapping[str, Any] | None = None,
        retry: bool = False,
    ) -> Any:
        """Start the run, or go on with it, and return its output. A run that has failed needs `retry`."""
        return drive(execute(self._journal(run_id, manifest), lambda frame: agent(Run(frame)), retry=retry))

    async def execute_async(
        self,
        run_id: str,
        agent: Callable[[AsyncRun], Awaitable[Any]],
        *,
        manifest: Mapping[str, Any] | None = None,
        retry: bool = False,
    ) -> Any:
        return await drive_async(
            execute(self._journal(run_id, manifest), lambda frame: agent(AsyncRun(frame)), retry=retry)
        )

    def replay(self, run_id: str, *, until: int | None = None) -> dict[str, Any]:
        """The run's state, from its rows alone. Nothing is called or written."""
        state: dict[str, Any] = self._log.fold(run_state, run_id, until=until).state
        return state

    def fork(self, run_id: str, at: int, new_run_id: str, *, manifest: Mapping[str, Any] | None = None) -> None:
        """Copy rows 1 to `at` into a new run, which `execute` can then take another way. It is safe to repeat."""
        origin = {"runId": run_id, "sequenceNumber": at}
        if at < 1 or not any(self._log.iterate(run_id, at - 1, until=at)):
            raise RunLogError(f"the run {run_id!r} has no row {at}")
        first = next(self._log.iterate(new_run_id), None)
        forks = [row.payload["forkedFrom"] for row in self._log.iterate(new_run_id, types="RunForked")]
        if first and (first.payload.get("inheritedFrom", {}).get("runId") != run_id or forks not in ([], [origin])):
            raise RunLogError(f"the run {new_run_id!r} exists already")
        journal = self._journal(new_run_id, manifest)
        for row in self._log.iterate(run_id, until=at):
            self._inherit(journal, self._log.resolve(row))
        # Without a manifest of its own, the fork keeps its origin's.
        forked = {"forkedFrom": origin} | ({} if manifest is None else journal.manifest_fields())
        drive(journal.commit("RunForked", forked, id="run-forked"))

    def _inherit(self, journal: Journal, row: Row) -> None:
        if STATUS_AFTER.get(row.event_type, "running") != "running":
            return  # the fork has not ended
        # A fork has one RunForked, its own. An earlier one still says that failures were forgiven.
        event_type = "RunRetried" if row.event_type == "RunForked" else row.event_type
        journal.write(
            event_type,
            row.payload | {"inheritedFrom": {"runId": row.chat_id, "sequenceNumber": row.sequence_number}},
            idempotency_key=f"inherited\0{row.sequence_number}",
            created_at=to_datetime(row.created_at_us),
            **{name: getattr(row, name) for name in _COPIED},
        )

    def _journal(self, run_id: str, manifest: Mapping[str, Any] | None) -> Journal:
        chosen = as_recorded(self._writer.manifest or {} if manifest is None else manifest)
        return Journal(self._writer, self._log, run_id, chosen, self._timeout_s)
