"""What model calls cost. Dollars are worked out on every read, so a corrected price corrects the past."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from operator import add
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from turnlog.projections.cost.usage import ModelCall, Tokens, model_call
from turnlog.schemas import Row
from turnlog.schemas.times import to_datetime

if TYPE_CHECKING:
    from turnlog.projections.cost.prices import PriceBook

Dimension = Literal["tenant", "chat", "day", "model"]
"""Something by which `group_costs` can group model calls."""

_DATE_CHARS = len("2026-07-01")


@dataclass
class CostRow:
    """One line of a cost report: the tokens and dollars of some model calls, and how many could be priced."""

    step_path: str | None = None
    tokens: Tokens = field(default_factory=Tokens)
    priced_usd: Decimal = Decimal(0)
    priced_calls: int = 0
    unpriced_calls: int = 0

    def add(self, tokens: Tokens, cost: Decimal | None) -> None:
        """Count one call. Its cost is None if it could not be priced."""
        self.tokens = Tokens._make(map(add, self.tokens, tokens))
        if cost is None:
            self.unpriced_calls += 1
        else:
            self.priced_usd += cost
            self.priced_calls += 1

    @classmethod
    def total(cls, rows: Iterable["CostRow"]) -> "CostRow":
        """Return the sum of the lines."""
        total = cls()
        for row in rows:
            total.tokens = Tokens._make(map(add, total.tokens, row.tokens))
            total.priced_usd += row.priced_usd
            total.priced_calls += row.priced_calls
            total.unpriced_calls += row.unpriced_calls
        return total

    @property
    def cost_usd(self) -> Decimal | None:
        """The cost of the calls that were priced. It is None if there were calls and none could be priced."""
        return None if self.unpriced_calls and not self.priced_calls else self.priced_usd

    @property
    def cache_hit_share(self) -> Decimal:
        """The share of the input tokens that were read from the provider's cache, from 0 to 1."""
        return Decimal(self.tokens.cached) / self.tokens.input if self.tokens.input else Decimal(0)

    def as_json(self) -> dict[str, Any]:
        """Return the line's figures as the command line and the HTTP API show them."""
        return {
            "inputTokens": self.tokens.input,
            "cachedInputTokens": self.tokens.cached,
            "cacheWriteInputTokens": self.tokens.cache_write,
            "outputTokens": self.tokens.output,
            "reasoningTokens": self.tokens.reasoning,
            "cacheHitShare": float(self.cache_hit_share),
            # A JSON number with every digit.
            "costUsd": None if self.cost_usd is None else msgspec.Raw(f"{self.cost_usd.normalize():f}"),
            "pricedCalls": self.priced_calls,
            "unpricedCalls": self.unpriced_calls,
        }


class PriceMatch(NamedTuple):
    """A model that a run called, and the price entry that was used for it."""

    provider: str | None
    model: str | None
    priced: bool
    entry: str
    """The name of the price entry or, if the calls were not priced, the reason."""


class InvalidUsage(NamedTuple):
    """A row whose token counts are impossible, so that its call counts as unpriced."""

    run_id: str | None
    sequence_number: int
    problem: str


@dataclass
class Report:
    """What a run's model calls cost, step by step and in total."""

    run_id: str
    status: str
    steps: list[CostRow] = field(default_factory=list)
    unattributed: CostRow = field(default_factory=CostRow)
    """The run's own calls that name no step."""
    total: CostRow = field(default_factory=CostRow)
    prices: Counter[PriceMatch] = field(default_factory=Counter)
    """The number of calls for each model and price entry."""
    invalid_usage: list[InvalidUsage] = field(default_factory=list)
    sub_runs: list[str] = field(default_factory=list)

    @property
    def has_unpriced_calls(self) -> bool:
        """Whether the total leaves out the cost of any call."""
        return self.total.unpriced_calls > 0

    def as_json(self) -> dict[str, Any]:
        """Return the report as the command line and the HTTP API show it."""

        def line(row: CostRow) -> dict[str, Any]:
            return {"stepPath": row.step_path, **row.as_json()}

        return {
            "runId": self.run_id,
            "status": self.status,
            "steps": [line(step) for step in self.steps],
            "unattributed": line(self.unattributed),
            "total": line(self.total),
            "hasUnpricedCalls": self.has_unpriced_calls,
            "prices": [
                {
                    "provider": each.provider,
                    "modelId": each.model,
                    "entry" if each.priced else "unpriced": each.entry,
                    "calls": calls,
                }
                for each, calls in self.prices.items()
            ],
            "invalidUsage": [
                {"runId": each.run_id, "sequenceNumber": each.sequence_number, "problem": each.problem}
                for each in self.invalid_usage
            ],
            "subRuns": self.sub_runs,
        }


def _priced(rows: Iterable[Row], book: "PriceBook") -> Iterator[tuple[Row, ModelCall, Decimal | None, str]]:
    """Yield each row that counts with its call, its cost, and the price entry or the reason why it has no cost."""
    for row in rows:
        call = model_call(row)
        if call is None:
            continue
        if call.problem:
            yield row, call, None, "impossible usage"
        else:
            cost, entry = book.quote(call.provider, call.model, to_datetime(row.created_at_us), call.tokens)
            yield row, call, cost, entry


def build_report(run_id: str, status: str, responses: Iterable[Row], book: "PriceBook") -> Report:
    """Price `harness.model.responded` rows, and add them up by step. Those of another run count as a sub-run's."""
    report = Report(run_id, status)
    steps: dict[str, CostRow] = {}
    for row, call, cost, entry in _priced(responses, book):
        path = call.step_path
        if row.chat_id != run_id:
            path = f"{row.chat_id}/{path or '(unattributed)'}"
        if path is None:
            report.unattributed.add(call.tokens, cost)
        else:
            if path not in steps:
                steps[path] = CostRow(path)
            steps[path].add(call.tokens, cost)
        report.prices[PriceMatch(call.provider, call.model, cost is not None, entry)] += 1
        if call.problem:
            report.invalid_usage.append(InvalidUsage(row.chat_id, row.sequence_number, call.problem))
    report.steps = [steps[path] for path in sorted(steps)]
    report.total = CostRow.total([*report.steps, report.unattributed])
    return report


def group_costs(responses: Iterable[Row], by: Sequence[Dimension], book: "PriceBook") -> dict[tuple[str, ...], CostRow]:
    """Price `harness.model.responded` rows, and add them up by the given dimensions.

    Each key of the result has a value for each dimension, and the keys are sorted. Days are in UTC.
    """
    groups: dict[tuple[str, ...], CostRow] = {}
    for row, call, cost, _ in _priced(responses, book):
        values = {
            "tenant": row.tenant_id,
            "chat": row.chat_id or "",
            "day": row.created_at[:_DATE_CHARS],
            "model": f"{call.provider or '?'}/{call.model or '?'}",
        }
        key = tuple(values[dimension] for dimension in by)
        if key not in groups:
            groups[key] = CostRow()
        groups[key].add(call.tokens, cost)
    return dict(sorted(groups.items()))
