"""Cost across runs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import chain

from turnlog.projections.cost.price_file import PriceFile, price_book
from turnlog.projections.cost.repeats import without_repeats
from turnlog.projections.cost.report import CostRow, Dimension, group_costs
from turnlog.readers.queries.selection import Filters, Selection
from turnlog.runtime import Settings
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas import Row
from turnlog.schemas.run_events import MODEL_RESPONDED
from turnlog.schemas.spans import SPAN

Costs = dict[tuple[str, ...], CostRow]
"""Each key holds a group's value for every dimension, in the order in which the dimensions were asked for."""


def costs_of(
    selections: Iterable[Selection],
    by: Sequence[Dimension],
    since: datetime | None,
    before: datetime | None,
    prices: PriceFile,
    chat_ids: Sequence[str] | None = None,
) -> Costs:
    """Price the model calls that the selections' tenants made in a period, and group them by the dimensions.

    If `chat_ids` is given, only those chats count, each once.
    """
    in_period = Filters(types=MODEL_RESPONDED, since=since, before=before)
    if chat_ids is None:
        queries = [in_period]
    else:
        queries = [in_period | {"chat_id": chat_id} for chat_id in dict.fromkeys(chat_ids)]
    calls = chain.from_iterable(_calls(selection, filters) for selection in selections for filters in queries)
    return group_costs(calls, by, price_book(prices))


def _calls(selection: Selection, filters: Filters) -> Iterator[Row]:
    """Yield the matching model calls, except those that only repeat what another span of their trace reports."""

    def spans_of(chat_id: str) -> Iterator[Row]:
        return chain.from_iterable(selection.chat_pages(chat_id, 0, {"types": SPAN}))

    calls = chain.from_iterable(selection.query_pages(filters))
    return without_repeats(calls, spans_of)


def costs_of_all_tenants(
    settings: Settings,
    by: Sequence[Dimension],
    *,
    since: datetime | None = None,
    before: datetime | None = None,
    prices: PriceFile = None,
) -> Costs:
    """Return `costs_of` every tenant, on a connection of its own. `prices` defaults to the settings' price file."""
    with closing(Database(settings)) as database:
        tenant_ids = log_table.tenants_with_type(database, MODEL_RESPONDED)
        selections = (Selection(database, tenant_id) for tenant_id in tenant_ids)
        return costs_of(selections, by, since, before, prices or settings.price_file)
