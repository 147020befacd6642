"""Becoming a run's owner, or finding that there is no need to. `schemas/meanings/ownership.py` has the events."""

import time
from dataclasses import dataclass, field
from typing import Any

from turnlog.projections import Fold
from turnlog.projections.builtin.schedule import OWNED, is_due, schedule
from turnlog.readers import EventRejectedError
from turnlog.readers.chat_reader import ChatReader
from turnlog.replay.effects import Logic, pause
from turnlog.replay.errors import CapabilityDriftError, RunBusyError, RunFailedError, RunLogError
from turnlog.replay.record.failures import description_in
from turnlog.replay.record.journal import Journal, has_drifted, manifest_fields
from turnlog.replay.record.operations import Payload
from turnlog.replay.record.values import digest
from turnlog.schemas import Labels, Row
from turnlog.schemas.ids import new_id
from turnlog.schemas.meanings.ownership import RUN_RESUMED, RUN_STARTED, epoch_of, owners_event_id
from turnlog.schemas.meanings.run_events import STATUS_AFTER
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.removal import TOMBSTONES
from turnlog.schemas.times import now_us, to_iso

_TYPES = (*schedule.types, *STATUS_AFTER, *TOMBSTONES)
_LOOK_EVERY_S = 0.1


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What the caller of `execute` has asked for."""

    lease_s: float
    wait: bool = True
    retry: bool = False
    agent: str | None = None
    """The name under which a worker finds the code: that of the outermost run's agent."""
    input: Any = None
    parent_run_id: str | None = None
    root_run_id: str | None = None
    labels: Labels = field(default_factory=Labels)
    is_hosted: bool = False
    """Whether a framework runs the agent. Its code can be run only once, and must run to make its result."""


class Standing:
    """Where a run stands, as far as its stored rows have been read: its status, its owner, and what it began with."""

    def __init__(self, log: ChatReader, run_id: str) -> None:
        self.status: str | None = None
        self.ending: Payload = {}
        self.manifest: Payload | None = None
        self.manifest_hash: str | None = None
        self.input: Any = None
        self.input_hash: str | None = None
        """Like `manifest_hash`, it is that of the value before a scrub hook has changed it."""
        self.tombstone: Row | None = None
        self.head = 0
        """The sequence number of the chat's last row, of whatever type."""
        self._log = log
        self._run_id = run_id
        self._schedule = Fold(schedule)
        self._lease_runs_out_at = 0.0

    @property
    def schedule(self) -> Payload:
        """The state of the `schedule` projection."""
        state: Payload = self._schedule.result()
        return state

    @property
    def is_due(self) -> bool:
        """Whether a worker should take the run up now."""
        return is_due(self.schedule, to_iso(now_us()))

    @property
    def is_owned(self) -> bool:
        """Whether an owner's lease still runs. Our own clock bounds that of an owner whose clock is ahead."""
        return self.schedule["status"] == OWNED and not self.is_due and time.monotonic() < self._lease_runs_out_at

    def refresh(self) -> None:
        """Read the rows that have been stored since the last call."""
        head = self._log.last_sequence_number(self._run_id)
        if head > self.head:
            for row in self._log.iterate(self._run_id, self.head, types=_TYPES, until=head):
                self._take(self._log.resolve(row))
                self.head = row.sequence_number
            self.head = head

    def note_claim(self, row: Row, token: str) -> None:
        """Catch up with a stored claim. That needs no query if it is the next row, has the token, and still holds."""
        if row.sequence_number == self.head + 1:
            self._take(self._log.resolve(row))
            self.head = row.sequence_number
        if self.schedule["owner"] != token or not self.is_owned:
            self.refresh()

    def _take(self, row: Row) -> None:
        self._schedule.apply(row)
        if row.event_type in TOMBSTONES:
            self.tombstone = row
        if row.duration_ms and epoch_of(row.id):
            self._lease_runs_out_at = time.monotonic() + row.duration_ms / 1000
        if row.event_type in STATUS_AFTER:
            self.status = STATUS_AFTER[row.event_type]
            self.ending = row.payload
        if STATUS_AFTER.get(row.event_type) == "running":
            self.manifest = row.payload.get("manifest", self.manifest)
            self.manifest_hash = row.payload.get("manifestHash", self.manifest_hash)
            self.input = row.payload.get("input", self.input)
            self.input_hash = row.payload.get("inputHash", self.input_hash)


