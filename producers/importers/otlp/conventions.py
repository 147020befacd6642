"""Where OpenTelemetry's GenAI conventions, OpenInference, OpenLLMetry and Vercel's AI SDK keep each fact."""

from contextlib import suppress
from typing import Any, Literal

from turnlog.producers.importers.otlp.spans import Json, Span, first_of
from turnlog.projections.fields import identifier, mapping, text
from turnlog.schemas.payloads.json_text import check_payload

# In each list, the first attribute that is set counts.
_SESSION = (
    *("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id", "langfuse.session.id"),
    *("ai.telemetry.metadata.sessionId", "traceloop.association.properties.session_id"),
)
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider")
_MODEL = (
    *("gen_ai.response.model", "llm.response.model_name", "llm.model_name", "ai.response.model"),
    *("gen_ai.request.model", "llm.request.model_name", "embedding.model_name", "ai.model.id"),
)
_USAGE = {
    "inputTokens": (
        *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        *("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
    ),
    "outputTokens": (
        *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
        *("ai.usage.outputTokens", "ai.usage.completionTokens"),
    ),
    "cachedInputTokens": (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.details.cache_read_tokens", "llm.token_count.prompt_details.cache_read"),
        "ai.usage.cachedInputTokens",
    ),
    "cacheWriteInputTokens": (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_write.input_tokens"),
        *("gen_ai.usage.cache_creation_input_tokens", "gen_ai.usage.cache_write_input_tokens"),
        *("gen_ai.usage.details.cache_write_tokens", "llm.token_count.prompt_details.cache_write"),
    ),
    "reasoningTokens": (
        *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens", "llm.usage.reasoning_tokens"),
        *("llm.token_count.completion_details.reasoning", "ai.usage.reasoningTokens"),
    ),
}
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "ai.toolCall.id")
_TOOL_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "ai.toolCall.args", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
    *("traceloop.entity.input", "input.value"),
)
_TOOL_RESULT = (
    *("gen_ai.tool.call.result", "ai.toolCall.result", "gcp.vertex.agent.tool_response", "tool_response"),
    *("traceloop.entity.output", "output.value"),
)
_OPERATION = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "llm.request.type")
_MODEL_OPERATIONS = ("chat", "text_completion", "completion", "generate_content", "llm", "embedding", "embeddings")
# These name themselves where the provider belongs. Without one, the model's name finds the price.
_FRAMEWORKS = ("gcp.vertex.agent", "strands-agents", "langchain", "crewai", "litellm", "autogen", "spring_ai")


def parsed(value: Any) -> Any:
    """Attributes are flat, so objects come as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, KeyError):
            return check_payload(f'{{"value":{value}}}', len(value) * 4 + 16)["value"]
    return value


def role_of(span: Span) -> Literal["model", "tool"] | None:
    operation = str(first_of(span.attributes, *_OPERATION)).lower()
    if operation in ("execute_tool", "tool") or "ai.toolCall.name" in span.attributes:
        return "tool"
    has_answered = operation in _MODEL_OPERATIONS and span.status["code"] != "error"
    return "model" if has_answered or usage_of(span) else None


def session_of(span: Span) -> str | None:
    return identifier(first_of(span.attributes, *_SESSION)) or identifier(span.resource.get("session.id"))


def model_of(span: Span) -> Json:
    provider = text(first_of(span.attributes, *_PROVIDER))
    if provider is None or provider.lower() in _FRAMEWORKS:
        provider = text(mapping(parsed(span.attributes.get("metadata"))).get("ls_provider"))
    return {"provider": provider, "modelId": text(first_of(span.attributes, *_MODEL))}


def usage_of(span: Span) -> Json | None:
    usage = {name: _count(first_of(span.attributes, *sources)) for name, sources in _USAGE.items()}
    if not any(usage.values()):
        return None
    if all(type(count) is int for count in usage.values()):
        # Where a part exceeds its whole, the provider has counted the two apart.
        if (cached := usage["cachedInputTokens"] + usage["cacheWriteInputTokens"]) > usage["inputTokens"]:
            usage["inputTokens"] += cached
        if usage["reasoningTokens"] > usage["outputTokens"]:
            usage["outputTokens"] += usage["reasoningTokens"]
    return usage


def _count(value: Any) -> Any:
    """What is not a count stays as it is, and a report names it."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value or 0


def tool_call_of(span: Span) -> tuple[str, Any, Any, Any]:
    """Its id, name, arguments and result."""
    return (
        identifier(first_of(span.attributes, *_TOOL_CALL_ID)) or span.span_id,
        first_of(span.attributes, *_TOOL_NAME) or span.name,
        parsed(first_of(span.attributes, *_TOOL_ARGUMENTS)),
        parsed(first_of(span.attributes, *_TOOL_RESULT)),
    )
