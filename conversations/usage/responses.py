"""This module finds the usage, the id and the model in a whole response of a provider or a framework."""

from turnlog.conversations.fields import Paths, find, objects_at, text_at
from turnlog.conversations.usage.counts import fullest_usage, read_usage
from turnlog.conversations.usage.spellings import tier_of
from turnlog.schemas.meanings.run_events import Usage

# LangChain keeps the provider's own fields in several places, and its messages may be serialized under `kwargs`.
_HOLDERS = Paths(
    "llm_output",
    "llmOutput",
    "response_metadata",
    "generations.0.0.message.kwargs",
    "generations.0.0.message.kwargs.response_metadata",
    "generations.0.0.message",
    "generations.0.0.message.response_metadata",
    "generations.0.0.generation_info",
)
_COUNTS = Paths(
    "usage", "usageMetadata", "usage_metadata", "token_usage", "tokenUsage", "x_groq.usage", "choices.0.usage"
)
_TIER = Paths("service_tier", "serviceTier.type", "serviceTier", "usage.service_tier")
_ID = Paths("id", "responseId", "response_id", "provider_response_id", "ResponseMetadata.RequestId")
_MODEL = Paths("model", "model_name", "modelVersion", "model_version", "model_id")
_SEARCH_QUERIES = Paths(
    "candidates.0.groundingMetadata.webSearchQueries",
    "candidates.0.grounding_metadata.web_search_queries",
    "grounding_metadata.web_search_queries",
)
# Frameworks make these up when the provider gives no id.
_PLACEHOLDER_IDS = ("__fake_id__", "lc_run", "run-", "aitxt-", "aiobj-")


def usage_of_response(response: object) -> Usage | None:
    """Return a response's usage, with its service tier and the searches that the provider ran, or None."""
    reports = [find(holder, path) for holder in _holders(response) for path in _COUNTS.that_start_in(holder)]
    usage = fullest_usage(map(read_usage, reports))
    if usage is None:
        return None
    if tier := tier_of(named_tier_of(response)):
        usage.setdefault("serviceTier", tier)
    # Opening a page that a search has found is free.
    items = [item for item in objects_at(response, "output") if text_at(item, "action.type") in ("", "search")]
    kinds = [text_at(item, "type") for item in items]
    queries = find(response, *_SEARCH_QUERIES.that_start_in(response))
    if searches := len(queries) if isinstance(queries, list) else kinds.count("web_search_call"):
        usage.setdefault("webSearches", searches)
    if file_searches := kinds.count("file_search_call"):
        usage.setdefault("fileSearches", file_searches)
    return usage


def named_tier_of(response: object) -> str:
    """Return the service tier as a response names it, even if that is the default one, or an empty string."""
    return _first_text(response, _TIER)


def model_of_response(response: object) -> str:
    """Return the id of the model that answered, or an empty string."""
    return _first_text(response, _MODEL)


def response_id_of(response: object) -> str | None:
    """Return the provider's own id of a response, or None."""
    ids = [text_at(holder, path) for holder in _holders(response) for path in _ID.that_start_in(holder)]
    ids += [text_at(item, "provider_data.response_id") for item in objects_at(response, "output")]
    return next(filter(is_a_providers_id, ids), None)


def is_a_providers_id(response_id: str) -> bool:
    """Tell whether an id is neither empty nor one that a framework has made up."""
    return bool(response_id) and not response_id.startswith(_PLACEHOLDER_IDS)


def _holders(response: object) -> list[object]:
    """Return the response, and those of its parts that hold a provider's fields."""
    if not isinstance(response, dict):
        return []
    holders: list[object] = [response]
    for path in _HOLDERS.that_start_in(response):
        if isinstance(part := find(response, path), dict):
            holders.append(part)
    return holders


def _first_text(response: object, paths: Paths) -> str:
    for holder in _holders(response):
        for path in paths.that_start_in(holder):
            if text := text_at(holder, path):
                return text
    return ""
