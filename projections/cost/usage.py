"""The tokens of a model call, as its `harness.model.responded` row records them."""

from typing import NamedTuple

from turnlog.projections.fields import mapping, text
from turnlog.schemas import Row

USAGE_FIELDS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens", "reasoningTokens")
"""The fields of a payload's `usage`, in the order of `Tokens`."""
_REQUIRED_FIELDS = ("inputTokens", "outputTokens")
_MAX_TOKENS = 10**15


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
    problem: str | None
    """The reason why the call's usage is impossible, if it is. The tokens are then all 0."""


def model_call(row: Row) -> ModelCall | None:
    """Return the call that a `harness.model.responded` row records.

    It returns None for a call that a fork has inherited, because the run that made the call has paid for it.
    """
    payload = row.payload
    if "inheritedFrom" in payload:
        return None
    model = mapping(payload.get("model"))
    tokens, problem = tokens_of(mapping(payload.get("response")).get("usage"))
    step_path = text(payload.get("stepPath")) or None
    provider = text(model.get("provider"))
    model_id = text(model.get("modelId"))
    return ModelCall(step_path, provider, model_id, tokens, problem)


def tokens_of(usage: object) -> tuple[Tokens, str | None]:
    """Return the tokens in a payload's `usage` and None, or zero tokens and the reason why the usage is impossible."""
    counts = []
    for name in USAGE_FIELDS:
        count = usage.get(name) if isinstance(usage, dict) else None
        if count is None:
            if name in _REQUIRED_FIELDS:
                return Tokens(), f"{name} is missing"
            count = 0
        elif type(count) is float and count.is_integer():
            count = int(count)
        if type(count) is not int or not 0 <= count <= _MAX_TOKENS:
            return Tokens(), f"{name} is {count!r:.40}"
        counts.append(count)
    tokens = Tokens._make(counts)
    cached = tokens.cached + tokens.cache_write
    if cached > tokens.input:
        return Tokens(), f"{cached} cached tokens exceed the {tokens.input} input tokens"
    if tokens.reasoning > tokens.output:
        return Tokens(), f"{tokens.reasoning} reasoning tokens exceed the {tokens.output} output tokens"
    return tokens, None
