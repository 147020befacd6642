"""The projections that are always live."""

from .artifacts import artifacts
from .chat import config, summary, user_cards
from .lifecycles import exports, interrupts, jobs, subagents, tool_calls
from .messages import messages
from .runs import run_state

BUILT_IN = (
    messages,
    tool_calls,
    interrupts,
    jobs,
    subagents,
    exports,
    user_cards,
    artifacts,
    config,
    run_state,
    summary,
)
