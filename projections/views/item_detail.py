"""All that the log says of one item of a timeline."""

from collections.abc import Callable, Iterable, Sequence

from turnlog.conversations.messages import read_messages
from turnlog.conversations.shape import Message
from turnlog.conversations.spans.attributes import parsed
from turnlog.conversations.spans.tool_runs import tool_run_of
from turnlog.projections.cost.repeats import calls_in, link_of
from turnlog.projections.definition import Fold
from turnlog.projections.fields import State, mapping, text
from turnlog.projections.traces.readings import reading_of
from turnlog.projections.traces.span_rows import view_of
from turnlog.projections.views.step_detail import step_detail
from turnlog.projections.views.timeline import LIFECYCLES, Item
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import LOG_RECORD, SPAN

Pricing = Callable[[list[Row]], State]
"""Gives the cost of some recorded calls, as a line of a report."""


def detail_of(item: Item, rows: Sequence[Row], price: Pricing, earlier_calls: Iterable[Row]) -> State:
    """Return the detail of an item that is no span, given its own rows, resolved.

    `earlier_calls` are the chat's requests to models before it, newest first. They are read only as needed.
    """
    if item.kind == "model":
        return _recorded_call(rows, price, earlier_calls)
    if item.kind == "step":
        step = step_detail(item.name, rows, resolve=lambda row: row) or {}
        return {name: step.get(name) for name in ("attempts", "input", "output", "error", "artifacts")}
    if item.kind == "sleep":
        return {"wakeAt": rows[0].payload.get("wakeAt")}
    fold = Fold(LIFECYCLES[item.kind])
    for row in rows:
        fold.apply(row)
    [entity] = fold.entities.values()
    state: State = entity.state
    return state


def _recorded_call(rows: Sequence[Row], price: Pricing, earlier_calls: Iterable[Row]) -> State:
    payload: State = {}
    for row in rows:
        payload |= row.payload
    request = mapping(payload.get("request"))
    response = mapping(payload.get("response"))
    answer = {"role": "assistant", "content": response.get("text"), "toolCalls": response.get("toolCalls")}
    requests = _continued_by(request, earlier_calls)
    is_partial = "continues" in requests[0] or "history" in requests[0]
    said = [message for each in requests for message in read_messages(each.get("messages") or [])]
    return {
        "prompt": read_messages(request.get("system") or [], "system") + said,
        "answer": read_messages([answer]),
        "error": payload.get("error"),
        "cost": price([row for row in rows if row.event_type != MODEL_CALLED]),
        "note": "this prompt began with earlier turns, which are stored elsewhere" if is_partial else None,
    }


def _continued_by(request: State, earlier_calls: Iterable[Row]) -> list[State]:
    """Return the requests whose messages make up a prompt, oldest first. Each stores only what it added."""
    requests = [request]
    calls = iter(earlier_calls)
    while "continues" in requests[-1] and (call := next(calls, None)):
        if call.payload.get("promptHash") == requests[-1]["continues"]:
            requests.append(mapping(call.payload.get("request")))
    return requests[::-1]


def detail_of_span(item: Item, own: Row, trace: Sequence[Row], price: Pricing) -> State:
    """Return the detail of a span's item, given its row and the resolved spans and log records of its chat."""
    span = view_of(own)
    detail: State = {"error": span.error() if span.has_failed else None, "note": span.loss()}
    if run := tool_run_of(span):
        return detail | {"args": run.args, "result": run.result, "error": run.error}
    prompt, answer = _exchange_of(own, trace)
    if item.kind == "model":
        links = {row.id: link_of(row) for row in trace if row.event_type == SPAN}
        calls = [each.call for each in calls_in(links) if each.span_id == own.id]
        at_us = own.created_at_us
        detail["cost"] = price([Row.of(MODEL_RESPONDED, call, created_at_us=at_us) for call in calls])
    if prompt or answer:
        return detail | {"prompt": prompt, "answer": answer}
    given = parsed(span.attributes.get("input.value"))
    return detail | {"input": given, "output": span.output, "attributes": span.attributes}


def _exchange_of(own: Row, trace: Sequence[Row]) -> tuple[list[Message], list[Message]]:
    """Return a span's prompt and answer. What it lacks may be in its log records, or in a span that repeats it."""
    records = [row for row in trace if row.event_type == LOG_RECORD and text(row.payload.get("spanId")) == own.id]
    sources = [[own], records]
    if view_of(own).calls_a_model:
        sources += [[row] for row in trace if row.event_type == SPAN and _repeats(row, own)]
    prompt: list[Message] = []
    answer: list[Message] = []
    for rows in sources:
        readings = [reading for row in rows if (reading := reading_of(row))]
        prompt = prompt or [message for reading in readings for message in reading.prompt]
        answer = answer or [message for reading in readings for message in reading.answer]
    return prompt, answer


def _repeats(other: Row, own: Row) -> bool:
    is_next_to_it = view_of(other).parent_id == own.id or view_of(own).parent_id == other.id
    return is_next_to_it and view_of(other).calls_a_model
