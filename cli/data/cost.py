"""The commands for cost."""

from argparse import Namespace
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

from turnlog.cli.data.read import open_log, require_chat, require_session
from turnlog.cli.output import aligned, print_json, printable
from turnlog.projections.cost.report import CostRow, Report
from turnlog.readers.queries.costs import costs_of_all_tenants

_MILLIONTH = Decimal("0.000001")
_HEADINGS = ("IN", "CACHED", "CACHE%", "OUT", "CALLS", "COST (USD)")


def report(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        if arguments.session:
            require_session(log, arguments.run)
            result = log.session_report(arguments.run, prices=arguments.prices)
        else:
            require_chat(log, arguments.run)
            result = log.report(arguments.run, include_subruns=arguments.include_subruns, prices=arguments.prices)
    if arguments.table:
        print(report_table(result))
    else:
        print_json(result.as_json())


def costs(arguments: Namespace) -> None:
    by = arguments.by or [*(["tenant"] if arguments.all_tenants else []), "day", "model"]
    period = {"since": arguments.since, "before": arguments.before, "prices": arguments.prices}
    with open_log(arguments) as log:
        groups = costs_of_all_tenants(log.settings, by, **period) if arguments.all_tenants else log.costs(by, **period)
    if arguments.table:
        total = CostRow.total(groups.values())
        print("\n".join([*_table([name.upper() for name in by], list(groups.items()), total), *_notes(total, 0)]))
    else:
        for key, row in groups.items():
            print_json(dict(zip(by, key, strict=True)) | row.as_json())


def report_table(result: Report) -> str:
    rows = [((step.step_path or "",), step) for step in result.steps]
    if result.unattributed.priced_calls or result.unattributed.unpriced_calls:
        rows.append((("(unattributed)",), result.unattributed))
    title = printable(f"Run {result.run_id} ({result.status})")
    return "\n".join(
        [title, "", *_table(["STEP"], rows, result.total), *_notes(result.total, len(result.invalid_usage))]
    )


def _table(labels: Sequence[str], rows: Sequence[tuple[tuple[str, ...], CostRow]], total: CostRow) -> list[str]:
    head = [*labels, *_HEADINGS]
    body = [[*map(printable, names), *_cells(row)] for names, row in rows]
    foot = ["TOTAL", *[""] * (len(labels) - 1), *_cells(total)]
    rule = ["-" * max(map(len, column)) for column in zip(head, *body, foot, strict=True)]
    return aligned([head, rule, *body, rule, foot], "<" * len(labels) + ">" * len(_HEADINGS))


def _cells(row: CostRow) -> list[str]:
    share = (100 * row.cache_hit_share).quantize(Decimal("0.1"), ROUND_HALF_UP)
    calls = f"{row.priced_calls}+{row.unpriced_calls}?" if row.unpriced_calls else str(row.priced_calls)
    return [
        str(row.tokens.input),
        str(row.tokens.cached),
        f"{share}%",
        str(row.tokens.output),
        calls,
        dollars(row.cost_usd),
    ]


def dollars(cost: Decimal | None) -> str:
    if cost is None:
        return "n/a"
    rounded = cost.quantize(_MILLIONTH, ROUND_HALF_UP)
    return "<0.000001" if cost and not rounded else f"{rounded:f}"


def _notes(total: CostRow, invalid: int) -> list[str]:
    notes = []
    if unlisted := total.unpriced_calls - invalid:
        notes.append(f"Note: {unlisted} model call(s) had no registry pricing and are excluded from the cost above.")
    if invalid:
        notes.append(
            f"Note: {invalid} model call(s) recorded impossible usage and are excluded from the tokens and cost above."
        )
    return ["", *notes] if notes else []
