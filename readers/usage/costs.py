"""Cost across runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import chain

from turnlog.projections.cost.counting import CallCounter
from turnlog.projections.cost.grouping import Costs, Dimension, Spending, add_up, label_dimensions, spending_in
from turnlog.projections.cost.pricing.price_file import PriceFile, price_book
from turnlog.readers.queries.call_rows import CallRows, billed_chats
from turnlog.readers.queries.selection import Selection
from turnlog.readers.usage.sums import indexed_spending, microseconds_between, with_labels
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import LazyStore
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table.reading.tenants import tenant_ids
from turnlog.runtime.postgres.sight import require_every_tenant
from turnlog.schemas import Row
from turnlog.schemas.periods import Moment, time_of


def spending_of(
    selection: Selection,
    resolve: Callable[[Row], Row],
    by: Sequence[Dimension],
    period: tuple[datetime | None, datetime | None],
    chat_ids: Sequence[str] | None = None,
) -> Iterable[Spending]:
    """Return the tenant's calls in a period, with what it takes to group them. The index serves where it can."""
    labels = label_dimensions(by)
    if chat_ids is None:
        indexed = indexed_spending(selection, resolve, period, labels, by_chat="chat" in by)
        if indexed is not None:
            return indexed
    return with_labels(selection, spending_in(calls_of(selection, resolve, *period, chat_ids)), labels)


def calls_of(
    selection: Selection,
    resolve: Callable[[Row], Row],
    since: datetime | None,
    before: datetime | None,
    chat_ids: Sequence[str] | None = None,
) -> Iterator[Row]:
    """Yield a row for each model call that the selection's tenant made in a period, as `CallCounter` finds them.

    If `chat_ids` is given, only those chats count, each once. The calls of removed chats count too.

    It reads the rows of all time, as the index does, since another record of a call may lie at any distance from it.
    """
    spans = CallRows(selection, resolve, spans=True)
    recorded = CallRows(selection, resolve, spans=False)

    def selected(rows: CallRows) -> Iterator[Row]:
        if chat_ids is None:
            return rows.of_tenant()
        return chain.from_iterable(map(rows.of_chat, dict.fromkeys(chat_ids)))

    counter = CallCounter(selection.tenant_id, resolve, spans.of_chat, partial(billed_chats, selection))
    period_us = microseconds_between(since, before)
    return (row for row in counter.calls(selected(spans), selected(recorded)) if row.created_at_us in period_us)


def costs_of_all_tenants(
    settings: Settings,
    by: Sequence[Dimension],
    *,
    since: Moment | None = None,
    before: Moment | None = None,
    prices: PriceFile = None,
) -> Costs:
    """Price and group every tenant's calls, on a connection of its own. `prices` defaults to the settings' file."""
    label_dimensions(by)
    period = (time_of(since), time_of(before))
    resolve = LazyStore(settings).resolve
    with closing(Database(settings)) as database:
        require_every_tenant(database, "turnlog_calls", "turnlog_call_records", "turnlog_stale_chats")
        spending = (spending_of(Selection(database, each), resolve, by, period) for each in tenant_ids(database))
        return add_up(chain.from_iterable(spending), by, price_book(prices or settings.price_file))
