"""The types of the payloads of a run's events. `PAYLOAD_TYPES` says which event type has which payload.

*Workflow* events, such as `RunStarted`, mark a run's progress through its steps. *Harness* events, such as
`harness.model.called`, record the calls made in a *harness session*: one stretch of work by one role, such as one
attempt of a step. A harness session has nothing to do with a row's `session_id`, which groups a user's chats.

The types are for type checkers. The log does not require their fields, and keeps any others.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_FAILED, MODEL_RESPONDED
from turnlog.schemas.meanings.run_events import Error as Error
from turnlog.schemas.meanings.run_events import Model as Model
from turnlog.schemas.meanings.run_events import ModelResponse as ModelResponse
from turnlog.schemas.meanings.run_events import RequestedToolCall as RequestedToolCall
from turnlog.schemas.meanings.run_events import Role as Role
from turnlog.schemas.meanings.run_events import StepKind as StepKind
from turnlog.schemas.meanings.run_events import TaskKind as TaskKind
from turnlog.schemas.meanings.run_events import Usage as Usage


class OfferedTool(TypedDict):
    """A tool that a model may call, with the hash of the tool's definition."""

    toolName: str
    schemaHash: str


class ModelRequest(TypedDict, total=False):
    """What a model is sent: the system prompt, the messages and the tools on offer."""

    model: Required[str]
    system: Any
    messages: Required[list[Any]]
    tools: Required[list[OfferedTool]]
    continues: str
    """The `promptHash` of an earlier call of the run, whose messages come before these and are not stored again."""
    history: dict[str, Any]
    """The place in another chat that keeps the messages which come before these."""


class Task(TypedDict):
    """A task says what a harness session was started to do."""

    kind: TaskKind


class Supervision(TypedDict, total=False):
    """What a supervisor decided at the end of one cycle of an outer loop."""

    kind: Required[str]
    finalOutput: Any
    promptNote: str


class InSession(TypedDict, total=False):
    """The recorder adds these fields, so that a resume can match a call with its result.

    `stepPath` is the dotted path of the step, and `sessionId` names the harness session in which the call was made.
    `callKey` is the same whenever the same call is made.
    """

    stepPath: str
    sessionId: str
    callKey: str
    operationId: str
    """It ties the start of one call or step to its end."""


class SessionStarted(InSession, total=False):
    """`harness.session.started` opens a harness session. A resume compares its manifest with the current one."""

    runId: Required[str]
    role: Required[Role]
    task: Required[Task]
    manifest: Required[dict[str, Any]]
    manifestHash: Required[str]
    parentRunId: str
    callId: str


class SessionCompleted(InSession, total=False):
    """`harness.session.completed` ends a harness session, and sums the usage of its own model calls."""

    runId: Required[str]
    output: Any
    usage: Required[Usage]
    callId: str


class SessionFailed(InSession, total=False):
    """`harness.session.failed` ends a harness session with an error."""

    runId: Required[str]
    error: Required[Error]
    callId: str


class ModelCalled(InSession, total=False):
    """`harness.model.called` precedes a model call. `turn` counts the harness session's model calls from 1."""

    turn: Required[int]
    promptHash: Required[str]
    request: Required[ModelRequest]
    callId: str


class ModelResponded(InSession):
    """`harness.model.responded` holds a model's response, which a resume hands back and a report prices."""

    turn: int
    callId: str
    model: Model
    response: ModelResponse
    responseId: NotRequired[str]
    """The provider's own id of the response."""


class ModelFailed(InSession):
    """`harness.model.failed` holds the error of the model call that has the same `callId`."""

    callId: str
    error: Error
    mayBeBilled: NotRequired[bool]
    """The model had begun to answer, so a report counts the call as unpriced. It then has the `model` too."""
    model: NotRequired[Model]
    cutOff: NotRequired[bool]
    """The run's owner stopped during the call. The next owner writes this row, and then makes the call again."""


class ToolCallStarted(InSession, total=False):
    """`harness.tool_call.started` precedes a tool call. It has a `turn` if a model asked for the call."""

    turn: int
    callId: Required[str]
    caller: Required[Literal["model", "code"]]
    toolName: Required[str]
    args: Required[Any]


