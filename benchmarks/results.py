"""Figures: printed as a table, and gathered in build/benchmarks.json."""

import json
import statistics
from pathlib import Path

FILE = Path(__file__).parents[1] / "build/benchmarks.json"


class Section:
    def __init__(self, title):
        self._title, self._figures = title, {}

    def add(self, measure, value):
        """Once for each run."""
        self._figures.setdefault(measure, []).append(value)

    def median(self, measure):
        return statistics.median(self._figures[measure])

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error:
            return
        print(f"\n{self._title}")
        for measure, values in self._figures.items():
            low, middle, high = map(_rounded, (min(values), self.median(measure), max(values)))
            print(f"  {measure:<62}{middle:>10}" + (f"  ({low} to {high})" if len(values) > 1 else ""), flush=True)
        gathered = json.loads(FILE.read_text()) if FILE.exists() else {}
        gathered[self._title] = {
            measure: {"median": self.median(measure), "runs": values} for measure, values in self._figures.items()
        }
        FILE.write_text(json.dumps(gathered, indent=1))


def _rounded(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[-1]
