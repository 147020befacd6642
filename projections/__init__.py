"""Pure folds over rows. One definition serves the offline fold and the live projector."""

from .artifacts import artifacts
from .catalog import BUILT_IN
from .chat import config, summary, user_cards
from .definition import Fold, FoldResult, Projection, ProjectionError, fold
from .lifecycles import create_job_projection, exports, interrupts, jobs, subagents, tool_calls
from .messages import Content, ContentLedger, messages, replay_content_events
from .runs import run_state
from .session import SessionState, hydrate_from_events

__all__ = [
    "BUILT_IN",
    "Content",
    "ContentLedger",
    "Fold",
    "FoldResult",
    "Projection",
    "ProjectionError",
    "SessionState",
    "artifacts",
    "config",
    "create_job_projection",
    "exports",
    "fold",
    "hydrate_from_events",
    "interrupts",
    "jobs",
    "messages",
    "replay_content_events",
    "run_state",
    "subagents",
    "summary",
    "tool_calls",
    "user_cards",
]
