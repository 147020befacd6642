"""This module turns any provider's or framework's token counts into a `Usage`."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from operator import add
from typing import Any, NamedTuple, cast

from turnlog.conversations.fields import Json, objects_at, text_at
from turnlog.conversations.usage import spellings
from turnlog.schemas.meanings.run_events import Usage

_MAX_DEPTH = 4
_MAX_NAME_CHARS = 100
_MAX_COUNT_DIGITS = 19
_MAX_UNKNOWN_FIELDS = 20


class Apart(NamedTuple):
    """This says which parts a format leaves out of its input and output counts."""

    cache: bool = False
    reasoning: bool = False
    tool_input: bool = False


_EVERY_WAY = [Apart(*choices) for choices in product((False, True), repeat=len(Apart._fields))]


def read_usage(counts: object) -> Usage | None:
    """Return the usage in an object of any known spelling, without the optional counts that are 0.

    It returns None if the input or the output is unknown, or if both are 0, which servers that do not count report.
    Numbers that it does not understand are kept under `unknown`. What is not a count, where one belongs, stays as it
    is, so that a report can name it.
    """
    if not isinstance(counts, dict):
        return None
    if isinstance(counts.get("billed_units"), dict):
        counts = counts["billed_units"]  # Cohere's other counts include tokens that it does not bill.
    if isinstance(raw := counts.get("raw"), dict) and "raw" not in raw:
        # Vercel's AI SDK adds the provider's own usage, which has more detail.
        return fullest_usage([read_usage(counts | {"raw": None}), read_usage(raw)])
    if "iterations" not in counts:
        return _read_one(counts)
    iterations = objects_at(counts, "iterations")
    # Anthropic bills a compaction, but the message's own counts leave it out.
    compactions = [_read_one(each) for each in iterations if each.get("type") == "compaction"]
    own = _read_one(counts)
    usage = own and sum_usage([own, *compactions])
    if usage is not None:
        _add_other_models(usage, iterations)
    return usage


def _read_one(counts: Json) -> Usage | None:
    if not counts:
        return None
    found = gather(counts)
    is_gemini = not spellings.GEMINI_FIELDS.isdisjoint(counts)
    if is_gemini:
        found.setdefault("outputTokens", 0)
    if "inputTokens" not in found or not found.keys() & {"outputTokens", "totalTokens"}:
        return None
    cache_is_apart = any(fields <= counts.keys() for fields in spellings.CACHE_IS_APART)
    apart = Apart(cache=cache_is_apart, reasoning=is_gemini, tool_input=is_gemini)
    # Under turnlog's own names, a part that exceeds its whole is an error to report.
    return settle(found, apart, parts_may_exceed="inputTokens" not in counts)


def _add_other_models(usage: Usage, iterations: list[Json]) -> None:
    for each in iterations:
        if each.get("type") == "advisor_message" and (advice := _read_one(each)):
            usage.setdefault("otherModels", []).append({"modelId": text_at(each, "model"), "usage": advice})
        elif each.get("type") == "fallback_message":
            # The counts do not say whether the model that declined was paid.
            usage.setdefault("unknown", {})["iterations.fallback_message"] = 1


def gather(counts: Json) -> Json:
    """Return the counts under turnlog's names, as they were reported. Of two spellings, the larger count is taken."""
    found: Json = {}
    unknown: Json = {}
    tiers = [counts[field] for field in spellings.TIER_FIELDS if field in counts]
    if counts.get("inference_geo") == "us":
        tiers.append("us_only")
    for name, value in _flattened(counts, "", _MAX_DEPTH):
        kind = spellings.kind_of(name)
        count = value if type(value) is int else _count(value)
        if kind is None:
            if _is_an_amount(count) and len(unknown) < _MAX_UNKNOWN_FIELDS:
                unknown[name.removeprefix("unknown.")] = count
        elif kind != spellings.IGNORED:
            found[kind] = _combined(found[kind], count, max) if kind in found else count
            for tier in spellings.TIERS_IN_NAMES:
                if tier in name:
                    tiers.append(tier)
    found["serviceTier"] = spellings.tier_of(*tiers)
    found["unknown"] = unknown
    found["otherModels"] = objects_at(counts, "otherModels")
    return found