def claim(journal: Journal, terms: Terms) -> Logic[Standing]:
    """Return the run's standing once this process owns it, or once it has completed.

    Raises RunBusyError if another process owns it and the terms say not to wait, RunFailedError if it has failed and
    they say not to retry, and RunLogError if it must not go on.
    """
    standing = Standing(journal.log, journal.run_id)
    token = new_id()
    yield from journal.reading(standing.refresh)
    while True:
        _check(standing, journal, terms)
        if standing.status == "completed" or standing.schedule["owner"] == token:
            return standing
        if not standing.is_owned:
            yield from _send_claim(journal, terms, standing, token)
        elif terms.wait:
            yield from _look_again(journal, standing)
        else:
            raise RunBusyError(f"another process is executing the run {journal.run_id!r}")


def _look_again(journal: Journal, standing: Standing) -> Logic[None]:
    yield pause(_LOOK_EVERY_S)
    yield from journal.reading(standing.refresh)


def _check(standing: Standing, journal: Journal, terms: Terms) -> None:
    run_id = journal.run_id
    if standing.tombstone:
        fate = standing.tombstone.event_type.removeprefix("turnlog.")
        raise RunLogError(f"the run {run_id!r} is {fate}, so what it has done is not known; use a new run id")
    if standing.manifest is not None and has_drifted(standing.manifest, standing.manifest_hash, journal.manifest):
        raise CapabilityDriftError(run_id, standing.manifest, journal.manifest)
    if _is_another_input(standing, terms.input):
        raise RunLogError(
            f"the run {run_id!r} was started with the input {to_json(standing.input):.200}, "
            f"not {to_json(terms.input):.200}; use a new run id"
        )
    # A sub-run is executed again only where its parent's record says that it is to be tried again.
    if standing.status == "failed" and not terms.retry and not terms.parent_run_id:
        error = description_in(standing.ending)
        raise RunFailedError(f"the run {run_id!r}, which retry=True would take up again,", error)


def _is_another_input(standing: Standing, input: Any) -> bool:
    if input is None or (standing.input is None and standing.input_hash is None):
        return False
    return digest(input) not in (standing.input_hash, digest(standing.input))


def _send_claim(journal: Journal, terms: Terms, standing: Standing, token: str) -> Logic[None]:
    """Wait until the stamper has decided, and bring the standing up to date.

    Rivals send one id and one payload, so the losers' claims are duplicates.
    """
    names = {"agent": terms.agent, "rootRunId": terms.root_run_id}
    if standing.status is None:
        event_type = RUN_STARTED
        epoch = 1
        origin = {"runId": journal.run_id, "parentRunId": terms.parent_run_id, "input": terms.input}
        if terms.input is not None:
            origin["inputHash"] = digest(terms.input)
        payload = origin | names | manifest_fields(journal.manifest)
    else:
        event_type = RUN_RESUMED
        epoch = max(standing.schedule["epoch"], 1) + 1
        payload = names
    # An owner that only seems dead, because its rows are still on their way to Postgres, makes this condition fail.
    is_takeover = standing.schedule["status"] == OWNED
    event_id = journal.write(
        event_type,
        {name: value for name, value in payload.items() if value is not None},
        id=owners_event_id(epoch, 0),
        request_id=token,
        duration_ms=1000 * terms.lease_s,
        expected_sequence=standing.head if is_takeover else None,
    )
    try:
        yield from journal.reading(lambda: standing.note_claim(journal.wait_for(event_id), token))
    except RunLogError as error:
        if not isinstance(error.__cause__, EventRejectedError):
            raise
        yield from _look_again(journal, standing)  # the rows say what has happened instead
