"""What happened in a chat, and how long each thing took."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from turnlog.projections.builtin.lifecycles import jobs, subagents, tool_calls
from turnlog.projections.builtin.runs import run_state
from turnlog.projections.cost.repeats import link_of, repeats_in, span_id_of
from turnlog.projections.cost.usage import model_call
from turnlog.projections.definition import Fold
from turnlog.projections.fields import State, duration_ms, identifier, mapping, text
from turnlog.schemas import Row
from turnlog.schemas.run_events import MODEL_RESPONDED
from turnlog.schemas.spans import SPAN
from turnlog.schemas.times import EARLIEST_US, to_iso

_FOLDED = (run_state, tool_calls, subagents, jobs)
_MODEL_CALLED = "harness.model.called"
_MAX_ERROR_CHARS = 300


class Item(msgspec.Struct, rename="camel"):
    kind: str
    name: str
    status: str
    started_at: str | None
    ended_at: str | None
    sequence_number: int
    """Of its first row."""
    step_path: str | None = None
    duration_ms: float | None = None
    retries: int = 0
    error: Any = None
    tokens: tuple[int, int] | None = None
    """In and out."""

    def __post_init__(self) -> None:
        if self.duration_ms is None and self.started_at and self.ended_at:
            span = datetime.fromisoformat(self.ended_at) - datetime.fromisoformat(self.started_at)
            self.duration_ms = max(span.total_seconds() * 1000, 0)
        if self.error is not None:
            self.error = str(mapping(self.error).get("message") or self.error)[:_MAX_ERROR_CHARS]


class Timeline(msgspec.Struct, rename="camel"):
    items: list[Item]
    """By start."""
    sub_runs: list[State]
    parent_run_id: Any
    forked_from: Any


def is_on_the_timeline(event_type: str) -> bool:
    return event_type == _MODEL_CALLED or any(each.reads(event_type) for each in _FOLDED)


def timeline_of(rows: Iterable[Row]) -> Timeline:
    """For any slice of one chat's rows."""
    folds, calls, step_paths = {each: Fold(each) for each in _FOLDED}, _ModelCalls(), dict[int, str | None]()
    for row in rows:
        if is_on_the_timeline(row.event_type):
            for fold in folds.values():
                fold.apply(row)
            calls.apply(row)
            step_paths[row.sequence_number] = text(row.payload.get("stepPath"))
    items = [*_steps(folds[run_state]), *calls.items()]
    for kind, projection in (("tool", tool_calls), ("subagent", subagents), ("job", jobs)):
        for key, entity in folds[projection].entities.items():
            state, number = entity.state, entity.first_sequence_number
            name = state.get("toolName") or text(mapping(state.get("request")).get("name")) or key
            times = state["startedAt"], state["endedAt"]
            outcome = state["durationMs"], state.get("retries") or 0, state["error"]
            items.append(Item(kind, name, state["status"], *times, number, step_paths[number], *outcome))
    items.sort(key=lambda item: (item.started_at or item.ended_at or "", item.sequence_number))
    run = folds[run_state].result()
    return Timeline(items, run["subRuns"], run["parentRunId"], run["forkedFrom"])


def _steps(run: Fold) -> Iterator[Item]:
    for entity in run.entities.values():
        if (step := entity.state)["kind"] == "step" and (attempts := step["attempts"]):
            error = next((each["error"] for each in reversed(attempts) if each["error"]), None)
            times, path = (attempts[0]["startedAt"], attempts[-1]["endedAt"]), step["stepPath"]
            yield Item(
                "step", path, step["status"], *times, entity.first_sequence_number, path, None, len(attempts) - 1, error
            )


class _ModelCalls:
    """Also the spans that are neither a model's nor a tool's."""

    def __init__(self) -> None:
        self._open: dict[str | None, Item] = {}
        self._ended: list[tuple[str | None, Item]] = []
        self._links: dict[str, State] = {}

    def apply(self, row: Row) -> None:
        payload, number = row.payload, row.sequence_number
        call_id, path = identifier(payload.get("callId")), text(payload.get("stepPath"))
        if row.event_type == _MODEL_CALLED:
            model = text(mapping(payload.get("request")).get("model")) or "model"
            self._open[call_id or row.id] = Item("model", model, "pending", row.created_at, None, number, path)
        elif row.event_type == MODEL_RESPONDED:
            self._ended.append((span_id_of(row), self._answered(row, self._open.pop(call_id, None))))
        elif row.event_type == SPAN:
            self._links[row.id] = link_of(row)
            if not payload.get("role"):
                self._ended.append((None, _span(row)))

    def _answered(self, row: Row, asked: Item | None) -> Item:
        took_ms, call = duration_ms(row), model_call(row)
        started_at = (
            asked.started_at
            if asked
            else to_iso(max(row.created_at_us - int(1000 * (row.duration_ms or 0)), EARLIEST_US))
        )
        name = text(mapping(row.payload.get("model")).get("modelId")) or "model"
        path = None if span_id_of(row) else text(row.payload.get("stepPath"))
        item = Item(
            "model", name, "completed", started_at, row.created_at, (asked or row).sequence_number, path, took_ms
        )
        item.tokens = (call.tokens.input, call.tokens.output) if call and not call.problem else None
        return item

    def items(self) -> list[Item]:
        repeats = repeats_in(self._links)
        return [*(item for span_id, item in self._ended if span_id not in repeats), *self._open.values()]


def _span(row: Row) -> Item:
    failed, name = row.severity == "error", text(row.payload.get("name")) or row.id
    error = mapping(row.payload.get("status")).get("message") if failed else None
    status = "failed" if failed else "completed"
    return Item("span", name, status, row.created_at, None, row.sequence_number, None, row.duration_ms, 0, error)
