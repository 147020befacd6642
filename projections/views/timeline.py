"""What happened in a chat, and how long each thing took."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from turnlog.conversations.fields import text_at
from turnlog.conversations.spans.tool_runs import tool_run_of
from turnlog.projections.builtin.lifecycles import PENDING, interrupts, jobs, subagents, tool_calls
from turnlog.projections.builtin.runs import run_state
from turnlog.projections.cost.repeats import SpanLink, calls_in, link_of
from turnlog.projections.cost.usage import model_call
from turnlog.projections.definition import Entity, Fold
from turnlog.projections.fields import State, duration_ms, identifier, mapping, text
from turnlog.projections.traces.span_rows import end_us, view_of
from turnlog.projections.views.step_parents import StepParents
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_FAILED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import LOG_RECORD, SPAN, is_made_from_a_span
from turnlog.schemas.times import EARLIEST_US, to_iso

SLEEP_STARTED = "harness.sleep.started"
SLEEP_ENDS = {"harness.sleep.ended": "completed", "harness.sleep.cancelled": "cancelled"}
"""A sleep's status after each event type that ends it."""
LIFECYCLES = {"tool": tool_calls, "subagent": subagents, "job": jobs, "approval": interrupts}
"""The kinds of item that are the entities of a projection."""

_FOLDED = (run_state, *LIFECYCLES.values())
_UNFOLDED_TYPES = (MODEL_CALLED, MODEL_FAILED, SLEEP_STARTED, *SLEEP_ENDS)
_MAX_ERROR_CHARS = 300


class Item(msgspec.Struct, rename="camel"):
    """One thing that took time: a `step`, `model`, `tool`, `subagent`, `job`, `approval`, `sleep` or `span`."""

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
    id: str = ""
    """What `parent_id` calls the item. It is the same at every position."""
    parent_id: str | None = None
    """The id of the step, subagent or span in which the item took place."""

    def __post_init__(self) -> None:
        self.id = self.id or f"{self.kind}:{self.sequence_number}"
        if self.step_path and self.kind != "step":
            self.parent_id = self.parent_id or f"step:{self.step_path}"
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
    return event_type in _UNFOLDED_TYPES or any(each.reads(event_type) for each in _FOLDED)


def timeline_of(rows: Iterable[Row]) -> Timeline:
    """Return the timeline of any slice of one chat's rows, whose spans have been resolved."""
    folds = {projection: Fold(projection) for projection in _FOLDED}
    calls = _ModelCalls()
    spans = _Spans()
    sleeps = _Sleeps()
    step_paths: dict[int, str | None] = {}
    step_parents = StepParents()
    for row in rows:
        if row.event_type == SPAN:
            spans.apply(row)
        elif is_on_the_timeline(row.event_type) and row.event_type != LOG_RECORD and not is_made_from_a_span(row):
            for fold in folds.values():
                fold.apply(row)
            calls.apply(row)
            sleeps.apply(row)
            step_parents.apply(row)
            step_paths[row.sequence_number] = text(row.payload.get("stepPath"))
    items = [*_steps(folds[run_state], step_parents), *calls.items(), *sleeps.items, *spans.items()]
    for kind, projection in LIFECYCLES.items():
        for entity in folds[projection].entities.values():
            items.append(_lifecycle_item(kind, entity, step_paths[entity.first_sequence_number]))
    items.sort(key=lambda item: (item.started_at or item.ended_at or "", item.sequence_number))
    run = folds[run_state].result()
    return Timeline(items, sub_runs=run["subRuns"], parent_run_id=run["parentRunId"], forked_from=run["forkedFrom"])


def _lifecycle_item(kind: str, entity: Entity, step_path: str | None) -> Item:
    state = entity.state
    request = mapping(state.get("request"))
    requested_name = text(request.get("action" if kind == "approval" else "name"))
    subagent_id = state.get("parentSubagentId" if kind == "subagent" else "subagentId")
    return Item(
        kind=kind,
        name=state.get("toolName") or requested_name or entity.key,
        status=state.get("decision") or state["status"],
        started_at=state["startedAt"],
        ended_at=state["endedAt"],
        sequence_number=entity.first_sequence_number,
        step_path=step_path,
        duration_ms=state.get("durationMs"),
        retries=state.get("retries") or 0,
        error=state.get("error"),
        id=f"{kind}:{entity.key}",
        parent_id=subagent_id and f"subagent:{subagent_id}",
    )


def _steps(run: Fold, parents: StepParents) -> Iterator[Item]:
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
            id=f"step:{step['stepPath']}",
            parent_id=parents.parent_id_of(step["stepPath"]),
        )