class ToolCallSucceeded(InSession):
    """`harness.tool_call.succeeded` holds the result of the tool call that has the same `callId`."""

    callId: str
    result: Any
    durationMs: float


class ToolCallFailed(InSession):
    """`harness.tool_call.failed` holds the error of the tool call that has the same `callId`."""

    callId: str
    error: Error
    durationMs: float


class ExecuteStepStarted(InSession):
    """`harness.execute_step.started` says that a worker begins the body of a step."""

    stepKind: StepKind
    inputHash: str


class ExecuteStepSucceeded(InSession):
    """`harness.execute_step.succeeded` says that the body of a step has returned."""

    outputHash: str
    durationMs: float


class OrchestrationRequested(TypedDict, total=False):
    """`OrchestrationRequested` records the hashes of what an orchestrator was asked to do, and with what."""

    requestHash: str
    inputHash: str
    workflowDefinitionHash: str
    outputHash: str
    capabilityManifestHash: str


class Planning(TypedDict, total=False):
    """The planner's events share this payload, from `PlannerStarted` up to `WorkflowVersionRegistered`."""

    attempt: int
    workflow: Any
    workflowVersionId: str
    errors: list[Any]


class RunStarted(TypedDict, total=False):
    """`RunStarted` opens a run. It has a `parentRunId` if the run is a sub-run of another."""

    runId: str
    workflowVersionId: str
    parentRunId: str
    input: Any
    inputHash: str
    """The hash of the input before any scrubbing, by which a resume recognises it."""
    manifest: dict[str, Any]
    manifestHash: str


class RunCompleted(TypedDict, total=False):
    """`RunCompleted` ends a run with its output, or with a reference to it."""

    output: Any
    outputRef: str


class RunFailed(TypedDict, total=False):
    """`RunFailed` ends a run with an error. The run can still be retried."""

    error: Error


class StepScheduled(InSession, total=False):
    """`StepScheduled` announces a step before its first attempt."""

    stepKind: StepKind


class StepAttemptStarted(InSession, total=False):
    """`StepAttemptStarted` opens an attempt of a step. `attemptSessionId` names the attempt's own harness session."""

    attempt: int
    attemptSessionId: str
    input: Any
    inputHash: str


class StepCompleted(InSession, total=False):
    """`StepCompleted` ends a step with its output, which a resume hands back without running the step again."""

    attempt: int
    output: Any
    outputRef: str
    artifactRefs: list[str]


class StepFailed(InSession, total=False):
    """`StepFailed` ends one attempt of a step with an error. Another attempt may follow."""

    attempt: int
    error: Error


class ParallelGroup(TypedDict, total=False):
    """The `ParallelGroup*` events share this payload. They open and end a group of branches that run side by side."""

    groupId: str
    stepPath: str
    output: Any
    error: Error


class ParallelBranch(ParallelGroup, total=False):
    """The `ParallelBranch*` events share this payload. They schedule and end one branch of a parallel group."""

    branchId: str


class OuterLoopCycleCompleted(TypedDict):
    """`OuterLoopCycleCompleted` ends one cycle of a run that repeats under a supervisor, with its decision."""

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
    MODEL_CALLED: ModelCalled,
    MODEL_FAILED: ModelFailed,
    MODEL_RESPONDED: ModelResponded,
    "harness.tool_call.started": ToolCallStarted,
    "harness.tool_call.succeeded": ToolCallSucceeded,
    "harness.tool_call.failed": ToolCallFailed,
    "harness.execute_step.started": ExecuteStepStarted,
    "harness.execute_step.succeeded": ExecuteStepSucceeded,
}
"""The type of the payload for each workflow and harness event type."""


def records_a_cost(event_type: str, payload: dict[str, Any]) -> bool:
    """Tell whether a run's event has a price in its usage, or in that of its response.

    The log refuses such an event, because a recorded price could never be corrected.
    """
    if event_type not in PAYLOAD_TYPES and not event_type.startswith("harness."):
        return False
    for holder in (payload, payload.get("response")):
        if not isinstance(holder, dict):
            continue
        usage = holder.get("usage")
        if isinstance(usage, dict) and ("costUsd" in usage or "cost_usd" in usage):
            return True
    return False
