"""What happened in a chat, and how long each thing took."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from turnlog.projections.builtin.lifecycles import jobs, subagents, tool_calls
from turnlog.projections.builtin.runs import run_state
from turnlog.projections.cost.repeats import link_of, repeats_in, span_id_of
from turnlog.projections.cost.usage import model_call
from turnlog.projections.definition import Entity, Fold
from turnlog.projections.fields import State, duration_ms, identifier, mapping, text
from turnlog.schemas import Row
from turnlog.schemas.run_events import MODEL_CALLED, MODEL_FAILED, MODEL_RESPONDED
from turnlog.schemas.spans import SPAN
from turnlog.schemas.times import EARLIEST_US, to_iso

_FOLDED = (run_state, tool_calls, subagents, jobs)
_MAX_ERROR_CHARS = 300


class Item(msgspec.Struct, rename="camel"):
    """One thing that took time. Its `kind` is `step`, `model`, `tool`, `subagent`, `job` or `span`."""

    kind: str
    name: str
    status: str
    started_at: str | None
    ended_at: str | None
    sequence_number: int
    """The sequence number of the item's first row."""
    step_path: str | None = None
    duration_ms: float | None = None
    retries: int = 0
    error: Any = None
    tokens: tuple[int, int] | None = None
    """The input and the output tokens of a model call."""

    def __post_init__(self) -> None:
        if self.duration_ms is None and self.started_at and self.ended_at:
            span = datetime.fromisoformat(self.ended_at) - datetime.fromisoformat(self.started_at)
            self.duration_ms = max(span.total_seconds() * 1000, 0)
        if self.error is not None:
            self.error = str(mapping(self.error).get("message") or self.error)[:_MAX_ERROR_CHARS]


class Timeline(msgspec.Struct, rename="camel"):
    """A chat's items, and the runs to which it is related."""

    items: list[Item]
    """The items, in the order in which they started."""
    sub_runs: list[State]
    parent_run_id: Any
    forked_from: Any


def is_on_the_timeline(event_type: str) -> bool:
    """Return whether `timeline_of` reads rows of this type."""
    return event_type in (MODEL_CALLED, MODEL_FAILED) or any(each.reads(event_type) for each in _FOLDED)


def timeline_of(rows: Iterable[Row]) -> Timeline:
    """Return the timeline of any slice of one chat's rows."""
    folds = {projection: Fold(projection) for projection in _FOLDED}
    calls = _ModelCalls()
    step_paths: dict[int, str | None] = {}
    for row in rows:
        if is_on_the_timeline(row.event_type):
            for fold in folds.values():
                fold.apply(row)
            calls.apply(row)
            step_paths[row.sequence_number] = text(row.payload.get("stepPath"))
    items = [*_steps(folds[run_state]), *calls.items()]
    for kind, projection in (("tool", tool_calls), ("subagent", subagents), ("job", jobs)):
        for entity in folds[projection].entities.values():
            items.append(_lifecycle_item(kind, entity, step_paths[entity.first_sequence_number]))
    items.sort(key=lambda item: (item.started_at or item.ended_at or "", item.sequence_number))
    run = folds[run_state].result()
    return Timeline(items, sub_runs=run["subRuns"], parent_run_id=run["parentRunId"], forked_from=run["forkedFrom"])


def _lifecycle_item(kind: str, entity: Entity, step_path: str | None) -> Item:
    state = entity.state
    requested_name = text(mapping(state.get("request")).get("name"))
    return Item(
        kind=kind,
        name=state.get("toolName") or requested_name or entity.key,
        status=state["status"],
        started_at=state["startedAt"],
        ended_at=state["endedAt"],
        sequence_number=entity.first_sequence_number,
        step_path=step_path,
        duration_ms=state["durationMs"],
        retries=state.get("retries") or 0,
        error=state["error"],
    )


def _steps(run: Fold) -> Iterator[Item]:
    for entity in run.entities.values():
        step = entity.state
        if step["kind"] != "step" or not step["attempts"]:
            continue
        attempts = step["attempts"]
        first_attempt = attempts[0]
        last_attempt = attempts[-1]
        latest_error = next((attempt["error"] for attempt in reversed(attempts) if attempt["error"]), None)
        yield Item(
            kind="step",
            name=step["stepPath"],
            status=step["status"],
            started_at=first_attempt["startedAt"],
            ended_at=last_attempt["endedAt"],
            sequence_number=entity.first_sequence_number,
            step_path=step["stepPath"],
            retries=len(attempts) - 1,
            error=latest_error,
        )


class _ModelCalls:
    """Collects the items of model calls, and of the spans that are neither a model's nor a tool's."""

    def __init__(self) -> None:
        self._open: dict[str | None, Item] = {}
        """The calls that have no answer yet, by call id."""
        self._ended: list[tuple[str | None, Item]] = []
        """The other items, each with the id of the span from which a model call came."""
        self._links: dict[str, State] = {}

    def apply(self, row: Row) -> None:
        call_id = identifier(row.payload.get("callId"))
        if row.event_type == MODEL_CALLED:
            self._open[call_id or row.id] = _asked(row)
        elif row.event_type == MODEL_RESPONDED:
            asked = self._open.pop(call_id, None)
            self._ended.append((span_id_of(row), _answered(row, asked)))
        elif row.event_type == MODEL_FAILED and call_id in self._open:
            self._ended.append((None, _failed(row, self._open.pop(call_id))))
        elif row.event_type == SPAN:
            self._links[row.id] = link_of(row)
            if not row.payload.get("role"):
                self._ended.append((None, _span(row)))

    def items(self) -> list[Item]:
        repeats = repeats_in(self._links)
        ended = [item for span_id, item in self._ended if span_id not in repeats]
        return [*ended, *self._open.values()]


def _asked(row: Row) -> Item:
    return Item(
        kind="model",
        name=text(mapping(row.payload.get("request")).get("model")) or "model",
        status="pending",
        started_at=row.created_at,
        ended_at=None,
        sequence_number=row.sequence_number,
        step_path=text(row.payload.get("stepPath")),
    )


def _answered(row: Row, asked: Item | None) -> Item:
    if asked:
        started_at = asked.started_at
        sequence_number = asked.sequence_number
    else:
        took_us = int(1000 * (row.duration_ms or 0))
        started_at = to_iso(max(row.created_at_us - took_us, EARLIEST_US))
        sequence_number = row.sequence_number
    call = model_call(row)
    return Item(
        kind="model",
        name=text(mapping(row.payload.get("model")).get("modelId")) or "model",
        status="completed",
        started_at=started_at,
        ended_at=row.created_at,
        sequence_number=sequence_number,
        step_path=None if span_id_of(row) else text(row.payload.get("stepPath")),
        duration_ms=duration_ms(row),
        tokens=(call.tokens.input, call.tokens.output) if call and not call.problem else None,
    )


def _failed(row: Row, asked: Item) -> Item:
    return Item(
        kind="model",
        name=asked.name,
        status="failed",
        started_at=asked.started_at,
        ended_at=row.created_at,
        sequence_number=asked.sequence_number,
        step_path=asked.step_path,
        error=row.payload.get("error"),
    )


def _span(row: Row) -> Item:
    failed = row.severity == "error"
    return Item(
        kind="span",
        name=text(row.payload.get("name")) or row.id,
        status="failed" if failed else "completed",
        started_at=row.created_at,
        ended_at=None,
        sequence_number=row.sequence_number,
        duration_ms=row.duration_ms,
        error=mapping(row.payload.get("status")).get("message") if failed else None,
    )
