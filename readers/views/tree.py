"""Pages of a chat's timeline, whose items name their parents, and the detail of one item."""

from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from turnlog.projections.builtin.runs import SUB_RUN_TYPES, run_state
from turnlog.projections.cost.pricing.price_file import price_book
from turnlog.projections.cost.report import build_report
from turnlog.projections.fields import State
from turnlog.projections.views.item_detail import detail_of, detail_of_span
from turnlog.projections.views.step_parents import StepParents
from turnlog.projections.views.timeline import (
    LIFECYCLES,
    SLEEP_ENDS,
    SLEEP_STARTED,
    Item,
    is_on_the_timeline,
    timeline_of,
)
from turnlog.readers.views.pages import Folded, Found, Wanted, page_of
from turnlog.readers.views.source import ChatSource
from turnlog.readers.views.things import Entities, Finder, Pairs, Thing, things_after
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_FAILED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN, SPAN_TYPES
from turnlog.schemas.records.event import is_id

_MAX_LISTED_ROWS = 100
_MAX_DEPTH = 50
_MAX_STEPS_ABOVE = 1000


def _finders(source: ChatSource) -> list[Finder]:
    """A model's response also counts towards its step, but belongs to its call first."""
    return [
        Pairs(source, "model", "callId", MODEL_CALLED, (MODEL_RESPONDED, MODEL_FAILED)),
        Pairs(source, "sleep", "operationId", SLEEP_STARTED, SLEEP_ENDS),
        *(Entities(source, kind, projection) for kind, projection in LIFECYCLES.items()),
        _steps(source),
    ]


def _steps(source: ChatSource) -> Entities:
    return Entities(source, "step", run_state, prefix="step:", skipped=[MODEL_RESPONDED, *SUB_RUN_TYPES])


def _items_of(thing: Thing) -> list[Item]:
    return [item for item in timeline_of(thing.rows).items if item.kind == thing.kind]


def tree_page(source: ChatSource, wanted: Wanted) -> dict[str, Any]:
    """Return a page of the chat's items, as `page_of` does, and `above` them the steps of other pages that hold them.

    A trace is folded whole, because a span is sent after those within it. Its items are in order of time.
    """
    if source.has_spans:
        rows = source.rows(types=filter(is_on_the_timeline, source.types))
        items = timeline_of(source.resolve(row) if row.event_type == SPAN else row for row in rows).items
        return page_of(Folded(items), wanted) | {"above": [], "problems": source.resolve.problems}

    parents = StepParents()

    def show(thing: Thing) -> list[Item]:
        for row in thing.rows:
            parents.apply(row)
        return _items_of(thing)

    page = page_of(Found(source, _finders(source), show), wanted)
    above = [item for thing in _steps(source).with_keys(_steps_above(page["things"])) for item in show(thing)]
    page["above"] = msgspec.to_builtins(sorted(above, key=attrgetter("sequence_number")))
    for item in (*page["above"], *page["things"]):
        if item["kind"] == "step":
            item["parentId"] = parents.parent_id_of(item["name"])
    return page | {"problems": source.resolve.problems}


def _steps_above(items: list[State]) -> list[str]:
    """Return the keys of the steps in which the items may have taken place, and which are not among them."""
    keys = set()
    for path in {item["stepPath"] for item in items if item["stepPath"]}:
        names = path.split(".", _MAX_DEPTH)
        keys |= {"step:" + ".".join(names[: depth + 1]) for depth in range(len(names))}
    return sorted(filter(is_id, keys - {item["id"] for item in items}), key=len)[:_MAX_STEPS_ABOVE]


def item_at(source: ChatSource, sequence_number: int) -> State | None:
    """Return the `item` that a row belongs to, its `detail` and its first `rows`, or None if it belongs to none."""
    row = source.row(sequence_number)
    if row is None:
        return None
    return _span_at(source, row) if row.event_type == SPAN else _thing_at(source, row)


def _span_at(source: ChatSource, row: Row) -> State | None:
    trace = [source.resolve(each) for each in source.rows(types=SPAN_TYPES)]
    own = next((each for each in trace if each.id == row.id), row)
    items = [item for item in timeline_of(trace).items if item.sequence_number == row.sequence_number]
    # A span that only repeats another has no item in its trace.
    for item in items or timeline_of([own]).items:
        return _opened(source, item, detail_of_span(item, own, trace, partial(_price, source)), [own])
    return None


def _thing_at(source: ChatSource, row: Row) -> State | None:
    for finder in _finders(source):
        place = finder.place_of(row)
        if place and (thing := next(things_after(source, [finder], place - 1), None)):
            is_step = thing.kind == "step"
            rows = [source.resolve(each) for each in thing.rows if not is_step or each.event_type != MODEL_RESPONDED]
            for item in _items_of(thing._replace(rows=rows)):
                earlier_calls = map(source.resolve, source.rows_back(place, [MODEL_CALLED]))
                return _opened(source, item, detail_of(item, rows, partial(_price, source), earlier_calls), rows)
    return None


def _price(source: ChatSource, calls: list[Row]) -> State:
    return build_report(source.chat_id, "", calls, price_book(source.log.settings.price_file)).total.as_json()


def _opened(source: ChatSource, item: Item, detail: State, rows: list[Row]) -> State:
    listed = [
        {"sequenceNumber": row.sequence_number, "type": row.event_type, "payload": row.payload}
        for row in rows[:_MAX_LISTED_ROWS]
    ]
    return {"item": item, "detail": detail, "rows": listed, "problems": source.resolve.problems}
