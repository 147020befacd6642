"""The capability that makes each of an agent's runs a turnlog run."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from pydantic_ai import (
    AbstractToolset,
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRequest,
    RunContext,
    ToolApproved,
    ToolDenied,
    UserError,
    UserPromptPart,
)
from pydantic_ai._enqueue import unit_bodies_run_here
from pydantic_ai._run_context import CALLER_BLOCK_RUN_VAR
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    CombinedCapability,
    Instrumentation,
    WrapRunHandler,
)
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    CallToolResult,
    DurabilityEngineSpec,
    DurableOperation,
    ToolsetCallToolId,
    ToolsetCallToolParams,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.durable_exec._operation import IdentityParameterTransport, NoCacheIdentity
from pydantic_ai.durable_exec._toolset import record_tool_call_result
from pydantic_ai.durable_exec._utils import DurableModel
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT

from turnlog.integrations.plain import as_plain
from turnlog.integrations.pydantic_ai.backend import ADDRESS_MARK, Backend, opened_run_ids
from turnlog.integrations.pydantic_ai.messages import as_messages, as_requested, open_calls, output_tool_return
from turnlog.integrations.pydantic_ai.streaming import make_live, tap
from turnlog.integrations.pydantic_ai.toolsets import with_every_call_recorded
from turnlog.integrations.users import as_user_id
from turnlog.replay import Answer, NondeterminismError, Runs, RunSuspended
from turnlog.replay.hosting import HostedRun, Job, current_run
from turnlog.schemas import Labels
from turnlog.schemas.ids import new_id

_default_run_id: ContextVar[str | None] = ContextVar("turnlog_default_run_id", default=None)


class TurnlogDurability(BaseDurabilityCapability[AgentDepsT]):
    """Add it to an agent's `capabilities`, and each of the agent's runs is a run of `runs`, under its `run_id`.

    A run's `user_id`, `conversation_id` and `metadata={"tags": …}` are its chat's user, session and tags; `user`,
    `session` and `tags` stand in for them. Tool calls that need approval suspend the run, unless `approvals` is false,
    which leaves them to the framework. `models`, `event_stream_handler` and `name` are as for its other engines.
    """

    engine_spec: ClassVar[DurabilityEngineSpec] = DurabilityEngineSpec(
        engine_name="turnlog",
        durable_unit_noun="call",
        durable_container_noun="run",
        codec=JSON_CODEC,
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-in-durable-unit", "dynamic": "enter-never"},
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(RunSuspended,),
        nondeterminism_error_types=(NondeterminismError,),
    )

    def __init__(
        self,
        runs: Runs,
        *,
        user: str | int | None = None,
        session: str | None = None,
        tags: Mapping[str, str] | None = None,
        approvals: bool = True,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._runs = runs
        self._labels = Labels(as_user_id(user), session, tags or {})
        self._asks_for_approvals = approvals
        self._models_met: WeakValueDictionary[str, Model] = WeakValueDictionary()

    @property
    def in_durable_context(self) -> bool:
        """It is always true, since the capability opens the run itself."""
        return True

    def for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> AbstractCapability[AgentDepsT]:
        """Return the capability for one agent, which needs no name."""
        named = copy.copy(self)
        named.name = self.name or agent.name or "agent"
        bound = super(TurnlogDurability, named).for_agent(agent)
        return CombinedCapability([_Opener(self._runs, self._labels), bound])

    def get_durable_operation_backend(self) -> Backend:
        """Return what records the agent's calls."""
        return Backend(self.name, self.default_model_id)

    def get_default_run_id(self) -> str:
        """Return a new id for a run that was given none, and remember that it is not the caller's."""
        run_id = f"run_{new_id()}"
        _default_run_id.set(run_id)
        return run_id

    def get_default_conversation_id(self, run_id: str) -> str:
        """Return the session of a run that neither names one nor has a history, which is the same on a resume."""
        return self._labels.session or conversation_id_from_run_id(run_id)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Ask for the approvals that no other capability has answered. An agent inside a tool cannot wait for them."""
        run = current_run()
        if run is None or run.is_in_a_call or not (self._asks_for_approvals and requests.approvals):
            return None
        answers = await run.approvals([as_requested(call) for call in requests.approvals])
        by_id = {call.tool_call_id: answer for call, answer in zip(requests.approvals, answers, strict=True)}
        return requests.build_results(
            approvals={call_id: _decision_of(answer) for call_id, answer in by_id.items()},
            answered_by={call_id: answer.by for call_id, answer in by_id.items() if answer.by},
        )

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT]:
        """Return the run's toolset with all its calls recorded. The framework sees only to its own toolset classes."""
        return with_every_call_recorded(super().get_wrapper_toolset(toolset) or toolset, self._call_once)

    async def _call_once(self, toolset: AbstractToolset[Any], params: ToolsetCallToolParams) -> Any:
        async def call_tool(params: ToolsetCallToolParams) -> CallToolResult:
            assert params.tool
            with self._tool_run_context_scope(params.ctx) as ctx:
                return await record_tool_call_result(toolset.call_tool(params.name, params.tool_args, ctx, params.tool))

        operation = DurableOperation(
            operation_id=ToolsetCallToolId("function", toolset_id=type(toolset).__name__),
            handler=call_tool,
            parameter_transport=IdentityParameterTransport[ToolsetCallToolParams](),
            cache_identity=NoCacheIdentity[ToolsetCallToolParams](),
            result_codec=self._typed_result_codec(CallToolResult),
            config_role="tool",
        )
        with unit_bodies_run_here() as run_here:
            recorded = await self.get_durable_operation_backend().bind(operation)(params)
        return await self._recorded_tool_result(recorded, params.ctx, run_here=run_here)

    @property
    def _registered_models(self) -> dict[str, Model]:
        return {**self._models_met, **super()._registered_models}

    def _find_model_id(self, model: Model) -> str | None:
        """Calls are made in the run's own process, so a run can switch to a model object that was not registered."""
        with suppress(UserError):
            return super()._find_model_id(model)
        model_id = f"{model.model_id}{ADDRESS_MARK}{id(model)}"
        self._models_met[model_id] = model
        return model_id

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT]:
        return tap(super()._model_stream_event_handler())

    async def _build_durable_model(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> DurableModel:
        return make_live(await super()._build_durable_model(ctx, request_context))


class _Opener(AbstractCapability[Any]):
    """It opens the run around all other capabilities, whereas the durability itself has to be the innermost."""

    def __init__(self, runs: Runs, labels: Labels) -> None:
        self._runs = runs
        self._labels = labels

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=(Instrumentation,))

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        run_id = ctx.run_id
        assert run_id

        def is_callers_turn() -> bool:
            block = CALLER_BLOCK_RUN_VAR.get()
            return block is not None and block.run_id == run_id

        async def work(run: HostedRun) -> AgentRunResult[Any]:
            opened_run_ids.set((*opened_run_ids.get(), run_id))
            run.expect_results(open_calls(ctx.messages))
            with replay_scope():
                result = await handler()
            run.note_results(as_messages(result.new_messages()))
            run.note_results(as_messages(output_tool_return(result)))
            return result

        given = ctx.messages if ctx.prompt is None else [ModelRequest([UserPromptPart(ctx.prompt)])]
        job = Job(as_messages(given), work, lambda result: as_plain(result.output), is_callers_turn)
        return await self._runs.host(run_id, job, self._labels_of(ctx), has_own_id=run_id != _default_run_id.get())

    def _labels_of(self, ctx: RunContext[Any]) -> Labels:
        user = as_user_id(ctx.user_id) or self._labels.user
        own = Labels(user, ctx.conversation_id, (ctx.metadata or {}).get("tags", {}))
        return replace(own, tags={**self._labels.tags, **own.tags})


def _decision_of(answer: Answer) -> ToolApproved | ToolDenied:
    if answer.decision == "edit" and isinstance(answer.edit, dict):
        return ToolApproved(override_args=answer.edit)
    return ToolApproved() if answer else ToolDenied()
