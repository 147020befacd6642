"""The names of a run's events that turnlog acts on, and the values that their payloads share, such as `Usage`.

`turnlog.schemas.run_events` is the public module. It has these types too, and those of the whole payloads.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

Role = Literal["planner", "orchestrator", "worker.ai-generate", "worker.code-run", "worker.tool-call", "fixer"]
"""A role says who works in a harness session. The workers run steps."""
TaskKind = Literal["plan", "orchestrate", "execute_step", "fix_step"]
"""A task kind says what a harness session is for."""
StepKind = Literal["ai.generate", "code.run", "tool.call", "decision"]
"""A step kind says what a step does: it asks a model, runs code, calls a tool or decides."""

MODEL_CALLED = "harness.model.called"
MODEL_FAILED = "harness.model.failed"
CALL_REUSED = "harness.call.reused"
"""A step's later attempt was given the result of a call, a step or an approval that had finished in an earlier one."""
MODEL_RESPONDED = "harness.model.responded"
"""Only events of this type have a price."""
STATUS_AFTER = {
    "RunStarted": "running",
    "RunRetried": "running",
    "RunForked": "running",
    "RunCompleted": "completed",
    "RunFailed": "failed",
}
"""A run's status after each event type that sets it. An index in migration 0005 lists the same types."""


class Usage(TypedDict, total=False):
    """Usage counts the tokens of a model call or a harness session. It holds no price, since reports work that out.

    Cached and cache-write tokens are part of the input, and reasoning tokens are part of the output. Each other
    count of tokens is a part of the count that its name ends with. Reports also read a provider's own spellings.
    """

    inputTokens: Required[int]
    outputTokens: Required[int]
    cachedInputTokens: int
    cacheWriteInputTokens: int
    reasoningTokens: int
    cacheWrite1hInputTokens: int
    """Those of the cache-write tokens that are kept for an hour."""
    audioInputTokens: int
    audioOutputTokens: int
    cachedAudioInputTokens: int
    imageInputTokens: int
    imageOutputTokens: int
    cachedImageInputTokens: int
    videoInputTokens: int
    videoOutputTokens: int
    totalTokens: int
    """A total that exceeds the input and the output shows that some tokens were counted apart."""
    webSearches: int
    fileSearches: int
    serviceTier: str
    """The tier that served the call, such as `flex`, `priority`, `batch` or `fast`, unless it was the default one."""
    otherModels: list[dict[str, Any]]
    """The `modelId` and the `usage` of each other model that the provider consulted. The counts above leave it out."""
    unknown: dict[str, float]
    """The provider's counts that turnlog does not understand. A report names them."""


class Error(TypedDict, total=False):
    """An error says why something failed: `message` for people, and `causeCode` for programs."""

    message: Required[str]
    causeCode: Required[str]
    stack: str
    classes: list[str]
    """The exception's class and its bases, each as `module:name`, from which a resume raises it again."""
    attributes: dict[str, Any]
    """Those of the exception's attributes that handlers read, such as `status_code`."""
    wraps: list[Any]
    """The errors inside it: that of a failed inner step or call, or the members of an exception group."""
    causedBy: list[str]
    """The `operationId`s of the failed calls and steps that led to it."""


class Model(TypedDict):
    """The model that answered. Its price is looked up by these fields."""

    provider: str
    modelId: str
    server: NotRequired[str]
    """The host that was called, which tells a provider that speaks another's API."""


class RequestedToolCall(TypedDict):
    """A tool call that a model asks for in its response."""

    toolName: str
    callId: str
    args: Any


class ModelResponse(TypedDict, total=False):
    """What a model call returns: its text, the tool calls that it asks for, and its usage."""

    text: str | None
    toolCalls: list[RequestedToolCall]
    usage: Usage
    """Without it, the call is unpriced."""
