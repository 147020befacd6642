"""The price of a model call, from a user's own price file or else from genai-prices."""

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
    """A price file cannot be read, or is not a list of valid entries."""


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
        self.model = self.model.strip().lower()
        self.provider = (self.provider or "").strip().lower() or None

    @property
    def rates(self) -> dict[str, Decimal]:
        """The rates that the entry gives, by the names that genai-prices has for them."""
        fields = msgspec.structs.asdict(self)
        return {name: rate for name, rate in fields.items() if name.endswith("_mtok") and rate is not None}


def parse_price_file(text: str) -> list[OwnPrice]:
    """Return a price file's entries. It raises `PriceFileError` if one is not valid, or repeats another."""
    try:
        entries = msgspec.json.decode(text, type=list[OwnPrice])
    except msgspec.MsgspecError as error:
        if "start_date" in str(error):
            raise PriceFileError(f"{error}; write a date as year-month-day, like 2026-07-01") from None
        raise PriceFileError(f"{error}; it must be a JSON list of entries like {_EXAMPLE}") from None
    seen = set()
    for entry in entries:
        key = (entry.provider, entry.model, entry.start_date)
        if key in seen:
            raise PriceFileError(f"{entry.model} has two prices for the same provider and start_date")
        seen.add(key)
    return entries


class Quote(NamedTuple):
    """The cost of one call in dollars, or None if it cannot be priced."""

    cost: Decimal | None
    entry: str
    """The name of the price entry that matched or, if there is no cost, the reason."""


class _LinearPrice(NamedTuple):
    """A price that is linear in the tokens."""

    fixed: Decimal
    """The price of a call with no tokens."""
    rates: list[Decimal]
    """The price of one token of each kind, in the order of `Tokens`."""


class _Tariff:
    """One price entry, made quick to apply.

    genai-prices takes 200 microseconds a call. Within a tier its price is linear, so a few calls give the rates.
    """

    def __init__(self, price: ModelPrice, entry: str) -> None:
        self.price = price
        self.entry = entry
        rates = {name: rate for name, rate in vars(price).items() if rate is not None}
        # genai-prices gives 0 for a model that is billed by the second or the image, or has no rates. That is not free.
        has_token_rates = "input_mtok" in rates or "output_mtok" in rates
        is_free = not rates and "free" in entry
        self.prices_tokens = has_token_rates or is_free
        tiered = [rate for rate in rates.values() if isinstance(rate, TieredPrices)]
        self._tier_starts = sorted({tier.start for rate in tiered for tier in rate.tiers})
        self._lines: dict[int, _LinearPrice | None] = {}

    def cost(self, tokens: Tokens) -> Decimal:
        tier = bisect_left(self._tier_starts, tokens.input)
        if tier not in self._lines:
            self._lines[tier] = self._line(tier)
        line = self._lines[tier]
        if line is None:
            return self._ask(tokens)
        return sum(map(mul, line.rates, tokens), line.fixed)

    def _line(self, tier: int) -> _LinearPrice | None:
        """Measure a tier's rates by adding one token of each kind. Return None if the tier is too narrow for that."""
        tier_start = self._tier_starts[tier - 1] if tier else 0
        base = Tokens(input=tier_start + 1, output=1)
        if bisect_left(self._tier_starts, base.input + 1) != tier:
            return None
        at_base = self._ask(base)
        rates = []
        for kind, count in base._asdict().items():
            one_more = base._replace(**{kind: count + 1})
            rates.append(self._ask(one_more) - at_base)
        return _LinearPrice(fixed=at_base - sum(map(mul, rates, base)), rates=rates)

    def _ask(self, tokens: Tokens) -> Decimal:
        return self.price.calc_price(as_usage(tokens))["total_price"]


def as_usage(tokens: Tokens) -> Usage:
    """Return the tokens in the form that genai-prices takes."""
    return Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_reasoning_tokens=tokens.reasoning,
    )


class _Listing(NamedTuple):
    """All the prices that are known for one provider's model."""

    own: list[tuple[date, _Tariff]]
    """The user's own prices with their start dates, in order of precedence."""
    provider_id: str | None
    model: ModelInfo | None


class PriceBook:
    """Prices model calls. An entry of `own` that matches a call takes precedence over genai-prices."""

    def __init__(self, own: Sequence[OwnPrice] = ()) -> None:
        self._own = own
        self._listings: dict[tuple[str | None, str], _Listing] = {}
        self._tariffs: dict[tuple[str | None, int], _Tariff] = {}

    def quote(self, provider: str | None, model: str | None, moment: datetime, tokens: Tokens) -> Quote:
        """Return the cost of a call at the prices in force at `moment`, or the reason why it has none."""
        if not model:
            return Quote(None, "the call names no model")
        listing = self._listings.get((provider, model))
        if listing is None:
            if len(self._listings) > _MAX_LISTINGS:  # a worker keeps its book for ever
                self._listings.clear()
            listing = self._look_up(provider, model)
            self._listings[provider, model] = listing
        tariff = self._tariff_at(listing, moment)
        if tariff is None:
            return Quote(None, "no price for this model")
        if not tariff.prices_tokens:
            return Quote(None, f"{tariff.entry} has no price for tokens")
        try:
            return Quote(tariff.cost(tokens), tariff.entry)
        except ValueError as error:
            return Quote(None, f"{tariff.entry}: {error}")

    def _tariff_at(self, listing: _Listing, moment: datetime) -> _Tariff | None:
        for start_date, tariff in listing.own:
            if start_date <= moment.date():
                return tariff
        if listing.model is None:
            return None
        price = listing.model.get_prices(moment)
        key = (listing.provider_id, id(price))
        if key not in self._tariffs:
            self._tariffs[key] = _Tariff(price, f"genai-prices: {listing.provider_id}/{listing.model.id}")
        return self._tariffs[key]

    def _look_up(self, provider: str | None, model: str) -> _Listing:
        provider = (provider or "").lower() or None
        model = model.lower()
        provider_id, info = _find_in_genai_prices(provider, model)
        # An own price for gpt-4o-mini also covers gpt-4o-mini-2024-07-18, unless that has one too.
        models = (model, info.id.lower()) if info else (model,)
        providers = (None, provider, provider_id)
        matching = [each for each in self._own if each.model in models and each.provider in providers]
        matching.sort(key=lambda each: (each.model == model, each.provider is not None, each.start_date), reverse=True)
        own = [(each.start_date, _Tariff(ModelPrice(**each.rates), _name(each))) for each in matching]
        return _Listing(own, provider_id, info)


def _find_in_genai_prices(provider: str | None, model: str) -> tuple[str | None, ModelInfo | None]:
    """Return the provider's id and the model as genai-prices has them, or None for both."""
    provider_id = _PROVIDERS.get(provider or "", provider)
    try:
        found, info = get_snapshot().find_provider_model(model, None, provider_id, None)
    except LookupError:
        return None, None
    return found.id, info


def _name(price: OwnPrice) -> str:
    since = "" if price.start_date == date.min else f" from {price.start_date}"
    return f"price file: {price.provider or '*'}/{price.model}{since}"
