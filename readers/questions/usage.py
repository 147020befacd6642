"""The questions about model calls and their costs."""

import asyncio
from collections.abc import Sequence

from turnlog.projections.cost.grouping import Costs, Dimension, add_up
from turnlog.projections.cost.pricing.price_file import PriceFile, price_book
from turnlog.readers.questions.asking import Questions
from turnlog.readers.questions.call_stats import MAX_NAMES, CallStats, stats_columns
from turnlog.readers.usage.costs import spending_of
from turnlog.runtime.postgres.log_table.reading.filters import where_clause
from turnlog.schemas.periods import Moment, time_of

_MODEL_STATS = f"""
    SELECT coalesce(requested_model, '(unknown)'), sum(calls)::float8, {stats_columns("failed", "duration_ms")}
    FROM turnlog_usage WHERE {{where}} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MAX_NAMES}
"""


class UsageQuestions(Questions):
    """The methods of `EventLog` about model calls and their costs."""

    def costs(
        self,
        by: Sequence[Dimension] = ("day", "model"),
        *,
        since: Moment | None = None,
        before: Moment | None = None,
        prices: PriceFile = None,
        chat_ids: Sequence[str] | None = None,
    ) -> Costs:
        """Return the tokens and the cost of the tenant's model calls, keyed by their values of the dimensions `by`.

        The dimensions are "tenant", "chat", "day", "model", and a chat's "user", "session" and "tag:NAME", which are ""
        where it has none. `since` and `before` are times or ages such as "7d"; they and `chat_ids` narrow the calls.
        `prices` names a price file, in place of the one in the settings.
        """
        spending = spending_of(self._selection, self.resolve, by, (time_of(since), time_of(before)), chat_ids)
        return add_up(spending, by, price_book(prices or self.settings.price_file))

    def model_stats(self, *, since: Moment | None = None, before: Moment | None = None) -> list[CallStats]:
        """Return each model's calls, failures and latencies, the most called first, as far as the indexer has come.

        A model has the name by which it was asked for. `since` and `before` are times, or ages such as "7d".
        """
        where, parameters = where_clause(self.tenant_id, {"since": since, "before": before})
        found = self._selection.database.fetch(_MODEL_STATS.format(where=where), parameters)
        # A row that is a total stands for several calls.
        return [CallStats.of(name, int(calls), failures, latencies) for name, calls, _, failures, latencies in found]


class AsyncUsageQuestions:
    """The same methods, of `AsyncEventLog`."""

    _log: UsageQuestions

    async def costs(
        self,
        by: Sequence[Dimension] = ("day", "model"),
        *,
        since: Moment | None = None,
        before: Moment | None = None,
        prices: PriceFile = None,
        chat_ids: Sequence[str] | None = None,
    ) -> Costs:
        """Return the tokens and the cost of the tenant's model calls, keyed by their values of the dimensions `by`.

        The dimensions are "tenant", "chat", "day", "model", and a chat's "user", "session" and "tag:NAME", which are ""
        where it has none. `since` and `before` are times or ages such as "7d"; they and `chat_ids` narrow the calls.
        `prices` names a price file, in place of the one in the settings.
        """
        return await asyncio.to_thread(
            self._log.costs, by, since=since, before=before, prices=prices, chat_ids=chat_ids
        )

    async def model_stats(self, *, since: Moment | None = None, before: Moment | None = None) -> list[CallStats]:
        """Return each model's calls, failures and latencies, the most called first, as far as the indexer has come.

        A model has the name by which it was asked for. `since` and `before` are times, or ages such as "7d".
        """
        return await asyncio.to_thread(self._log.model_stats, since=since, before=before)
