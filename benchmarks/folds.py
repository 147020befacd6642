"""Whether a fold's time per row stays the same as a chat grows tenfold."""

import gc
import time

from turnlog.projections import fold, hydrate_from_events, messages, tool_calls
from turnlog.schemas import Row


def one_long_message(count):
    return [Row.of("content.delta", {"messageId": "m", "delta": "wörd 🦆 "}, n + 1) for n in range(count)]


def many_tool_calls(count):
    types, payload = ("tool.started", "tool.completed"), {"toolName": "search", "args": {"q": "x"}, "result": [1, 2]}
    return [Row.of(types[n % 2], payload, n + 1, tool_call_id=f"call-{n // 2}") for n in range(2 * count)]


def microseconds_per_row(make_rows, count, run):
    best = float("inf")
    for _ in range(3):
        rows = make_rows(count)
        gc.collect()
        start = time.perf_counter()
        run(rows)
        best = min(best, time.perf_counter() - start)
    return 1e6 * best / len(rows)


def main():
    print("\nfolds: microseconds a row, best of 3")
    for label, make_rows, count, run in (
        ("deltas of one message", one_long_message, 100_000, lambda rows: fold(messages, rows)),
        ("tool calls", many_tool_calls, 50_000, lambda rows: fold(tool_calls, rows)),
        ("tool calls, hydrated", many_tool_calls, 50_000, hydrate_from_events),
    ):
        small, large = (microseconds_per_row(make_rows, size, run) for size in (count // 10, count))
        print(f"{label:<24}{count // 10:>7,}: {small:4.1f}   {count:>7,}: {large:4.1f}   ratio {large / small:.2f}")


if __name__ == "__main__":
    main()
