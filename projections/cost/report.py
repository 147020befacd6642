"""What model calls cost. Dollars are worked out on every read, so a corrected price corrects the past."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from turnlog.projections.cost.kept import kept_calls
from turnlog.projections.cost.pricing.call_time import time_of_call
from turnlog.projections.cost.usage import IMPOSSIBLE_USAGE, NO_PRICE, ModelCall, Tokens, model_call
from turnlog.schemas import Row
from turnlog.schemas.meanings.spend import KEPT_CALL

if TYPE_CHECKING:
    from turnlog.projections.cost.pricing.prices import PriceBook, Quote

_NO_CALLS = "No model call is recorded, so the cost is unknown."


@dataclass
class CostRow:
    """One line of a cost report: the tokens and dollars of some model calls, and how many could be priced."""

    step_path: str | None = None
    tokens: Tokens = field(default_factory=Tokens)
    priced_usd: Decimal = Decimal(0)
    priced_calls: int = 0
    unpriced_calls: int = 0
    unpriced_reasons: Counter[str] = field(default_factory=Counter)
    """The number of unpriced calls for each reason."""
    warnings: Counter[str] = field(default_factory=Counter)
    """The number of calls for each sentence on why their price may be wrong."""
    is_total_of_nothing: bool = False
    """Whether this is a total, and no call is recorded. That does not show that none was made."""

    def add(self, call: ModelCall, quote: "Quote") -> None:
        """Count a call at its price."""
        self.tokens = Tokens._make(map(add, self.tokens, call.tokens))
        if quote.cost is None:
            self.unpriced_calls += call.calls
            self.unpriced_reasons[quote.entry] += call.calls
        else:
            self.priced_usd += quote.cost
            self.priced_calls += call.calls
        for warning in filter(None, (*call.notes, quote.note)):
            self.warnings[warning] += call.calls

    @classmethod
    def total(cls, rows: Iterable["CostRow"]) -> "CostRow":
        """Return the sum of the lines."""
        total = cls()
        for row in rows:
            total.tokens = Tokens._make(map(add, total.tokens, row.tokens))
            total.priced_usd += row.priced_usd
            total.priced_calls += row.priced_calls
            total.unpriced_calls += row.unpriced_calls
            total.unpriced_reasons.update(row.unpriced_reasons)
            total.warnings.update(row.warnings)
        total.is_total_of_nothing = not total.priced_calls and not total.unpriced_calls
        return total

    @property
    def cost_usd(self) -> Decimal | None:
        """The cost of the calls that were priced. It is None if none could be, and in a total of no calls."""
        if self.is_total_of_nothing or (self.unpriced_calls and not self.priced_calls):
            return None
        return self.priced_usd

    @property
    def notes(self) -> list[str]:
        """Sentences that say what the cost leaves out, and why it may be wrong."""
        if self.is_total_of_nothing:
            return [_NO_CALLS]
        unpriced = [f"{calls} model call(s) {_left_out(reason)}." for reason, calls in self.unpriced_reasons.items()]
        return unpriced + [f"{calls} model call(s): {warning}" for warning, calls in self.warnings.items()]

    @property
    def cache_hit_share(self) -> Decimal:
        """The share of the input tokens that were read from the provider's cache, from 0 to 1."""
        return Decimal(self.tokens.cached) / self.tokens.input if self.tokens.input else Decimal(0)

    def as_json(self) -> dict[str, Any]:
        """Return the line's figures as the command line and the HTTP API show them. `notes` is left out if empty."""
        figures = {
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
        notes = self.notes
        return figures | {"notes": notes} if notes else figures


def _left_out(reason: str) -> str:
    if reason == NO_PRICE:
        return "had no registry pricing and are excluded from the cost above"
    if reason == IMPOSSIBLE_USAGE:
        return "recorded impossible usage and are excluded from the tokens and cost above"
    return f"are excluded from the cost above: {reason.removesuffix('.')}"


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
            "notes": self.total.notes,
            "subRuns": self.sub_runs,
        }


def billed_calls(row: Row) -> tuple[datetime, list[ModelCall]]:
    """Return the time of a row's call, and the call followed by those that it consulted. A free one gives none."""
    if row.event_type == KEPT_CALL:
        return kept_calls(row)
    call = model_call(row)
    return time_of_call(row), [call, *call.consulted] if call else []


def _priced(rows: Iterable[Row], book: "PriceBook") -> Iterator[tuple[Row, ModelCall, "Quote"]]:
    """Yield each call that counts, with its row and its price."""
    for row in rows:
        moment, calls = billed_calls(row)
        for each in calls:
            yield row, each, book.quote(each, moment)


def build_report(run_id: str, status: str, responses: Iterable[Row], book: "PriceBook") -> Report:
    """Price `harness.model.responded` rows, and add them up by step. Those of another run count as a sub-run's.

    A `harness.model.failed` row among them is an unpriced call if it may have been billed.
    """
    report = Report(run_id, status)
    steps: dict[str, CostRow] = {}
    for row, call, quote in _priced(responses, book):
        path = call.step_path
        if row.chat_id != run_id:
            path = f"{row.chat_id}/{path or '(unattributed)'}"
        if path is None:
            report.unattributed.add(call, quote)
        else:
            if path not in steps:
                steps[path] = CostRow(path)
            steps[path].add(call, quote)
        report.prices[PriceMatch(call.provider, call.model, quote.cost is not None, quote.entry)] += call.calls
        if call.problem and call.has_usage:
            report.invalid_usage.append(InvalidUsage(row.chat_id, row.sequence_number, call.problem))
    report.steps = [steps[path] for path in sorted(steps)]
    report.total = CostRow.total([*report.steps, report.unattributed])
    return report