def settle(found: Json, apart: Apart, parts_may_exceed: bool) -> Usage | None:
    """Return gathered counts as a usage whose input and output include their parts, or None if both are 0.

    The total tells which parts were counted apart. Where it does not, `apart` does. With `parts_may_exceed`, a part
    that is larger than its whole was counted apart too.
    """
    other_values = [kind for kind, count in found.items() if type(count) is not int and kind.endswith("Tokens")]
    if not other_values:
        found = _with_parts_included(found, apart, parts_may_exceed)
    if not found.get("inputTokens") and not found.get("outputTokens"):
        return None
    usage = {kind: count for kind, count in found.items() if count or kind in ("inputTokens", "outputTokens")}
    return cast(Usage, usage)


def _with_parts_included(reported: Json, apart: Apart, parts_may_exceed: bool) -> Json:
    found = dict(reported)
    total = found.pop("totalTokens", 0)
    tool_input = found.pop("toolInputTokens", 0)
    by_lifetime = found.pop("cacheWrite5mInputTokens", 0) + found.get("cacheWrite1hInputTokens", 0)
    found["cacheWriteInputTokens"] = max(found.get("cacheWriteInputTokens", 0), by_lifetime)
    cache = found.get("cachedInputTokens", 0) + found["cacheWriteInputTokens"]
    reasoning = found.get("reasoningTokens", 0)
    if "inputTokens" not in found:
        if not total or "outputTokens" not in found:
            return found
        found["inputTokens"] = total - found["outputTokens"]
    found.setdefault("outputTokens", max(total - found["inputTokens"], 0))

    left_out = total - found["inputTokens"] - found["outputTokens"]
    ways = (apart, *_EVERY_WAY) if total else ()
    for way in ways:
        if left_out == way.cache * cache + way.reasoning * reasoning + way.tool_input * tool_input:
            apart = way
            break
    if apart.cache or (parts_may_exceed and cache > found["inputTokens"]):
        found["inputTokens"] += cache
    if apart.reasoning or (parts_may_exceed and reasoning > found["outputTokens"]):
        found["outputTokens"] += reasoning
    if apart.tool_input:
        found["inputTokens"] += tool_input
    if total > found["inputTokens"] + found["outputTokens"]:
        found["totalTokens"] = total
    return found


def sum_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """Return the sum of the usages that are known, or None if there is none."""
    return _merged(usages, add)


def fullest_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """Return the largest of each count in several reports of one call, or None if there is none.

    A report that leaves something out, such as the cache or the end of a stream, has the smaller count.
    """
    return _merged(usages, max)


def _merged(usages: Iterable[Usage | None], combine: Callable[[int, int], int]) -> Usage | None:
    merged: Json = {}
    for usage in usages:
        if not usage:
            continue
        if not merged:
            merged = dict(usage)
            continue
        for kind, value in usage.items():
            merged[kind] = _combined(merged.get(kind), value, combine)
    return cast(Usage, merged) if merged else None


def _combined(first: Any, second: Any, combine: Callable[[int, int], int]) -> Any:
    if type(first) is int and type(second) is int:
        return combine(first, second)
    return second if first is None else first


def _flattened(counts: Json, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield each value that is set, with its dotted path."""
    for key, value in counts.items():
        name = f"{prefix}{key}"[:_MAX_NAME_CHARS]
        if isinstance(value, list):
            value = _by_label(value)
        if isinstance(value, dict):
            if depth:
                yield from _flattened(value, f"{name}.", depth - 1)
        elif value is not None:
            yield name, value


def _by_label(items: list[Any]) -> Json:
    counts: Json = {}
    for item, (label_field, count_field) in product(items, spellings.LIST_ITEMS):
        # An SDK's enumeration has the label as its value.
        label = "".join(text_at(item, label_field))
        if label and count_field in item:
            counts[label] = _combined(counts.get(label), _count(item[count_field]), add)
    return counts


def _count(value: Any) -> Any:
    """Return a count as an integer, and any other value as it is."""
    if isinstance(value, str) and value.isdecimal() and len(value) <= _MAX_COUNT_DIGITS:
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _is_an_amount(value: Any) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return type(value) is int and value != 0
