"""Prices: genai-prices's, under a user's own."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from operator import mul
from typing import NamedTuple

import msgspec
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from turnlog.projections.cost.usage import Tokens
from turnlog.schemas import TurnlogError

# OpenTelemetry's names that genai-prices lacks, or takes for another provider's.
_PROVIDERS = {"gcp.gen_ai": "google", "azure.ai.inference": "azure", "azure.ai.openai": "azure", "x_ai": "x-ai"}
_MAX_LISTINGS = 10_000
_EXAMPLE = '{"model": "m", "input_mtok": 0.15, "output_mtok": 0.6, "start_date": "2026-07-01"}'


class PriceFileError(TurnlogError):
    pass


class OwnPrice(msgspec.Struct, forbid_unknown_fields=True):
    """An entry of a price file, in dollars per million tokens."""

    model: str
    input_mtok: Decimal
    output_mtok: Decimal
    cache_read_mtok: Decimal | None = None
    cache_write_mtok: Decimal | None = None
    provider: str | None = None
    start_date: date = date.min

    def __post_init__(self) -> None:
        if any(not rate.is_finite() or rate < 0 for rate in self.rates.values()):
            raise ValueError("a price must be a number that is not negative")
        self.model, self.provider = self.model.strip().lower(), (self.provider or "").strip().lower() or None

    @property
    def rates(self) -> dict[str, Decimal]:
        fields = msgspec.structs.asdict(self)
        return {name: rate for name, rate in fields.items() if name.endswith("_mtok") and rate is not None}


def parse_price_file(text: str) -> list[OwnPrice]:
    try:
        entries = msgspec.json.decode(text, type=list[OwnPrice])
    except msgspec.MsgspecError as error:
        if "start_date" in str(error):
            raise PriceFileError(f"{error}; write a date as year-month-day, like 2026-07-01") from None
        raise PriceFileError(f"{error}; it must be a JSON list of entries like {_EXAMPLE}") from None
    seen = set()
    for entry in entries:
        if (key := (entry.provider, entry.model, entry.start_date)) in seen:
            raise PriceFileError(f"{entry.model} has two prices for the same provider and start_date")
        seen.add(key)
    return entries


class Quote(NamedTuple):
    cost: Decimal | None
    entry: str
    """The price entry that matched; with no cost, why none did."""


class _Tariff:
    """genai-prices takes 200 microseconds a call. Within a tier its price is linear, so a few calls give the rates."""

    def __init__(self, price: ModelPrice, entry: str) -> None:
        self.price, self.entry = price, entry
        rates = {name: rate for name, rate in vars(price).items() if rate is not None}
        # Its 0 for a model that is billed by the second or the image, or has no rates, does not mean free.
        self.prices_tokens = bool(rates.keys() & {"input_mtok", "output_mtok"}) or (not rates and "free" in entry)
        self._tier_starts = sorted(
            {tier.start for rate in rates.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
        )
        self._lines: dict[int, tuple[Decimal, list[Decimal]] | None] = {}

    def cost(self, tokens: Tokens) -> Decimal:
        tier = bisect_left(self._tier_starts, tokens.input)
        if tier not in self._lines:
            self._lines[tier] = self._line(tier)
        if (line := self._lines[tier]) is None:
            return self._ask(tokens)
        return sum(map(mul, line[1], tokens), line[0])

    def _line(self, tier: int) -> tuple[Decimal, list[Decimal]] | None:
        """The price of a call with no tokens, and the rate of each kind of token."""
        base = Tokens(input=self._tier_starts[tier - 1] + 1 if tier else 1, output=1)
        if bisect_left(self._tier_starts, base.input + 1) != tier:
            return None
        at_base = self._ask(base)
        rates = [self._ask(base._replace(**{kind: getattr(base, kind) + 1})) - at_base for kind in Tokens._fields]
        return at_base - sum(map(mul, rates, base)), rates

    def _ask(self, tokens: Tokens) -> Decimal:
        return self.price.calc_price(as_usage(tokens))["total_price"]


def as_usage(tokens: Tokens) -> Usage:
    return Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_reasoning_tokens=tokens.reasoning,
    )


class _Listing(NamedTuple):
    own: list[tuple[date, _Tariff]]
    """The one that counts comes first."""
    provider_id: str | None
    model: ModelInfo | None


class PriceBook:
    def __init__(self, own: Sequence[OwnPrice] = ()) -> None:
        self._own = own
        self._listings: dict[tuple[str | None, str], _Listing] = {}
        self._tariffs: dict[tuple[str | None, int], _Tariff] = {}

    def quote(self, provider: str | None, model: str | None, moment: datetime, tokens: Tokens) -> Quote:
        if not model:
            return Quote(None, "the call names no model")
        if (listing := self._listings.get((provider, model))) is None:
            if len(self._listings) > _MAX_LISTINGS:  # a worker keeps its book for ever
                self._listings.clear()
            listing = self._listings[provider, model] = self._look_up(provider, model)
        tariff = next((each for start, each in listing.own if start <= moment.date()), None) or self._listed(
            listing, moment
        )
        if tariff is None:
            return Quote(None, "no price for this model")
        if not tariff.prices_tokens:
            return Quote(None, f"{tariff.entry} has no price for tokens")
        try:
            return Quote(tariff.cost(tokens), tariff.entry)
        except ValueError as error:
            return Quote(None, f"{tariff.entry}: {error}")

    def _listed(self, listing: _Listing, moment: datetime) -> _Tariff | None:
        if listing.model is None:
            return None
        price = listing.model.get_prices(moment)
        if (key := (listing.provider_id, id(price))) not in self._tariffs:
            self._tariffs[key] = _Tariff(price, f"genai-prices: {listing.provider_id}/{listing.model.id}")
        return self._tariffs[key]

    def _look_up(self, provider: str | None, model: str) -> _Listing:
        provider, model = (provider or "").lower() or None, model.lower()
        try:
            found, info = get_snapshot().find_provider_model(
                model, None, _PROVIDERS.get(provider or "", provider), None
            )
        except LookupError:
            provider_id, info = None, None
        else:
            provider_id = found.id
        # An own price for gpt-4o-mini also covers gpt-4o-mini-2024-07-18, unless that has one too.
        models, providers = (model, info and info.id.lower()), (None, provider, provider_id)
        own = sorted(
            (each for each in self._own if each.model in models and each.provider in providers),
            key=lambda each: (each.model == model, each.provider is not None, each.start_date),
            reverse=True,
        )
        return _Listing(
            [(each.start_date, _Tariff(ModelPrice(**each.rates), _name(each))) for each in own], provider_id, info
        )


def _name(price: OwnPrice) -> str:
    since = "" if price.start_date == date.min else f" from {price.start_date}"
    return f"price file: {price.provider or '*'}/{price.model}{since}"