class _Sleeps:
    """Collects an item for each of a run's sleeps."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self._open: dict[str | None, int] = {}
        """The place in `items` of each sleep that has not ended, by operation id."""

    def apply(self, row: Row) -> None:
        operation_id = identifier(row.payload.get("operationId"))
        if row.event_type == SLEEP_STARTED:
            self._open[operation_id or row.id] = len(self.items)
            seconds = row.payload.get("seconds")
            name = "sleep" if seconds is None else f"{seconds!s:.20} s"
            step_path = text(row.payload.get("stepPath"))
            self.items.append(Item("sleep", name, PENDING, row.created_at, None, row.sequence_number, step_path))
        elif row.event_type in SLEEP_ENDS and operation_id in self._open:
            place = self._open.pop(operation_id)
            sleep = self.items[place]
            status = SLEEP_ENDS[row.event_type]
            self.items[place] = Item(
                "sleep", sleep.name, status, sleep.started_at, row.created_at, sleep.sequence_number, sleep.step_path
            )


class _ModelCalls:
    """Collects the items of the model calls that a chat's own rows record."""

    def __init__(self) -> None:
        self._open: dict[str | None, Item] = {}
        """The calls that have no answer yet, by call id."""
        self._ended: list[Item] = []

    def apply(self, row: Row) -> None:
        call_id = identifier(row.payload.get("callId"))
        if row.event_type == MODEL_CALLED:
            if call_id in self._open:  # The id is used again, so the earlier call stays without an answer.
                self._ended.append(self._open[call_id])
            self._open[call_id or row.id] = _asked(row)
        elif row.event_type in (MODEL_RESPONDED, MODEL_FAILED):
            self._ended.append(_answered_or_failed(row, self._open.pop(call_id, None)))

    def items(self) -> list[Item]:
        return [*self._ended, *self._open.values()]


class _Spans:
    """Collects an item for each span, except for those that only repeat another's model call."""

    def __init__(self) -> None:
        self._items: dict[str, Item] = {}
        self._links: dict[str, SpanLink] = {}

    def apply(self, row: Row) -> None:
        self._items[row.id] = _span(row)
        self._links[row.id] = link_of(row)

    def items(self) -> Iterator[Item]:
        calls = {each.span_id: each.call for each in calls_in(self._links)}
        shown = {}
        for span_id, item in self._items.items():
            if call := calls.get(span_id):
                item.kind = "model"
                item.name = text_at(call, "model.modelId") or "model"
                item.tokens = _tokens(Row.of(MODEL_RESPONDED, call))
            if call or item.kind != "model" or item.status == "failed":
                shown[span_id] = item
        for span_id, item in shown.items():
            item.parent_id = self._parent_id_of(span_id, shown)
            yield item

    def _parent_id_of(self, span_id: str, shown: dict[str, Item]) -> str | None:
        """Return the id of the closest span above that has an item."""
        passed = {span_id}
        above = self._links[span_id].parent_span_id
        while above in self._links and above not in passed:
            if above in shown:
                return shown[above].id
            passed.add(above)
            above = self._links[above].parent_span_id
        return None


def _tokens(row: Row) -> tuple[int, int] | None:
    call = model_call(row)
    return (call.tokens.input, call.tokens.output) if call and not call.problem else None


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


def _answered_or_failed(row: Row, asked: Item | None) -> Item:
    has_failed = row.event_type == MODEL_FAILED
    if asked:
        started_at = asked.started_at
        sequence_number = asked.sequence_number
    else:
        took_us = int(1000 * (row.duration_ms or 0))
        started_at = to_iso(max(row.created_at_us - took_us, EARLIEST_US))
        sequence_number = row.sequence_number
    return Item(
        kind="model",
        name=text(mapping(row.payload.get("model")).get("modelId")) or (asked.name if asked else "model"),
        status="failed" if has_failed else "completed",
        started_at=started_at,
        ended_at=row.created_at,
        sequence_number=sequence_number,
        step_path=text(row.payload.get("stepPath")) or (asked.step_path if asked else None),
        duration_ms=duration_ms(row),
        error=row.payload.get("error") if has_failed else None,
        tokens=None if has_failed else _tokens(row),
    )


def _span(row: Row) -> Item:
    span = view_of(row)
    item = Item(
        kind="model" if span.calls_a_model else "span",
        name=span.name or row.id,
        status="failed" if span.has_failed else "completed",
        started_at=row.created_at,
        ended_at=to_iso(end_us(row)),
        sequence_number=row.sequence_number,
        duration_ms=row.duration_ms,
        error=span.error()["message"] if span.has_failed else None,
        id=f"span:{row.id}",
    )
    if run := tool_run_of(span):
        item.kind = "tool"
        item.name = run.tool_name
    return item
