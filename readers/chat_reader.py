"""The reads that need only a chat's rows, whether Postgres or memory keeps them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any

from turnlog.projections import ChatState, Entity, FoldResult, Projection, fold, hydrate_from_events
from turnlog.projections.builtin.runs import STATUS_TYPES, SUB_RUN_TYPES, UNKNOWN, own_sub_runs
from turnlog.projections.builtin.trace_status import no_spans, note_span, status_after
from turnlog.projections.cost.counting import CallCounter
from turnlog.projections.cost.pricing.price_file import PriceFile, price_book
from turnlog.projections.cost.report import Report, build_report
from turnlog.projections.loading import find_projection
from turnlog.projections.views.chat_state import CHAT_STATE_PROJECTIONS, hydrate_session
from turnlog.projections.views.step_detail import step_detail
from turnlog.projections.views.timeline import Timeline, timeline_of
from turnlog.runtime import Settings
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.meanings.ownership import RUN_HEARTBEAT, RUN_SUSPENDED
from turnlog.schemas.meanings.run_events import STATUS_AFTER
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.spend import RECORDED_TYPES
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.run_events import PAYLOAD_TYPES


class EventRejectedError(TurnlogError):
    """The awaited event became a dead letter. `letter` is that dead letter, with its `code` and `reason`."""

    def __init__(self, letter: DeadLetter) -> None:
        super().__init__(f"event {letter.event_id!r} was rejected: {letter.reason}")
        self.letter = letter


class ChatReader(ABC):
    """Folds and prices one tenant's chats. A subclass supplies the rows."""

    tenant_id: str
    settings: Settings

    @abstractmethod
    def iterate(
        self, chat_id: str, after: int = 0, *, types: str | Collection[str] | None = None, until: int | None = None
    ) -> Iterator[Row]:
        """Yield the chat's rows in order, from sequence number `after` + 1 up to and including `until`."""

    @abstractmethod
    def iterate_back(
        self, chat_id: str, before: int | None = None, *, types: str | Collection[str] | None = None
    ) -> Iterator[Row]:
        """Yield the chat's rows newest first, from its head or from the row before the sequence number `before`."""

    @abstractmethod
    def iterate_by_id(self, chat_id: str, start: str, stop: str) -> Iterator[Row]:
        """Yield the chat's rows whose event ids are at least `start` and below `stop`, the greatest id first."""

    @abstractmethod
    def find_events(self, chat_id: str, event_ids: Collection[str]) -> list[Row]:
        """Return the chat's rows that have these event ids, in any order. An id without a row is left out."""

    @abstractmethod
    def chat_ids(self) -> Iterator[str]:
        """Yield the ids of the tenant's chats, in order."""

    @abstractmethod
    def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        """Return the event's row, once it is stored. It raises EventRejectedError or TimeoutError."""

    @abstractmethod
    def resolve(self, row: Row) -> Row:
        """Return the row with its offloaded values back in the payload, each checked against its hash."""

    @abstractmethod
    def last_sequence_number(self, chat_id: str) -> int:
        """Return the sequence number of the chat's last row, or 0 if it has no rows."""

    @abstractmethod
    def due_runs(self, agents: Collection[str]) -> list[Entity]:
        """Return the schedules of these agents' runs that a worker should take up now."""

    @abstractmethod
    def session_chats(self, session_id: str) -> list[str]:
        """Return the ids of the chats that have a row of the session, by the time of the earliest such row."""

    def all_events(self, chat_id: str) -> list[Row]:
        """Return all of the chat's rows in order, as a list. It is empty if there is no such chat."""
        return list(self.iterate(chat_id))

    def fold(self, projection: Projection | str, chat_id: str, *, until: int | None = None) -> FoldResult:
        """Fold the chat's rows, up to and including the sequence number `until`, with a projection or its name.

        The result has the `state`, the number of `rows_processed` and the `projection`'s name. It raises
        ProjectionError if the name is unknown or the projection raises, and what `resolve` raises.
        """
        found = self.projection(projection)
        return fold(found, self._rows_for([found], chat_id, until=until))

    def hydrate(self, chat_id: str, *, after: int = 0, until: int | None = None) -> ChatState:
        """Return the chat's whole state: its messages, tool calls, interrupts, jobs and the rest.

        It folds the rows up to and including the sequence number `until`; with `after`, only the later rows. An unknown
        chat has an empty state. It raises what `resolve` raises.
        """
        return hydrate_from_events(self._rows_for(CHAT_STATE_PROJECTIONS, chat_id, after, until))

    def hydrate_session(self, session_id: str) -> ChatState:
        """Return the states that `hydrate` gives for the session's chats, joined into one.

        The session's traces make one conversation, which has each turn once, however many of them repeat it.
        """
        chat_ids = self.session_chats(session_id)
        return hydrate_session((chat_id, self._rows_for(CHAT_STATE_PROJECTIONS, chat_id)) for chat_id in chat_ids)

    def timeline(self, chat_id: str, *, after: int = 0, until: int | None = None) -> Timeline:
        """Return the chat's steps, calls, subagents, jobs, approvals, sleeps and spans, in the order of their starts.

        It reads the rows after the sequence number `after`, up to and including `until`.
        """
        rows = self.iterate(chat_id, after, until=until)
        return timeline_of(self.resolve(row) if row.event_type == SPAN else row for row in rows)

    def step(self, run_id: str, path: str) -> dict[str, Any] | None:
        """Return the attempts, input, output, calls and artifacts of the run's step at `path`.

        It returns None if the run has no such step, and raises what `resolve` raises.
        """
        return step_detail(path, self.iterate(run_id, types=PAYLOAD_TYPES), self.resolve)

    def report(self, run_id: str, *, include_subruns: bool = False, prices: PriceFile = None) -> Report:
        """Return the tokens and the cost of a run's model calls, by step and in total.

        `include_subruns` adds the runs that it started, at any depth. `prices` names a price file, in place of the one
        in the settings. A call without a known price is counted in `unpriced_calls`. The calls of rows that were
        erased or have expired still count, but under no step.
        """
        run_ids = self._with_sub_runs(run_id) if include_subruns else [run_id]
        return self._report(run_id, run_ids, run_id, prices)

    def session_report(self, session_id: str, *, prices: PriceFile = None) -> Report:
        """Return what `report` does, over the whole of each of the session's chats, with the last chat's status."""
        chat_ids = self._billed_chats(session_id)
        return self._report(session_id, chat_ids, chat_ids[-1] if chat_ids else None, prices)

    def _call_rows(self, chat_id: str, *, spans: bool) -> Iterator[Row]:
        """Yield the chat's spans or its recorded calls. A log that keeps those of removed rows yields them too."""
        return self.iterate(chat_id, types=SPAN if spans else RECORDED_TYPES)

    def _billed_chats(self, session_id: str) -> list[str]:
        """Return the session's chats. A log that keeps removed calls adds the chats of those."""
        return self.session_chats(session_id)

    def _report(self, name: str, chat_ids: list[str], status_of: str | None, prices: PriceFile) -> Report:
        """Report the chats' calls under a name, with the status of the chat `status_of`."""
        trace = no_spans()

        def spans() -> Iterator[Row]:
            for chat_id in chat_ids:
                for span in self._call_rows(chat_id, spans=True):
                    if chat_id == status_of and span.event_type == SPAN:
                        note_span(trace, span)
                    yield span

        recorded = chain.from_iterable(self._call_rows(each, spans=False) for each in chat_ids)
        counter = CallCounter(self.tenant_id, self.resolve, partial(self._call_rows, spans=True), self._billed_chats)
        book = price_book(prices or self.settings.price_file)
        report = build_report(name, UNKNOWN, counter.calls(spans(), recorded), book)
        if status_of and (status := run_status(partial(self.iterate_back, status_of))):
            report.status = status
        elif status_after(trace) != "active":
            report.status = status_after(trace)
        report.sub_runs = [chat_id for chat_id in chat_ids if chat_id != name]
        return report

    def _with_sub_runs(self, run_id: str) -> list[str]:
        found = [run_id]
        seen = {run_id}
        for parent in found:  # the list grows as it is walked
            for sub_run_id in own_sub_runs(self.iterate(parent, types=SUB_RUN_TYPES)):
                if sub_run_id not in seen:
                    seen.add(sub_run_id)
                    found.append(sub_run_id)
        return found

    def _rows_for(
        self, projections: Collection[Projection], chat_id: str, after: int = 0, until: int | None = None
    ) -> Iterator[Row]:
        """Yield the rows resolved, because a fold cannot cut a reference short or append to it as it can its text."""
        for row in self.iterate(chat_id, after, until=until):
            if row.offloaded and any(each.reads(row.event_type) for each in projections):
                yield self.resolve(row)
            else:
                yield row

    def projection(self, projection: Projection | str) -> Projection:
        """Return the projection, or the built-in or configured one of that name. Else it raises ProjectionError."""
        if isinstance(projection, str):
            return find_projection(projection, self.settings.projections)
        return projection


def run_status(rows_back: Callable[..., Iterator[Row]]) -> str | None:
    """Return the status that the `run` projection gives a chat, or None if the chat is no run.

    `rows_back(types=…)` yields the chat's rows of those types, newest first.
    """
    # These types have an index, so a long chat that is no run, or a run that has ended, costs nothing.
    last = next(rows_back(types=STATUS_AFTER), None)
    status = STATUS_AFTER[last.event_type] if last else None
    if status != "running":
        return status
    # A heartbeat ends the search early in a long run.
    last = next(rows_back(types=(*STATUS_TYPES, RUN_HEARTBEAT)), None)
    return "waiting" if last and last.event_type == RUN_SUSPENDED else status
