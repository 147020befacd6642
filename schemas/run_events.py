"""The payloads of workflow and harness events.

They are for type checkers. The log does not require their fields, and keeps any others.
"""

from typing import Any, Literal, Required, TypedDict

Role = Literal["planner", "orchestrator", "worker.ai-generate", "worker.code-run", "worker.tool-call", "fixer"]
TaskKind = Literal["plan", "orchestrate", "execute_step", "fix_step"]
StepKind = Literal["ai.generate", "code.run", "tool.call", "decision"]

MODEL_RESPONDED = "harness.model.responded"
# Also the predicate of an index, in migration 0005.
STATUS_AFTER = {
    "RunStarted": "running",
    "RunRetried": "running",
    "RunForked": "running",
    "RunCompleted": "completed",
    "RunFailed": "failed",
}


class Usage(TypedDict, total=False):
    """Tokens only. Cached and cache-write tokens are part of the input, and reasoning tokens of the output."""

    inputTokens: Required[int]
    outputTokens: Required[int]
    cachedInputTokens: int
    cacheWriteInputTokens: int
    reasoningTokens: int


class Error(TypedDict, total=False):
    message: Required[str]
    causeCode: Required[str]
    stack: str


class Model(TypedDict):
    provider: str
    modelId: str


class RequestedToolCall(TypedDict):
    toolName: str
    callId: str
    args: Any


class ModelResponse(TypedDict, total=False):
    text: str | None
    toolCalls: list[RequestedToolCall]
    usage: Required[Usage]


class OfferedTool(TypedDict):
    toolName: str
    schemaHash: str


class ModelRequest(TypedDict, total=False):
    model: Required[str]
    system: Any
    messages: Required[list[Any]]
    tools: Required[list[OfferedTool]]


class Task(TypedDict):
    kind: TaskKind


class Supervision(TypedDict, total=False):
    kind: Required[str]
    finalOutput: Any
    promptNote: str


class InSession(TypedDict, total=False):
    """What the recorder adds, so that a resume can match a call with its result."""

    stepPath: str
    sessionId: str
    callKey: str


class SessionStarted(InSession, total=False):
    runId: Required[str]
    role: Required[Role]
    task: Required[Task]
    manifest: Required[dict[str, Any]]
    manifestHash: Required[str]
    parentRunId: str
    callId: str


class SessionCompleted(InSession, total=False):
    runId: Required[str]
    output: Any
    usage: Required[Usage]
    callId: str


class SessionFailed(InSession, total=False):
    runId: Required[str]
    error: Required[Error]
    callId: str


class ModelCalled(InSession, total=False):
    turn: Required[int]
    promptHash: Required[str]
    request: Required[ModelRequest]
    callId: str


class ModelResponded(InSession):
    turn: int
    callId: str
    model: Model
    response: ModelResponse


class ToolCallStarted(InSession, total=False):
    turn: int
    callId: Required[str]
    caller: Required[Literal["model", "code"]]
    toolName: Required[str]
    args: Required[Any]


class ToolCallSucceeded(InSession):
    callId: str
    result: Any
    durationMs: float


class ToolCallFailed(InSession):
    callId: str
    error: Error
    durationMs: float


class ExecuteStepStarted(InSession):
    stepKind: StepKind
    inputHash: str


class ExecuteStepSucceeded(InSession):
    outputHash: str
    durationMs: float


class OrchestrationRequested(TypedDict, total=False):
    requestHash: str
    inputHash: str
    workflowDefinitionHash: str
    outputHash: str
    capabilityManifestHash: str


class Planning(TypedDict, total=False):
    """The planner's events, up to the registration of a workflow version."""

    attempt: int
    workflow: Any
    workflowVersionId: str
    errors: list[Any]


class RunStarted(TypedDict, total=False):
    runId: str
    workflowVersionId: str
    parentRunId: str
    input: Any
    manifest: dict[str, Any]
    manifestHash: str


class RunCompleted(TypedDict, total=False):
    output: Any
    outputRef: str


class RunFailed(TypedDict, total=False):
    error: Error


class StepScheduled(InSession, total=False):
    stepKind: StepKind


class StepAttemptStarted(InSession, total=False):
    attempt: int
    attemptSessionId: str
    input: Any
    inputHash: str


class StepCompleted(InSession, total=False):
    attempt: int
    output: Any
    outputRef: str
    artifactRefs: list[str]


class StepFailed(InSession, total=False):
    attempt: int
    error: Error


class ParallelGroup(TypedDict, total=False):
    groupId: str
    stepPath: str
    output: Any
    error: Error


class ParallelBranch(ParallelGroup, total=False):
    branchId: str


class OuterLoopCycleCompleted(TypedDict):
    outerLoopId: str
    cycleNumber: int
    supervise: Supervision


PAYLOAD_TYPES: dict[str, Any] = {
    "OrchestrationRequested": OrchestrationRequested,
    "PlannerStarted": Planning,
    "PlannerDraftedWorkflow": Planning,
    "WorkflowValidationFailed": Planning,
    "WorkflowValidationSucceeded": Planning,
    "WorkflowVersionRegistered": Planning,
    "RunStarted": RunStarted,
    "StepScheduled": StepScheduled,
    "StepAttemptStarted": StepAttemptStarted,
    "StepCompleted": StepCompleted,
    "StepFailed": StepFailed,
    "ParallelGroupStarted": ParallelGroup,
    "ParallelBranchScheduled": ParallelBranch,
    "ParallelBranchCompleted": ParallelBranch,
    "ParallelBranchFailed": ParallelBranch,
    "ParallelGroupCompleted": ParallelGroup,
    "ParallelGroupFailed": ParallelGroup,
    "OuterLoopCycleCompleted": OuterLoopCycleCompleted,
    "RunCompleted": RunCompleted,
    "RunFailed": RunFailed,
    "harness.session.started": SessionStarted,
    "harness.session.completed": SessionCompleted,
    "harness.session.failed": SessionFailed,
    "harness.model.called": ModelCalled,
    MODEL_RESPONDED: ModelResponded,
    "harness.tool_call.started": ToolCallStarted,
    "harness.tool_call.succeeded": ToolCallSucceeded,
    "harness.tool_call.failed": ToolCallFailed,
    "harness.execute_step.started": ExecuteStepStarted,
    "harness.execute_step.succeeded": ExecuteStepSucceeded,
}


def records_a_cost(event_type: str, payload: dict[str, Any]) -> bool:
    if event_type not in PAYLOAD_TYPES and not event_type.startswith("harness."):
        return False
    holders = (payload, payload.get("response"))
    usages = [holder.get("usage") for holder in holders if isinstance(holder, dict)]
    return any(isinstance(usage, dict) and ("costUsd" in usage or "cost_usd" in usage) for usage in usages)
