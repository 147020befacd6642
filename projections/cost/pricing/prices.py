"""The price of a model call, from a user's own price file or else from genai-prices."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import msgspec
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, StartDateConstraint, TimeOfDateConstraint

from turnlog.conversations.usage.spellings import tier_of
from turnlog.projections.cost.pricing.models import Match, find_model, names_to_try
from turnlog.projections.cost.pricing.tariff import Tariff, as_usage, band_starts
from turnlog.projections.cost.usage import IMPOSSIBLE_USAGE, NO_PRICE, ModelCall, Tokens
from turnlog.schemas import TurnlogError

_MAX_LISTINGS = 2000
_SECONDS_PER_DAY = 86_400
_MAX_NAME_CHARS = 256
_TIERS_AT_THE_DEFAULT_PRICE = {("groq", "flex")}
# The ordinary rates of these entries cover the detail. Each pair is a part of the entry's name, and the detail.
_IN_BASE_RATES = (
    ("google/gemini", "audioInputTokens"),
    ("-tts", "audioOutputTokens"),
    ("-image", "imageOutputTokens"),
)
# These bill a prompt that was grounded by a search, however many queries it took.
_ONE_SEARCH_A_CALL = ("gemini-1", "gemini-2")
_A_LARGE_TOTAL = "The usage is a total, so a call in it that had a long context would have cost more than is shown."
_EXAMPLE = '{"model": "m", "input_mtok": 0.15, "output_mtok": 0.6, "start_date": "2026-07-01"}'


class PriceFileError(TurnlogError):
    """A price file cannot be read, or is not a list of valid entries."""


class OwnPrice(msgspec.Struct, forbid_unknown_fields=True):
    """An entry of a price file, in dollars per million tokens or per thousand searches."""

    model: str
    input_mtok: Decimal
    output_mtok: Decimal
    cache_read_mtok: Decimal | None = None
    cache_write_mtok: Decimal | None = None
    provider: str | None = None
    start_date: date = date.min
    service_tier: str = ""
    cache_write_1h_mtok: Decimal | None = None
    input_audio_mtok: Decimal | None = None
    output_audio_mtok: Decimal | None = None
    cache_audio_read_mtok: Decimal | None = None
    input_image_mtok: Decimal | None = None
    output_image_mtok: Decimal | None = None
    cache_image_read_mtok: Decimal | None = None
    input_video_mtok: Decimal | None = None
    output_video_mtok: Decimal | None = None
    web_searches_kcount: Decimal | None = None
    storage_searches_kcount: Decimal | None = None

    def __post_init__(self) -> None:
        if any(not rate.is_finite() or rate < 0 for rate in self.rates.values()):
            raise ValueError("a price must be a number that is not negative")
        self.model = self.model.strip().lower()
        self.provider = (self.provider or "").strip().lower() or None
        self.service_tier = tier_of(self.service_tier)
        # genai-prices refuses rates that leave a case open, such as those for audio and the cache, but not for both.
        ModelPrice(**self.rates).calc_price(as_usage(Tokens()))

    @property
    def rates(self) -> dict[str, Decimal]:
        """The rates that the entry gives, by the names that genai-prices has for them."""
        fields = msgspec.structs.asdict(self)
        return {name: rate for name, rate in fields.items() if isinstance(rate, Decimal)}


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
        key = (entry.provider, entry.model, entry.service_tier, entry.start_date)
        if key in seen:
            raise PriceFileError(f"{entry.model} has two prices for the same provider, service_tier and start_date")
        seen.add(key)
    return entries


class Quote(NamedTuple):
    """The cost of one call in dollars, or None if it cannot be priced."""

    cost: Decimal | None
    entry: str
    """The name of the price entry that matched or, if there is no cost, the reason."""
    note: str | None = None
    """A sentence on why the cost may be wrong."""


class _Listing(NamedTuple):
    """All the prices that are known for one provider's model in one service tier."""

    own: list[tuple[date, Tariff]]
    """The user's own prices with their start dates, in order of precedence."""
    match: Match
    tier: str
    is_known: bool
    """Whether the model has a price in any tier."""


