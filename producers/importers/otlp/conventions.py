"""The attributes in which each instrumentation keeps each fact about a span.

It covers OpenTelemetry's GenAI conventions, OpenInference, OpenLLMetry and Vercel's AI SDK. To read another name for a
fact, add it to that fact's list.
"""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from turnlog.producers.importers.otlp.spans import Json, Span, first_of
from turnlog.projections.fields import identifier, mapping, text
from turnlog.schemas.payloads.json_text import check_payload

# In each list, the first attribute that is set counts.
_SESSION_ID = (
    "gen_ai.conversation.id",
    "session.id",
    "gcp.vertex.agent.session_id",
    "langfuse.session.id",
    "ai.telemetry.metadata.sessionId",
    "traceloop.association.properties.session_id",
)
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider")
_MODEL = (
    "gen_ai.response.model",
    "llm.response.model_name",
    "llm.model_name",
    "ai.response.model",
    "gen_ai.request.model",
    "llm.request.model_name",
    "embedding.model_name",
    "ai.model.id",
)
_USAGE = {
    "inputTokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    ),
    "outputTokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    "cachedInputTokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
    ),
    "cacheWriteInputTokens": (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "reasoningTokens": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
    ),
}
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "ai.toolCall.id")
_TOOL_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    "tool_arguments",
    "traceloop.entity.input",
    "input.value",
)
_TOOL_RESULT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "gcp.vertex.agent.tool_response",
    "tool_response",
    "traceloop.entity.output",
    "output.value",
)
_OPERATION = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "llm.request.type")
_MODEL_OPERATIONS = ("chat", "text_completion", "completion", "generate_content", "llm", "embedding", "embeddings")
# These name themselves where the provider belongs. Without one, the model's name finds the price.
_FRAMEWORKS = ("gcp.vertex.agent", "strands-agents", "langchain", "crewai", "litellm", "autogen", "spring_ai")
_TOOL_OPERATIONS = ("execute_tool", "tool")
_MAX_COUNT_DIGITS = 19
_MAX_BYTES_PER_CHARACTER = 4

Role = Literal["model", "tool"]
"""Whether a span calls a model or runs a tool."""


class ToolSpan(NamedTuple):
    """What a span that runs a tool says about the call. Only the id is sure to be a string."""

    id: str
    name: Any
    arguments: Any
    result: Any


def parsed(value: Any) -> Any:
    """Return the object or array that a string holds as JSON, and any other value unchanged.

    Attributes are flat, so structured values come as JSON text.
    """
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        # Checking it as a payload leaves alone what nests too deep to be stored. Its size does not matter here.
        payload_json = f'{{"value":{value}}}'
        with suppress(ValueError, KeyError):
            payload = check_payload(payload_json, len(payload_json) * _MAX_BYTES_PER_CHARACTER)
            return payload["value"]
    return value


def role_of(span: Span) -> Role | None:
    """Return "tool" if a span runs a tool, "model" if it has a model's answer or reports usage, and otherwise None."""
    operation = str(first_of(span.attributes, *_OPERATION)).lower()
    if operation in _TOOL_OPERATIONS or "ai.toolCall.name" in span.attributes:
        return "tool"
    if operation in _MODEL_OPERATIONS and not span.has_failed:
        return "model"
    if usage_of(span):
        return "model"
    return None


def session_of(span: Span) -> str | None:
    """Return the id of the user's session that a span names, or else the one that its resource names."""
    if session_id := identifier(first_of(span.attributes, *_SESSION_ID)):
        return session_id
    return identifier(span.resource.get("session.id"))


def model_of(span: Span) -> Json:
    """Return the `provider` and the `modelId` of the model that a span calls. Either may be None."""
    provider = text(first_of(span.attributes, *_PROVIDER))
    if provider is None or provider.lower() in _FRAMEWORKS:
        langchain_metadata = mapping(parsed(span.attributes.get("metadata")))
        provider = text(langchain_metadata.get("ls_provider"))
    model_id = text(first_of(span.attributes, *_MODEL))
    return {"provider": provider, "modelId": model_id}


def usage_of(span: Span) -> Json | None:
    """Return a span's token counts under turnlog's names, or None if it reports no tokens."""
    usage = {name: _count(first_of(span.attributes, *sources)) for name, sources in _USAGE.items()}
    if not any(usage.values()):
        return None
    if all(type(count) is int for count in usage.values()):
        # Where a part exceeds its whole, the provider has counted the two apart.
        cached = usage["cachedInputTokens"] + usage["cacheWriteInputTokens"]
        if cached > usage["inputTokens"]:
            usage["inputTokens"] += cached
        if usage["reasoningTokens"] > usage["outputTokens"]:
            usage["outputTokens"] += usage["reasoningTokens"]
    return usage


def _count(value: Any) -> Any:
    """Return a count as an integer. What is not a count stays as it is, and a cost report names it."""
    if not value:
        return 0
    if isinstance(value, str) and value.isdecimal() and len(value) <= _MAX_COUNT_DIGITS:
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def tool_call_of(span: Span) -> ToolSpan:
    """Return the tool call that a span runs. The span's own id and name stand in for those that it does not give."""
    attributes = span.attributes
    return ToolSpan(
        id=identifier(first_of(attributes, *_TOOL_CALL_ID)) or span.span_id,
        name=first_of(attributes, *_TOOL_NAME) or span.name,
        arguments=parsed(first_of(attributes, *_TOOL_ARGUMENTS)),
        result=parsed(first_of(attributes, *_TOOL_RESULT)),
    )
