"""The tokens of a model call, as its `harness.model.responded` row records them."""

from typing import NamedTuple

from turnlog.projections.fields import mapping, text
from turnlog.schemas import Row

USAGE_FIELDS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens", "reasoningTokens")
_MAX_TOKENS = 10**15


class Tokens(NamedTuple):
    """In the order of USAGE_FIELDS."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0


class ModelCall(NamedTuple):
    step_path: str | None
    provider: str | None
    model: str | None
    tokens: Tokens
    problem: str | None
    """Why its usage is impossible. The tokens are then all 0."""


def model_call(row: Row) -> ModelCall | None:
    """None for a call that a fork has inherited: the run that made it has paid for it."""
    payload = row.payload
    if "inheritedFrom" in payload:
        return None
    model = mapping(payload.get("model"))
    tokens, problem = tokens_of(mapping(payload.get("response")).get("usage"))
    return ModelCall(
        text(payload.get("stepPath")) or None, text(model.get("provider")), text(model.get("modelId")), tokens, problem
    )


def tokens_of(usage: object) -> tuple[Tokens, str | None]:
    counts = []
    for place, name in enumerate(USAGE_FIELDS):
        count = usage.get(name) if isinstance(usage, dict) else None
        if count is None and place >= 2:
            count = 0
        elif type(count) is float and count.is_integer():
            count = int(count)
        if type(count) is not int or not 0 <= count <= _MAX_TOKENS:
            return Tokens(), f"{name} is missing" if count is None else f"{name} is {count!r:.40}"
        counts.append(count)
    tokens = Tokens(*counts)
    if (cached := tokens.cached + tokens.cache_write) > tokens.input:
        return Tokens(), f"{cached} cached tokens exceed the {tokens.input} input tokens"
    if tokens.reasoning > tokens.output:
        return Tokens(), f"{tokens.reasoning} reasoning tokens exceed the {tokens.output} output tokens"
    return tokens, None
