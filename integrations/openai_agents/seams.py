"""The places at which turnlog wraps the SDK's functions. Outside a turnlog run, each does as it did before.

The SDK has no hook around a model call or a tool call. Copies of the agents would miss those that a guardrail or a
tool runs, and would take the place of the user's own in results and hooks.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from agents import AgentBase, OpenAIChatCompletionsModel, OpenAIResponsesModel, OpenAIResponsesWSModel, tool
from agents.run_internal import run_loop, tool_execution

from turnlog.integrations.openai_agents import billing, tools
from turnlog.integrations.openai_agents.models import DurableModel
from turnlog.integrations.seams import Seam, install_seams
from turnlog.replay.hosting import HostedRun, enclosing_run


def _get_model(run: HostedRun, original: Callable[..., Any], agent: AgentBase[Any], *others: Any) -> DurableModel:
    return DurableModel(run, original(agent, *others), agent.name)


_SEAMS: list[tuple[Any, str, Callable[..., Any]]] = [
    (run_loop, "get_model", _get_model),
    (tool_execution, "_invoke_function_tool_with_metadata", tools.invoke_function_tool),
    (tool, "maybe_invoke_function_tool_failure_error_function", tools.note_failure),
    (AgentBase, "get_all_tools", tools.get_all_tools),
]
_OPENAI_MODELS = (OpenAIResponsesModel, OpenAIResponsesWSModel, OpenAIChatCompletionsModel)


def install() -> None:
    """Wrap the SDK's functions, unless that has been done. Raises TurnlogError if its version lacks one of them."""
    seams: list[Seam] = [(holder, name, partial(_only_in_a_run, durable)) for holder, name, durable in _SEAMS]
    seams += [(model_class, "_fetch_response", billing.fetch_response) for model_class in _OPENAI_MODELS]
    install_seams(seams, "openai-agents", "0.30")


def _only_in_a_run(durable: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    run = enclosing_run()
    if run is None:
        return original(*args, **kwargs)
    return durable(run, original, *args, **kwargs)
