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


@dataclass
class CostRow:
    step_path: str | None = None
    tokens: Tokens = field(default_factory=Tokens)
    priced_usd: Decimal = Decimal(0)
    priced_calls: int = 0
    unpriced_calls: int = 0

    def add(self, tokens: Tokens, cost: Decimal | None) -> None:
        self.tokens = Tokens(*map(add, self.tokens, tokens))
        if cost is None:
            self.unpriced_calls += 1
        else:
            self.priced_usd += cost
            self.priced_calls += 1

    @classmethod
    def total(cls, rows: Iterable["CostRow"]) -> "CostRow":
        total = cls()
        for row in rows:
            total.tokens = Tokens(*map(add, total.tokens, row.tokens))
            total.priced_usd += row.priced_usd
            total.priced_calls += row.priced_calls
            total.unpriced_calls += row.unpriced_calls
        return total

    @property
    def cost_usd(self) -> Decimal | None:
        """None if there were calls and none could be priced."""
        return None if self.unpriced_calls and not self.priced_calls else self.priced_usd

    @property
    def cache_hit_share(self) -> Decimal:
        return Decimal(self.tokens.cached) / self.tokens.input if self.tokens.input else Decimal(0)

    def as_json(self) -> dict[str, Any]:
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
    provider: str | None
    model: str | None
    priced: bool
    entry: str
    """If not priced, the reason."""


class InvalidUsage(NamedTuple):
    run_id: str | None
    sequence_number: int
    problem: str


@dataclass
class Report:
    run_id: str
    status: str
    steps: list[CostRow] = field(default_factory=list)
    unattributed: CostRow = field(default_factory=CostRow)
    total: CostRow = field(default_factory=CostRow)
    prices: Counter[PriceMatch] = field(default_factory=Counter)
    invalid_usage: list[InvalidUsage] = field(default_factory=list)
    sub_runs: list[str] = field(default_factory=list)

    @property
    def has_unpriced_calls(self) -> bool:
        return self.total.unpriced_calls > 0

    def as_json(self) -> dict[str, Any]:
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
    for row in rows:
        if call := model_call(row):
            if call.problem:
                yield row, call, None, "impossible usage"
            else:
                yield row, call, *book.quote(call.provider, call.model, to_datetime(row.created_at_us), call.tokens)


def build_report(run_id: str, status: str, responses: Iterable[Row], book: "PriceBook") -> Report:
    """`responses` are `harness.model.responded` rows. Those of another run count as a sub-run's."""
    report, steps = Report(run_id, status), dict[str, CostRow]()
    for row, call, cost, entry in _priced(responses, book):
        path = call.step_path if row.chat_id == run_id else f"{row.chat_id}/{call.step_path or '(unattributed)'}"
        if path is not None and path not in steps:
            steps[path] = CostRow(path)
        (report.unattributed if path is None else steps[path]).add(call.tokens, cost)
        report.prices[PriceMatch(call.provider, call.model, cost is not None, entry)] += 1
        if call.problem:
            report.invalid_usage.append(InvalidUsage(row.chat_id, row.sequence_number, call.problem))
    report.steps = [steps[path] for path in sorted(steps)]
    report.total = CostRow.total([*report.steps, report.unattributed])
    return report


def group_costs(responses: Iterable[Row], by: Sequence[Dimension], book: "PriceBook") -> dict[tuple[str, ...], CostRow]:
    """Days are in UTC."""
    groups: dict[tuple[str, ...], CostRow] = {}
    for row, call, cost, _ in _priced(responses, book):
        values = {
            "tenant": row.tenant_id,
            "chat": row.chat_id or "",
            "day": row.created_at[:10],
            "model": f"{call.provider or '?'}/{call.model or '?'}",
        }
        if (key := tuple(values[dimension] for dimension in by)) not in groups:
            groups[key] = CostRow()
        groups[key].add(call.tokens, cost)
    return dict(sorted(groups.items()))
