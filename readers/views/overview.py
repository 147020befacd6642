"""What the heading of a chat says, and what the chat had cost at a position."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from turnlog.projections.builtin.runs import SUB_RUN_TYPES, UNKNOWN, own_sub_runs, run_state
from turnlog.projections.cost.counting import CallCounter
from turnlog.projections.cost.pricing.price_file import price_book
from turnlog.projections.cost.report import Report, build_report
from turnlog.projections.definition import fold
from turnlog.readers.chat_reader import run_status
from turnlog.readers.queries.call_rows import CallRows, billed_chats
from turnlog.readers.views.source import ChatSource
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import STATUS_AFTER
from turnlog.schemas.records.removal import TOMBSTONES

_IS_SET_ASIDE = "SELECT FROM turnlog_held_rows WHERE tenant_id = %s AND chat_id = %s LIMIT 1"
_RUN_FIELDS = ("output", "error", "parentRunId", "forkedFrom")


def overview_of(source: ChatSource) -> dict[str, Any]:
    """Return the chat's extent, its live `summary`, its `run` at the position, and if it is removed or set aside."""
    first_row = next(source.log.iterate(source.chat_id, until=source.first), None)
    tombstone = None
    if first_row and first_row.event_type in TOMBSTONES:
        reason = first_row.event_type.removeprefix("turnlog.")
        tombstone = first_row.payload | {"reason": reason, "at": first_row.created_at}
    selection = source.selection
    return {
        "firstSequenceNumber": source.first,
        "lastSequenceNumber": source.head,
        "summarisedThrough": source.summary.through,
        "summary": source.summary.state,
        "run": _run_of(source),
        "tombstone": tombstone,
        "isSetAside": bool(selection.database.fetch(_IS_SET_ASIDE, [selection.tenant_id, source.chat_id])),
    }


def _run_of(source: ChatSource) -> dict[str, Any] | None:
    rows = [source.resolve(row) for row in source.rows(types=STATUS_AFTER)]
    if not rows:
        return None
    run = fold(run_state, rows).state
    fields = {name: run[name] for name in _RUN_FIELDS}
    return {"status": run_status(source.rows_back), **fields, "input": rows[0].payload.get("input")}


def cost_at(source: ChatSource) -> Report:
    """Return the report of the chat and its sub-runs. Before the head, it has only the calls made by the position."""
    log = source.log
    last_row = source.row(source.at)
    if source.at == source.head:
        return log.report(source.chat_id, include_subruns=True)
    if last_row is None:
        return Report(source.chat_id, UNKNOWN)
    children = own_sub_runs(source.rows(types=SUB_RUN_TYPES))
    below = chain.from_iterable(log.report(child, include_subruns=True).sub_runs for child in children)
    chat_ids = list(dict.fromkeys([source.chat_id, *children, *below]))

    def is_made(row: Row) -> bool:
        # The rows of a sub-run have numbers of their own.
        is_own = row.chat_id == source.chat_id
        return row.sequence_number <= source.at if is_own else row.created_at_us <= last_row.created_at_us

    def rows_of(chat_id: str, *, spans: bool) -> Iterator[Row]:
        return filter(is_made, CallRows(source.selection, log.resolve, spans).of_chat(chat_id))

    sessions = partial(billed_chats, source.selection)
    counter = CallCounter(log.tenant_id, log.resolve, partial(rows_of, spans=True), sessions)
    spans = chain.from_iterable(rows_of(chat_id, spans=True) for chat_id in chat_ids)
    recorded = chain.from_iterable(rows_of(chat_id, spans=False) for chat_id in chat_ids)
    report = build_report(source.chat_id, UNKNOWN, counter.calls(spans, recorded), price_book(log.settings.price_file))
    report.sub_runs = chat_ids[1:]
    return report
