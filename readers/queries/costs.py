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
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas import Row
from turnlog.schemas.run_events import MODEL_RESPONDED
from turnlog.schemas.spans import SPAN

Costs = dict[tuple[str, ...], CostRow]


def costs_of(
    selections: Iterable[Selection],
    by: Sequence[Dimension],
    since: datetime | None,
    before: datetime | None,
    prices: PriceFile,
    chat_ids: Sequence[str] | None = None,
) -> Costs:
    filters = Filters(types=MODEL_RESPONDED, since=since, before=before)
    chats = [filters] if chat_ids is None else [filters | {"chat_id": each} for each in dict.fromkeys(chat_ids)]
    calls = chain.from_iterable(_calls(selection, each) for selection in selections for each in chats)
    return group_costs(calls, by, price_book(prices))


def _calls(selection: Selection, filters: Filters) -> Iterator[Row]:
    return without_repeats(
        chain.from_iterable(selection.query_pages(filters)),
        lambda chat_id: chain.from_iterable(selection.chat_pages(chat_id, 0, {"types": SPAN})),
    )


def costs_of_all_tenants(
    settings: Settings,
    by: Sequence[Dimension],
    *,
    since: datetime | None = None,
    before: datetime | None = None,
    prices: PriceFile = None,
) -> Costs:
    with closing(Database(settings)) as database:
        tenants = database.fetch(
            "SELECT DISTINCT tenant_id FROM harness_event_log WHERE event_type = %s", [MODEL_RESPONDED]
        )
        selections = (Selection(database, tenant_id) for (tenant_id,) in tenants)
        return costs_of(selections, by, since, before, prices or settings.price_file)
