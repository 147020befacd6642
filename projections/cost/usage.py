"""The facts of a model call that its price depends on, as its `harness.model.responded` row records them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from turnlog.conversations.fields import Json, objects_at
from turnlog.conversations.usage import read_usage, usage_of_response
from turnlog.conversations.usage.spellings import tier_of
from turnlog.projections.fields import mapping, text
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_FAILED

USAGE_FIELDS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens", "reasoningTokens")
"""The fields of a payload's `usage`, in the order of `Tokens`."""
DETAIL_FIELDS = {
    "cacheWrite1hInputTokens": "cacheWriteInputTokens",
    "audioInputTokens": "inputTokens",
    "audioOutputTokens": "outputTokens",
    "cachedAudioInputTokens": "cachedInputTokens",
    "imageInputTokens": "inputTokens",
    "imageOutputTokens": "outputTokens",
    "cachedImageInputTokens": "cachedInputTokens",
    "videoInputTokens": "inputTokens",
    "videoOutputTokens": "outputTokens",
    "webSearches": None,
    "fileSearches": None,
}
"""The other counts that have rates of their own, each with the count that it is a part of."""
NO_PRICE = "no price for this model"
IMPOSSIBLE_USAGE = "impossible usage"
"""These are the two commonest reasons why a call is unpriced."""
_REQUIRED_FIELDS = ("inputTokens", "outputTokens")
_PLAIN_FIELDS = frozenset(USAGE_FIELDS)
_REASON_APART = ("gemini", "grok")
# The longest real ones are the ARNs of Bedrock.
_MAX_NAME_CHARS = 2048
_MAX_TOKENS = 10**15
_NO_DETAILS: Mapping[str, int] = MappingProxyType({})


class Tokens(NamedTuple):
    """Counts of tokens. Cached and cache-write tokens are part of the input, and reasoning tokens of the output."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0


class ModelCall(NamedTuple):
    """The facts of one model call that its price depends on, and the step that made it."""

    step_path: str | None
    provider: str | None
    model: str | None
    tokens: Tokens
    problem: str | None = None
    """The reason why the call's usage is missing or impossible, if it is. The tokens are then all 0."""
    has_usage: bool = True
    response_id: str | None = None
    requested_model: str | None = None
    server: str | None = None
    """The host or the URL that the call was sent to."""
    service_tier: str = ""
    """This is empty for the default tier."""
    details: Mapping[str, int] = _NO_DETAILS
    """Those counts of `DETAIL_FIELDS` that are not 0."""
    calls: int = 1
    """The number of calls that the usage is known to cover."""
    is_total: bool = False
    """Whether the usage may be the sum of several calls."""
    notes: tuple[str, ...] = ()
    """Sentences for the report, on why the price may be wrong."""
    consulted: tuple["ModelCall", ...] = ()
    """The calls to other models that the provider made for this one. `tokens` leaves them out."""


def model_call(row: Row) -> ModelCall | None:
    """Return the call that a `harness.model.responded` row records.

    It returns None for a call that a fork has inherited, because the run that made the call has paid for it.
    Given a `harness.model.failed` row, it returns a call without usage if that may have been billed, or else None.
    """
    payload = row.payload
    if "inheritedFrom" in payload:
        return None
    no_usage = text(payload.get("noUsage")) or "the call reported no usage"
    if row.event_type == MODEL_FAILED:
        if not payload.get("cancelled") and not payload.get("mayBeBilled"):
            return None
        no_usage = "the call was cancelled or broke off, and may have been billed"
    model = mapping(payload.get("model"))
    response = mapping(payload.get("response"))
    recorded = response.get("usage") or usage_of_response(response)
    usage = _in_our_names(recorded)
    if "totalTokens" in usage:
        usage = _with_unreported_reasoning(usage, text(model.get("modelId")) or "")
    tokens, details, problem = _counts_in(usage)
    if not recorded:
        problem = no_usage
    total_of = payload.get("totalOf", _is_an_agui_total(payload, recorded))
    tier = usage.get("serviceTier") or response.get("serviceTier") or response.get("service_tier")
    call = ModelCall(
        step_path=text(payload.get("stepPath")) or None,
        provider=_cut(text(model.get("provider"))),
        model=_cut(_said_once(text(model.get("modelId")))),
        tokens=tokens,
        problem=problem,
        has_usage=bool(recorded),
        response_id=text(payload.get("responseId")) or None,
        requested_model=text(model.get("requestedModelId")),
        server=text(model.get("server")),
        service_tier=tier_of(tier) if tier else "",
        details=details,
        calls=max(total_of, 1) if type(total_of) is int else 1,
        is_total=total_of is True or (type(total_of) is int and total_of > 1),
        notes=_notes(payload, usage, tokens),
    )
    if "otherModels" not in usage:
        return call
    return call._replace(consulted=tuple(_consulted(call, each) for each in objects_at(usage, "otherModels")))


