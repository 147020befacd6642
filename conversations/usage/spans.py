"""This module reads what the price of a span's model call depends on, in each instrumentation's attributes."""

import json
from collections.abc import Iterator
from typing import Any

from turnlog.conversations.fields import Json, find, text_at
from turnlog.conversations.usage import responses
from turnlog.conversations.usage.counts import Apart, fullest_usage, gather, read_usage, settle
from turnlog.conversations.usage.spellings import tier_of
from turnlog.schemas.meanings.run_events import Usage

# In each list, the first attribute that is set counts.
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider")
_RESPONSE_MODEL = ("gen_ai.response.model", "llm.response.model_name", "llm.response.model", "ai.response.model")
_EITHER_MODEL = ("llm.model_name", "embedding.model_name", "langfuse.observation.model.name")
_REQUEST_MODEL = ("gen_ai.request.model", "llm.request.model_name", "llm.request.model", "ai.model.id", "model")
_RESPONSE_ID = ("gen_ai.response.id", "ai.response.id", "llm.response.id")
_SERVER = ("gen_ai.openai.api_base", "llm.openai.api_base", "server.address")
_RESPONSE_TIER = ("openai.response.service_tier", "gen_ai.openai.response.service_tier", "gen_ai.response.service_tier")
_REQUEST_TIER = ("openai.request.service_tier", "gen_ai.openai.request.service_tier", "gen_ai.request.service_tier")
_REQUEST = ("llm.invocation_parameters", "request_data", "langfuse.observation.model.parameters")
_USAGE_OBJECT = (
    "langfuse.observation.usage_details",
    "mlflow.chat.tokenUsage",
    "gen_ai.usage.raw",
    "gen_ai.usage",
    "usage",
)

_COUNT_PREFIXES = ("gen_ai.usage.", "llm.token_count.", "llm.usage.", "ai.usage.")
_BARE_COUNTS = (
    "input_tokens",
    "output_tokens",
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "cached_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_creation_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "reasoning_tokens",
    "speed",
)
# These counts are only in the `providerMetadata` of Vercel's AI SDK.
_METADATA_COUNTS = {
    "cachedInputTokens": (
        "anthropic.cacheReadInputTokens",
        "bedrock.usage.cacheReadInputTokens",
        "openai.cachedPromptTokens",
        "deepseek.promptCacheHitTokens",
    ),
    "cacheWriteInputTokens": ("anthropic.cacheCreationInputTokens", "bedrock.usage.cacheWriteInputTokens"),
    "reasoningTokens": ("openai.reasoningTokens",),
    "cacheDetails": ("bedrock.usage.cacheDetails",),
}
# These name themselves where the provider belongs.
_FRAMEWORKS = ("gcp.vertex.agent", "strands-agents", "langchain", "crewai", "autogen", "spring_ai")


def read_span_call(attributes: Json, response: object) -> Json:
    """Return the `model`, the `responseId` and the `response.usage` of a span's call, as a row would have them.

    `response` is the raw response that the span holds, or None. It fills in what the attributes lack. The usage is None
    if neither reports tokens. This never raises.
    """
    if isinstance(response, list):
        # The Agents SDK puts the response of a stream in a list.
        response = response[-1] if response else None
    metadata = _object_in(attributes, "ai.response.providerMetadata")
    request = _object_in(attributes, *_REQUEST)
    # Logfire keeps a response in an attribute, and Vercel's AI SDK a part of one for each provider.
    raws = [raw for raw in (response, _object_in(attributes, "response_data"), *metadata.values()) if raw]

    usage = fullest_usage([*_usages_in(attributes, metadata), *map(responses.usage_of_response, raws)])
    if usage is not None and (tier := _tier(attributes, raws, request)):
        usage.setdefault("serviceTier", tier)
    ids = [_text_in(attributes, *_RESPONSE_ID), *(responses.response_id_of(raw) or "" for raw in raws)]
    return {
        "model": _model(attributes, response, request),
        "responseId": next(filter(responses.is_a_providers_id, ids), None),
        "response": {"usage": usage},
    }


def _model(attributes: Json, response: object, request: Json) -> Json:
    provider = _text_in(attributes, *_PROVIDER)
    if not provider or provider.lower() in _FRAMEWORKS:
        provider = text_at(_object_in(attributes, "metadata"), "ls_provider")
    either = _text_in(attributes, *_EITHER_MODEL)
    answered = _text_in(attributes, *_RESPONSE_MODEL) or responses.model_of_response(response) or either
    requested = _text_in(attributes, *_REQUEST_MODEL) or text_at(request, "model", "model_name") or either
    model = {"provider": provider or None, "modelId": answered or requested or None}
    if requested and requested != model["modelId"]:
        model["requestedModelId"] = requested
    if server := _text_in(attributes, *_SERVER) or text_at(request, "base_url", "api_base"):
        model["server"] = server
    return model


def _usages_in(attributes: Json, metadata: Json) -> Iterator[Usage | None]:
    counts = {
        name.removeprefix(prefix): value
        for name, value in attributes.items()
        if name.startswith(_COUNT_PREFIXES)
        for prefix in _COUNT_PREFIXES
        if name.startswith(prefix)
    }
    if "tokens" in counts:
        counts["input_tokens"] = counts.pop("tokens")  # Vercel's embeddings
    if metadata:
        counts |= {f"details.{kind}": find(metadata, *paths) for kind, paths in _METADATA_COUNTS.items()}
    if counts:
        found = gather(counts)
        apart = Apart(cache=_leaves_out_the_cache(counts, metadata))
        if apart.cache:
            found.pop("totalTokens", None)  # It leaves out the cache too.
        yield settle(found, apart, parts_may_exceed=True)
    if bare := {name: attributes[name] for name in _BARE_COUNTS if name in attributes}:
        yield read_usage(bare)
    yield read_usage(_object_in(attributes, *_USAGE_OBJECT))


def _leaves_out_the_cache(counts: Json, metadata: Json) -> bool:
    """Tell whether a version of Vercel's AI SDK before 6 has passed on Anthropic's or Bedrock's input count."""
    if "inputTokenDetails.noCacheTokens" in counts or find(metadata, "anthropic.usage") is not None:
        return False  # The input is whole, or Anthropic's own usage makes it so.
    return find(metadata, "anthropic.cacheCreationInputTokens", "bedrock.usage.cacheReadInputTokens") is not None


def _tier(attributes: Json, raws: list[object], request: Json) -> str:
    """Return the tier that served the call. The requested one counts only if no response names any."""
    names = [
        _text_in(attributes, *_RESPONSE_TIER),
        *map(responses.named_tier_of, raws),
        _text_in(attributes, *_REQUEST_TIER),
        text_at(request, "service_tier"),
    ]
    return tier_of(next(filter(None, names), ""))


def _text_in(attributes: Json, *names: str) -> str:
    for name in names:
        value = attributes.get(name)
        if value and isinstance(value, str):
            return value
    return ""


def _object_in(attributes: Json, *names: str) -> Json:
    """Return the first of the attributes that holds an object, as itself or as JSON text, or else an empty object."""
    for name in names:
        value: Any = attributes.get(name)
        if isinstance(value, str):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                continue
        if isinstance(value, dict):
            return value
    return {}
