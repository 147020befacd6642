"""This module turns a provider's token counts into a `Usage`, by a table of the provider's spellings."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, cast

from turnlog.conversations.fields import integer_at
from turnlog.schemas.run_events import Usage


class UsageSpelling(NamedTuple):
    """A spelling says where a format keeps each count. Each tuple has dotted paths, and the first one found is used."""

    input: tuple[str, ...]
    output: tuple[str, ...]
    total: tuple[str, ...] = ()
    cached: tuple[str, ...] = ()
    cache_write: tuple[str, ...] = ()
    reasoning: tuple[str, ...] = ()
    tool_input: tuple[str, ...] = ()
    """These are input tokens that the input count leaves out."""
    cache_is_apart: bool = False
    """This is true if the input count leaves out the cached and cache-write tokens."""
    reasoning_is_apart: bool = False
    """This is true if the output count leaves out the reasoning tokens."""
    omits_zeros: bool = False
    """This is true if a missing output count means 0, and not that it is unknown."""


def read_usage(counts: object, spelling: UsageSpelling) -> Usage | None:
    """Return the usage, without the optional counts that are 0.

    It returns None if the input or the output is unknown, or if both are 0, which servers that do not count report.
    """
    input_tokens = integer_at(counts, *spelling.input)
    if input_tokens is None:
        return None
    reasoning = integer_at(counts, *spelling.reasoning) or 0
    output_tokens = _output_tokens(counts, spelling, input_tokens, reasoning)
    if output_tokens is None:
        return None

    cached = integer_at(counts, *spelling.cached) or 0
    cache_write = integer_at(counts, *spelling.cache_write) or 0
    input_tokens += integer_at(counts, *spelling.tool_input) or 0
    if spelling.cache_is_apart:
        input_tokens += cached + cache_write
    if input_tokens == 0 and output_tokens == 0:
        return None

    usage: Usage = {"inputTokens": input_tokens, "outputTokens": output_tokens}
    if cached:
        usage["cachedInputTokens"] = cached
    if cache_write:
        usage["cacheWriteInputTokens"] = cache_write
    if reasoning:
        usage["reasoningTokens"] = reasoning
    return usage


def sum_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """Return the sum of the usages that are known, or None if there is none."""
    total: Counter[str] = Counter()
    for usage in usages:
        total.update(usage)
    return cast(Usage, dict(total)) if total else None


def _output_tokens(counts: object, spelling: UsageSpelling, input_tokens: int, reasoning: int) -> int | None:
    output_tokens = integer_at(counts, *spelling.output)
    total = integer_at(counts, *spelling.total)
    if output_tokens is None and spelling.omits_zeros:
        output_tokens = 0
    if output_tokens is None:
        return None if total is None else total - input_tokens
    # Some servers that copy a format count reasoning apart although the format does not. Their total shows it.
    if spelling.reasoning_is_apart or total == input_tokens + output_tokens + reasoning:
        return output_tokens + reasoning
    return output_tokens