def tokens_of(usage: object) -> tuple[Tokens, str | None]:
    """Return the tokens in a payload's `usage` and None, or zero tokens and the reason why the usage is impossible."""
    tokens, _, problem = _counts_in(_in_our_names(usage))
    return tokens, problem


def _in_our_names(recorded: object) -> Json:
    usage = mapping(recorded)
    if usage.keys() <= _PLAIN_FIELDS:
        return usage
    return dict(read_usage(usage) or usage)


def _with_unreported_reasoning(usage: Json, model_id: str) -> Json:
    """Some models count reasoning in their total alone, and an instrumentation may not report it apart."""
    counts = [usage.get(name) for name in ("totalTokens", "inputTokens", "outputTokens")]
    reasons_apart = any(family in model_id.lower() for family in _REASON_APART)
    if not reasons_apart or usage.get("reasoningTokens") or any(type(count) is not int for count in counts):
        return usage
    reasoning = max(usage["totalTokens"] - usage["inputTokens"] - usage["outputTokens"], 0)
    return usage | {"outputTokens": usage["outputTokens"] + reasoning, "reasoningTokens": reasoning}


def _counts_in(usage: Json) -> tuple[Tokens, Mapping[str, int], str | None]:
    """Return the tokens, the details and None, or no counts and the reason why they are impossible."""
    try:
        tokens = Tokens._make([_count(usage, name) for name in USAGE_FIELDS])
        details = {name: _count(usage, name) for name in usage if name in DETAIL_FIELDS}
        _check_parts(tokens, details)
    except ValueError as error:
        return Tokens(), _NO_DETAILS, str(error)
    return tokens, details, None


def _count(usage: Json, name: str) -> int:
    count = usage.get(name)
    if count is None:
        if name in _REQUIRED_FIELDS:
            raise ValueError(f"{name} is missing")
        return 0
    if type(count) is float and count.is_integer():
        count = int(count)
    if type(count) is not int or not 0 <= count <= _MAX_TOKENS:
        raise ValueError(f"{name} is {count!r:.40}")
    return count


def _check_parts(tokens: Tokens, details: Mapping[str, int]) -> None:
    cached = tokens.cached + tokens.cache_write
    if cached > tokens.input:
        raise ValueError(f"{cached} cached tokens exceed the {tokens.input} input tokens")
    if tokens.reasoning > tokens.output:
        raise ValueError(f"{tokens.reasoning} reasoning tokens exceed the {tokens.output} output tokens")
    for name, count in details.items():
        whole = DETAIL_FIELDS[name]
        if whole and count > tokens[USAGE_FIELDS.index(whole)]:
            raise ValueError(f"{name} is {count}, which exceeds {whole}")


def _notes(payload: Json, usage: Json, tokens: Tokens) -> tuple[str, ...]:
    notes = []
    if warning := text(payload.get("warning")):
        notes.append(warning)
    if unknown := mapping(usage.get("unknown")):
        notes.append(f"The usage has fields that turnlog does not understand or price: {', '.join(sorted(unknown))}.")
    total = usage.get("totalTokens")
    if type(total) is int and total > tokens.input + tokens.output > 0:
        notes.append("The usage's total exceeds its input and output, and the tokens between them are not priced.")
    return tuple(notes)


def _consulted(call: ModelCall, other: Json) -> ModelCall:
    tokens, details, problem = _counts_in(mapping(other.get("usage")))
    model = _cut(text(other.get("modelId")))
    return ModelCall(call.step_path, call.provider, model, tokens, problem, server=call.server, details=details)


def _is_an_agui_total(payload: Json, usage: Any) -> bool:
    """Tell whether a payload is made of one entry of an AG-UI run's `usage`, which sums the calls to one model."""
    if not isinstance(usage, dict) or "model" not in usage:
        return False
    return payload.get("model") == {"provider": usage.get("provider"), "modelId": usage["model"]}


def _cut(name: str | None) -> str | None:
    """Cut a name that no real model or provider has, since a report holds and repeats each distinct one."""
    if name and len(name) > _MAX_NAME_CHARS:
        return name[:_MAX_NAME_CHARS] + "…"
    return name


def _said_once(model: str | None) -> str | None:
    """Return a model's id without the repeats that come of joining the chunks of a stream."""
    if not model:
        return model
    once = model[: (model + model).find(model, 1)]
    return once if "-" in once or not once.isalpha() else model
