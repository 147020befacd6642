"""Which of genai-prices' models a call means. What cannot be told for sure is left unknown."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, Provider

# These are the names that genai-prices lacks, or takes for another provider's.
_PROVIDERS = {
    "aws": ("bedrock", "bedrock_converse", "amazon-bedrock"),
    "azure": ("az", "azure_ai", "azure_openai", "azure-openai", "azureopenai", "azure_text"),
    "fireworks": ("fireworks_ai", "fireworks-ai"),
    "google": ("gcp", "gemini", "vertex", "vertex_ai", "vertex_ai_beta", "google-gla", "google-vertex", "google_genai"),
    "moonshotai": ("moonshot",),
    "together": ("togetherai", "together_ai"),
    "x-ai": ("xai", "x_ai"),
}
_ALIASES = {alias: provider_id for provider_id, aliases in _PROVIDERS.items() for alias in aliases}
# These pass a call on at the provider's price, or are frameworks that name themselves as the provider.
_GATEWAYS = re.compile(
    r"(|litellm.*|(vercel[-_]ai[-_])?gateway|vercel|portkey|helicone|gcp\.vertex\.agent|strands.*|langchain|langgraph"
    r"|crewai|autogen|spring_ai|llama_?index|pydantic[-_]ai|agno|dspy|smolagents|unknown|_other)(\..*)?"
)
# Other servers copy these providers' APIs, so their names may only say which SDK was used.
_PROTOCOLS = ("openai", "anthropic", "google")
_CLOSED_MODEL = re.compile(r"claude|gemini|grok|gpt-(?!oss)|o\d")
_OPEN_MODEL = re.compile(r"gpt-oss|llama|deepseek-r1|mi[sx]tral|gemma|qwen|glm|kimi|minimax|command-r")
_BEDROCK_MODEL = re.compile(
    r"([a-z-]+\.)?(ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral|moonshot(ai)?|nvidia|openai|qwen"
    r"|writer|xai|zai)\.[a-z]"
)
_PATH = re.compile(
    r"^(arn:aws[a-z-]*:bedrock:[^/]*:(foundation-model|inference-profile)/"
    r"|(projects/[^/]+/locations/[^/]+/)?publishers/[^/]+/models/"
    r"|(models|converse|invoke|responses|[a-z]{2}-[a-z]+-\d)/)+"
)
_PREFIX = re.compile(r"([^/:]+)[/:](.+)")
_WORD = re.compile(r"[a-z0-9]+")
_VERSION = re.compile(r"v?\d+|latest|preview|exp|beta|1m")
_PLACES = {"us", "eu", "apac", "au", "jp", "ca", "in", "gov", "global", "anthropic", "thinking", "customtools"}
_DATE = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")
_PLACEHOLDERS = {"", "unknown", "none", "null", "undefined", "default", "model", "n/a"}


class Match(NamedTuple):
    """What is known of a call's model."""

    provider: Provider | None
    name: str
    """The model's id without the prefixes of gateways."""
    model: ModelInfo | None = None


def names_to_try(answered: str, requested: str) -> list[str]:
    """Return the ids under which a call may be priced, the best first. Both arguments are in lower case.

    The requested id counts only if the response names no model, or the same one. A response that names another model
    was paid at that model's price, known or not.
    """
    if answered in _PLACEHOLDERS or not _WORD.search(answered):
        return [name for name in (requested, answered) if name]
    if re.search(rf"[./]{re.escape(answered)}(-v\d+(:\d+)?)?$", requested):
        return [requested, answered]  # Only the request has the route or the region.
    if requested and _essence(answered) == _essence(requested):
        return [answered, requested]
    return [answered]


def _essence(name: str) -> set[str]:
    """Return the words of an id without its prefix and its date."""
    return set(_WORD.findall(_DATE.sub("", name.rpartition("/")[2])))


