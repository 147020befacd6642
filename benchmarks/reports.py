"""Pricing beside genai-prices called once for each call, and a report's time against a run's size."""

import random
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

from genai_prices import calc_price
from harness import fresh_stack

from turnlog.operations.projections import LiveProjections
from turnlog.producers import EventLogWriter
from turnlog.projections.cost.pricing.prices import PriceBook
from turnlog.projections.cost.pricing.tariff import as_usage
from turnlog.projections.cost.usage import ModelCall, Tokens
from turnlog.readers import EventLog

MODELS = [
    ("openai", "gpt-4o-mini"),
    ("anthropic", "claude-sonnet-4-5"),
    ("google", "gemini-2.5-pro"),
    ("deepseek", "deepseek-chat"),
]


def calls(count):
    rng = random.Random(count)
    for _ in range(count):
        tokens_in, tokens_out = rng.randrange(400_000), rng.randrange(8000)
        tokens = Tokens(
            tokens_in, tokens_out, rng.randint(0, tokens_in // 2), rng.randint(0, tokens_in // 4), tokens_out // 3
        )
        yield *rng.choice(MODELS), datetime.fromtimestamp(rng.randrange(1_750_000_000, 1_790_000_000), UTC), tokens


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def pricing():
    sample, book = list(calls(100_000)), PriceBook()
    quoted = [(ModelCall(None, provider, model, tokens), moment) for provider, model, moment, tokens in sample]
    ours, our_s = timed(lambda: [book.quote(call, moment).cost for call, moment in quoted])
    theirs, their_s = timed(
        lambda: [
            calc_price(as_usage(tokens), model, provider_id=provider, genai_request_timestamp=moment).total_price
            for provider, model, moment, tokens in sample
        ]
    )
    assert ours == theirs
    print(f"\npricing 100,000 calls: {our_s:.2f} s")
    print(f"genai-prices, once a call: {their_s:.2f} s; our share {our_s / their_s:.3f}")


def report_times():
    with fresh_stack(workers=True), EventLogWriter() as writer, EventLog() as log:
        runs = {
            f"{count:,} calls, {others:,} other events": (count, others)
            for count, others in ((10_000, 0), (100_000, 0), (10_000, 200_000))
        }
        for run, (count, others) in runs.items():
            for number, (provider, model, moment, tokens) in enumerate(calls(count)):
                for _ in range(others // count):
                    writer.write("note", chat_id=run)
                response = {"text": "ok", "usage": {"inputTokens": tokens.input, "outputTokens": tokens.output}}
                payload = {
                    "stepPath": f"s{number % 50}",
                    "model": {"provider": provider, "modelId": model},
                    "response": response,
                }
                last = writer.write("harness.model.responded", payload, chat_id=run, created_at=moment)
            log.wait_for(run, last, timeout=300)
        with closing(LiveProjections(log.settings, 300)) as live:
            live.catch_up(["run"])
        for run, (count, _) in runs.items():
            report, seconds = min((timed(partial(log.report, run)) for _ in range(3)), key=lambda result: result[1])
            assert report.total.priced_calls == count
            print(f"report on {run}: {seconds:.2f} s")


if __name__ == "__main__":
    pricing()
    report_times()