class PriceBook:
    """Prices model calls. An entry of `own` that matches a call takes precedence over genai-prices."""

    def __init__(self, own: Sequence[OwnPrice] = ()) -> None:
        self._own = [(each, Tariff(ModelPrice(**each.rates), _name(each))) for each in own]
        # A worker keeps its book for ever, so what senders choose is bounded in number and in length.
        self._listings: dict[tuple[str, ...], _Listing] = {}
        self._tariffs: dict[tuple[object, ...], Tariff] = {}

    def quote(self, call: ModelCall, moment: datetime) -> Quote:
        """Return the cost of a call at the prices in force at `moment`, or the reason why it has none."""
        if call.problem:
            return Quote(None, IMPOSSIBLE_USAGE if call.has_usage else call.problem)
        if not call.model and not call.requested_model:
            return Quote(None, "the call names no model")
        if len(call.model or "") > _MAX_NAME_CHARS:
            return Quote(None, NO_PRICE)
        listing = self._listing(_names_of(call))
        tariff = self._tariff_at(listing, moment)
        if tariff is None and listing.is_known and listing.tier:
            return Quote(None, f"no price for this model in the service tier {listing.tier}")
        if tariff is None:
            return Quote(None, NO_PRICE)
        if "webSearches" in call.details and listing.match.name.startswith(_ONE_SEARCH_A_CALL):
            searches = min(call.details["webSearches"], call.calls)
            call = call._replace(details={**call.details, "webSearches": searches})
        try:
            cost = tariff.cost(call)
        except ValueError as error:
            return Quote(None, str(error))
        return Quote(cost, tariff.entry, _A_LARGE_TOTAL if tariff.may_hide_a_long_call(call) else None)

    def has_looked_up(self, call: ModelCall) -> bool:
        """Tell whether the book remembers the call's model, so that a quote is quick."""
        return _names_of(call) in self._listings

    def _listing(self, names: tuple[str, ...]) -> _Listing:
        listing = self._listings.get(names)
        if listing is None:
            if len(self._listings) >= _MAX_LISTINGS:
                self._listings.clear()
            listing = self._look_up(*names)
            self._listings[names] = listing
        return listing

    def _tariff_at(self, listing: _Listing, moment: datetime) -> Tariff | None:
        for start_date, tariff in listing.own:
            if start_date <= moment.date():
                return tariff
        provider, _, model = listing.match
        if provider is None or model is None:
            return None
        price = _price_in_tier(provider, model, listing.tier, moment) if listing.tier else model.get_prices(moment)
        if price is None:
            return None
        # A tier's price is a new object each time, but its rates are not.
        identity = tuple(map(id, vars(price).values())) if listing.tier else id(price)
        key = (provider.id, model.id, listing.tier, identity)
        if key not in self._tariffs:
            entry = f"genai-prices: {provider.id}/{model.id}{_in_tier(listing.tier)}"
            in_base_rates = [detail for part, detail in _IN_BASE_RATES if part in entry]
            self._tariffs[key] = Tariff(price, entry, in_base_rates)
        return self._tariffs[key]

    def _look_up(self, provider: str, answered: str, requested: str, server: str, tier: str) -> _Listing:
        provider = provider.strip().lower()
        for name in names_to_try(answered.strip().lower(), requested.strip().lower()):
            listing = self._listing_of(provider, name, find_model(provider, name, server.lower()), tier)
            if listing.is_known:
                return listing
        return _Listing([], Match(None, answered), tier, is_known=False)

    def _listing_of(self, provider: str, name: str, match: Match, tier: str) -> _Listing:
        provider_id = match.provider.id if match.provider else None
        if (provider_id, tier) in _TIERS_AT_THE_DEFAULT_PRICE:
            tier = ""
        # An own price for gpt-4o-mini also covers gpt-4o-mini-2024-07-18, unless that has one too.
        models = (name, match.name, match.model and match.model.id.lower())
        providers = (None, provider, provider.partition(".")[0], provider_id)

        def precedence(pair: tuple[OwnPrice, Tariff]) -> tuple[int, bool, date]:
            price = pair[0]
            return -models.index(price.model), price.provider is not None, price.start_date

        matching = [(each, tariff) for each, tariff in self._own if each.model in models and each.provider in providers]
        matching.sort(key=precedence, reverse=True)
        own = [(each.start_date, tariff) for each, tariff in matching if each.service_tier == tier]
        return _Listing(own, match, tier, is_known=bool(matching or match.model))


class PriceSteps(NamedTuple):
    """Where the rates of any model change within a day. Calls between the same steps can be priced as their sum."""

    input_tokens: list[int]
    """A call with more input than one of these may have other rates."""
    seconds_of_day: list[int]
    """So may a call at or after one of these times, in UTC."""


@cache
def price_steps() -> PriceSteps:
    """Return the steps of all of genai-prices. A user's own prices have none."""
    lengths: set[int] = set()
    times: set[time] = set()
    for model in (model for provider in get_snapshot().providers for model in provider.models):
        conditional = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
        prices = [each.prices for each in conditional]
        if isinstance(model.prices, ModelPrice):
            prices.append(model.prices)
        lengths.update(*map(band_starts, prices))
        for each in conditional:
            if isinstance(each.constraint, TimeOfDateConstraint):
                times |= {each.constraint.start_time, each.constraint.end_time}
    return PriceSteps(sorted(lengths), sorted(set(map(_second_of_day, times))))


def _second_of_day(time_of_day: time) -> int:
    on_first_day = datetime.combine(date(1970, 1, 1), time_of_day, time_of_day.tzinfo or UTC)
    return int(on_first_day.timestamp()) % _SECONDS_PER_DAY


def _names_of(call: ModelCall) -> tuple[str, ...]:
    names = (call.provider, call.model, call.requested_model, call.server, call.service_tier)
    return tuple([(name or "")[:_MAX_NAME_CHARS] for name in names])


def _price_in_tier(provider: Provider, model: ModelInfo, tier: str, moment: datetime) -> ModelPrice | None:
    """Return a model's price in a service tier, or None if genai-prices has none."""
    variants = [each for each in model.price_variants or () if list(each.when.values()) == [tier]]
    # A reseller has the maker's default rates, but not its tiers.
    if not variants or not any(each is model for each in provider.models):
        return None
    constraints = [each.constraint for each in variants]
    first_day = min(each.start_date if isinstance(each, StartDateConstraint) else date.min for each in constraints)
    # genai-prices dates a tier from the day on which it was listed. It holds before, while the default price does.
    listed = max(moment, datetime.combine(first_day, time(), UTC))
    if model.get_prices(listed) != model.get_prices(moment):
        return None
    return model.get_prices(listed, variants[0].when)


def _in_tier(tier: str) -> str:
    return f" ({tier})" if tier else ""


def _name(price: OwnPrice) -> str:
    since = "" if price.start_date == date.min else f" from {price.start_date}"
    return f"price file: {price.provider or '*'}/{price.model}{_in_tier(price.service_tier)}{since}"