def find_model(provider_name: str, name: str, server: str) -> Match:
    """Return the provider and the model that genai-prices has for a call. The arguments are in lower case."""
    provider = _provider_at(server)
    if provider is None and not _GATEWAYS.fullmatch(provider_name):
        provider = _provider_named(provider_name)
        if provider is None:
            return Match(None, name)
    is_vague = provider is None or provider.id in _PROTOCOLS
    if is_vague and _is_local(server) and _OPEN_MODEL.search(name) and not _BEDROCK_MODEL.search(name):
        return Match(None, name)
    return _match(provider, name)


def _match(provider: Provider | None, name: str) -> Match:
    name = _PATH.sub("", name)
    if provider and (model := _model_of(provider, name)):
        return Match(provider, name, model)
    is_vague = provider is None or provider.id in _PROTOCOLS
    if prefixed := _PREFIX.fullmatch(name):
        prefix, rest = prefixed.groups()
        named = _provider_with_id(prefix)
        if named and (is_vague or named is provider):
            return _match(named, rest)
        if _GATEWAYS.fullmatch(prefix):
            return _match(provider, rest)
    for maker in _makers(provider, name):
        if model := _model_of(maker, name):
            return Match(maker, name, model)
    return Match(provider, name)


def _makers(provider: Provider | None, name: str) -> list[Provider]:
    """Return the providers that a model's id alone points to."""
    providers = get_snapshot().providers
    is_vague = provider is None or provider.id in _PROTOCOLS
    if _BEDROCK_MODEL.match(name) and (is_vague or (provider and f"{provider.id}." in name)):
        return [each for each in providers if each.id == "aws"]
    if provider is None or (is_vague and _CLOSED_MODEL.match(name)):
        return [each for each in providers if each.model_match and each.model_match.is_match(name)]
    return []


def _model_of(provider: Provider, name: str) -> ModelInfo | None:
    """Return a provider's model, unless genai-prices takes another model for it because their ids begin alike."""
    # The snapshot's own look-ups would keep every id in memory for ever.
    model = provider.find_model(name, all_providers=get_snapshot().providers)
    if model is None:
        return None
    own_words = set(_WORD.findall(model.id.lower()))
    if "ft" in own_words:
        return model  # The rest of a fine-tune's id is its owner's choice.
    known = own_words.union(_PLACES, _words_in(model.match))
    words = _WORD.findall(name)
    is_another = any(word not in known and not _VERSION.fullmatch(word) for word in words)
    return None if is_another or "ft" in words else model


def _words_in(clause: object) -> Iterator[str]:
    """Yield the words of all the ids and patterns by which genai-prices matches a model."""
    for value in vars(clause).values():
        if isinstance(value, str):
            yield from _WORD.findall(value.lower())
        else:
            for inner in value:
                yield from _words_in(inner)


def _provider_with_id(name: str) -> Provider | None:
    provider_id = _ALIASES.get(name, name)
    return next((each for each in get_snapshot().providers if each.id == provider_id), None)


def _provider_named(name: str) -> Provider | None:
    # Vercel's AI SDK adds the API to the provider, as in `azure.chat`.
    return _provider_with_id(name.partition(".")[0]) or find_provider_by_id(get_snapshot().providers, name)


def plainest_address(server: str) -> str:
    """Return the least of a server's address that leads to the same prices. The rest may hold a login or a name."""
    server = server.lower()
    provider = _provider_at(server)
    is_local = _is_local(server)
    if provider is None and is_local:
        return "localhost"
    with suppress(ValueError):
        host = urlsplit(_as_url(server)).hostname or ""
        if _provider_at(host) is provider and _is_local(host) == is_local:
            return host
    known_part = provider and re.match(provider.api_pattern, _as_url(server))
    return known_part.group() if known_part else "unknown.invalid"


def _as_url(server: str) -> str:
    return server if "://" in server else f"https://{server}"


def _provider_at(server: str) -> Provider | None:
    if not server:
        return None
    url = _as_url(server)
    return next((each for each in get_snapshot().providers if re.match(each.api_pattern, url)), None)


def _is_local(server: str) -> bool:
    with suppress(ValueError):
        host = urlsplit(server if "://" in server else f"//{server}").hostname or ""
        if host and ("." not in host or host.endswith((".local", ".internal"))):
            return True
        return ip_address(host).is_private
    return False
