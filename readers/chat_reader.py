"""What can be read from a chat's rows, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from turnlog.projections import ChatState, FoldResult, Projection, fold, hydrate_from_events, run_state
from turnlog.projections.builtin.runs import SUB_RUN_TYPES, UNKNOWN
from turnlog.projections.cost.price_file import PriceFile, price_book
from turnlog.projections.cost.repeats import without_repeats
from turnlog.projections.cost.report import Report, build_report
from turnlog.projections.loading import find_projection
from turnlog.projections.views.chat_state import CHAT_STATE_PROJECTIONS
from turnlog.projections.views.step_detail import step_detail
from turnlog.projections.views.timeline import Timeline, timeline_of
from turnlog.runtime import Settings
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import is_id
from turnlog.schemas.run_events import MODEL_RESPONDED, PAYLOAD_TYPES, STATUS_AFTER
from turnlog.schemas.spans import SPAN


class EventRejectedError(TurnlogError):
    def __init__(self, letter: DeadLetter) -> None:
        super().__init__(f"event {letter.event_id!r} was rejected: {letter.reason}")
        self.letter = letter


class ChatReader(ABC):
    tenant_id: str
    settings: Settings

    @abstractmethod
    def iterate(
        self, chat_id: str, after: int = 0, *, types: str | Collection[str] | None = None, until: int | None = None
    ) -> Iterator[Row]:
        """The chat's rows in order, from sequence number `after` + 1 up to and including `until`."""

    @abstractmethod
    def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        """The event's row, once it is stored. Raises EventRejectedError or TimeoutError."""

    @abstractmethod
    def resolve(self, row: Row) -> Row:
        """The row with its offloaded values back in the payload, each checked against its hash."""

    def all_events(self, chat_id: str) -> list[Row]:
        return list(self.iterate(chat_id))

    def fold(self, projection: Projection | str, chat_id: str, *, until: int | None = None) -> FoldResult:
        found = self.projection(projection)
        return fold(found, self._rows_for([found], chat_id, until=until))

    def hydrate(self, chat_id: str, *, after: int = 0, until: int | None = None) -> ChatState:
        """With `after`, from that slice of the rows alone."""
        return hydrate_from_events(self._rows_for(CHAT_STATE_PROJECTIONS, chat_id, after, until))

    def timeline(self, chat_id: str, *, after: int = 0, until: int | None = None) -> Timeline:
        return timeline_of(self.iterate(chat_id, after, until=until))

    def step(self, run_id: str, path: str) -> dict[str, Any] | None:
        """Its attempts, input, output, calls and artifacts."""
        return step_detail(path, self.iterate(run_id, types=PAYLOAD_TYPES), self.resolve)

    def report(self, run_id: str, *, include_subruns: bool = False, prices: PriceFile = None) -> Report:
        """What a run's model calls cost. `prices` names a price file, in place of the one in the settings."""
        run_ids = self._with_sub_runs(run_id) if include_subruns else [run_id]
        return self._report(run_id, run_ids, self._status(run_id), prices)

    def _status(self, run_id: str) -> str:
        return [UNKNOWN, *(STATUS_AFTER[row.event_type] for row in self.iterate(run_id, types=STATUS_AFTER))][-1]

    def _report(self, name: str, chat_ids: list[str], status: str, prices: PriceFile) -> Report:
        responses = chain.from_iterable(self.iterate(each, types=MODEL_RESPONDED) for each in chat_ids)
        calls = without_repeats(responses, lambda chat_id: self.iterate(chat_id, types=SPAN))
        report = build_report(name, status, calls, price_book(prices or self.settings.price_file))
        report.sub_runs = [chat_id for chat_id in chat_ids if chat_id != name]
        return report

    def _with_sub_runs(self, run_id: str) -> list[str]:
        found, seen = [run_id], {run_id}
        for parent in found:
            for sub_run in fold(run_state, self.iterate(parent, types=SUB_RUN_TYPES)).state["subRuns"]:
                if not sub_run["inherited"] and is_id(sub_run["runId"]) and sub_run["runId"] not in seen:
                    seen.add(sub_run["runId"])
                    found.append(sub_run["runId"])
        return found

    def _rows_for(
        self, projections: Collection[Projection], chat_id: str, after: int = 0, until: int | None = None
    ) -> Iterator[Row]:
        """Resolved before they are folded: a reference could not be cut short or appended to as its text can."""
        for row in self.iterate(chat_id, after, until=until):
            yield (
                self.resolve(row) if row.offloaded and any(each.reads(row.event_type) for each in projections) else row
            )

    def projection(self, projection: Projection | str) -> Projection:
        return find_projection(projection, self.settings.projections) if isinstance(projection, str) else projection
