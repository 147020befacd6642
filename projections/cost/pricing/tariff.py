"""One price entry, made quick to apply."""

from bisect import bisect_left
from collections.abc import Container, Mapping
from decimal import Decimal
from operator import mul
from typing import NamedTuple

from genai_prices import Usage
from genai_prices.types import ModelPrice, TieredPrices

from turnlog.projections.cost.usage import ModelCall, Tokens


class Unit(NamedTuple):
    """What genai-prices calls a detail of the usage and its rate."""

    name: str
    rate: str
    is_like_text: bool = False
    """Whether a model that has no such rate bills these tokens as any others."""


UNITS = {
    "cacheWrite1hInputTokens": Unit("cache_write_1h_tokens", "cache_write_1h_mtok"),
    "audioInputTokens": Unit("input_audio_tokens", "input_audio_mtok"),
    "audioOutputTokens": Unit("output_audio_tokens", "output_audio_mtok"),
    "cachedAudioInputTokens": Unit("cache_audio_read_tokens", "cache_audio_read_mtok", is_like_text=True),
    "imageInputTokens": Unit("input_image_tokens", "input_image_mtok", is_like_text=True),
    "imageOutputTokens": Unit("output_image_tokens", "output_image_mtok"),
    "cachedImageInputTokens": Unit("cache_image_read_tokens", "cache_image_read_mtok", is_like_text=True),
    "videoInputTokens": Unit("input_video_tokens", "input_video_mtok", is_like_text=True),
    "videoOutputTokens": Unit("output_video_tokens", "output_video_mtok"),
    "webSearches": Unit("web_searches", "web_searches_kcount"),
    "fileSearches": Unit("storage_searches", "storage_searches_kcount"),
}
"""The unit of each of `DETAIL_FIELDS`."""
_CACHED_PARTS = {"audioInputTokens": "cachedAudioInputTokens", "imageInputTokens": "cachedImageInputTokens"}

# Rates are measured from a call in which every count can grow by one and still fit inside its whole.
_PROBE = Tokens(input=100, output=100, cached=10, cache_write=10, reasoning=1)
_PROBE_DETAILS = dict.fromkeys(UNITS, 1) | dict.fromkeys(_CACHED_PARTS, 10)


class _LinearPrice(NamedTuple):
    """A price that is linear in the counts."""

    fixed: Decimal
    """The price of a call with no tokens."""
    rates: list[Decimal]
    """What one token of each kind adds, in the order of `Tokens`."""
    detail_rates: dict[str, Decimal]


class Tariff:
    """Applies one price entry.

    genai-prices takes 200 microseconds a call. Between two context lengths at which the rates change, its price is
    linear, so a few calls give the rates. `in_base_rates` names the details that need no rate of their own here.
    """

    def __init__(self, price: ModelPrice, entry: str, in_base_rates: Container[str] = ()) -> None:
        self.entry = entry
        self._price = price
        rates = {name: rate for name, rate in vars(price).items() if rate is not None}
        # genai-prices gives 0 for a model that is billed by the second or the image, or has no rates. That is not free.
        self._is_free = not rates and "free" in entry
        self._prices_tokens = "input_mtok" in rates or "output_mtok" in rates
        self._missing_rates = {
            field: unit.rate
            for field, unit in UNITS.items()
            if unit.rate not in rates and not unit.is_like_text and field not in in_base_rates
        }
        self._band_starts = band_starts(price)
        self._lines: dict[int, _LinearPrice] = {}

    def cost(self, call: ModelCall) -> Decimal:
        """Return a call's cost. It raises `ValueError`, with the reason, if the entry lacks a rate that it needs."""
        if self._is_free:
            return Decimal(0)
        if not self._prices_tokens:
            raise ValueError(f"{self.entry} has no price for tokens")
        line = self._line(self._band_of(call))
        cost = sum(map(mul, line.rates, call.tokens), line.fixed * call.calls)
        for field, count in _with_cached_parts(call).items():
            if field in self._missing_rates:
                raise ValueError(f"{self.entry} has no {self._missing_rates[field]}")
            cost += line.detail_rates[field] * count
        return cost

    def may_hide_a_long_call(self, call: ModelCall) -> bool:
        """Tell whether a total is so large that one of its calls could have been billed at a higher rate."""
        return call.is_total and bisect_left(self._band_starts, call.tokens.input) > self._band_of(call)

    def _band_of(self, call: ModelCall) -> int:
        if call.is_total and call.calls == 1:
            return 0
        return bisect_left(self._band_starts, call.tokens.input // call.calls)

    def _line(self, band: int) -> _LinearPrice:
        if band not in self._lines:
            self._lines[band] = self._measure(self._band_starts[band - 1] if band else 0)
        return self._lines[band]

    def _measure(self, band_start: int) -> _LinearPrice:
        """Find a band's rates by adding one to each count."""
        base = _PROBE._replace(input=band_start + _PROBE.input)
        at_base = self._ask(base, _PROBE_DETAILS)
        rates = [
            self._ask(base._replace(**{kind: count + 1}), _PROBE_DETAILS) - at_base
            for kind, count in base._asdict().items()
        ]
        detail_rates = {
            field: self._ask(base, _PROBE_DETAILS | {field: count + 1}) - at_base
            for field, count in _PROBE_DETAILS.items()
        }
        of_details = sum(detail_rates[field] * count for field, count in _PROBE_DETAILS.items())
        return _LinearPrice(at_base - sum(map(mul, rates, base)) - of_details, rates, detail_rates)

    def _ask(self, tokens: Tokens, details: Mapping[str, int]) -> Decimal:
        return self._price.calc_price(as_usage(tokens, details))["total_price"]


def band_starts(price: ModelPrice) -> list[int]:
    """Return the context lengths above which a price has other rates, in order."""
    tiered = [rate for rate in vars(price).values() if isinstance(rate, TieredPrices)]
    return sorted({tier.start for rate in tiered for tier in rate.tiers})


def _with_cached_parts(call: ModelCall) -> Mapping[str, int]:
    """Return a call's details. Audio or images that do not fit in the input that was not cached were cached."""
    if not call.details:
        return call.details
    details = dict(call.details)
    uncached = call.tokens.input - call.tokens.cached
    for whole, part in _CACHED_PARTS.items():
        details[part] = max(details.get(part, 0), details.get(whole, 0) - uncached)
    return details


def as_usage(tokens: Tokens, details: Mapping[str, int] | None = None) -> Usage:
    """Return the counts in the form that genai-prices takes."""
    return Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_reasoning_tokens=tokens.reasoning,
        **{UNITS[field].name: count for field, count in (details or {}).items()},
    )
