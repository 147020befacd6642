"""Getting events out."""

from .async_log import AsyncEventLog
from .chats import EventRejectedError
from .entities import EntityState
from .log import EventLog
from .outcomes import Outcome
from .selection import ChatExtent, Filters, SessionPage
from .verify import Damage, Verification

__all__ = [
    "AsyncEventLog",
    "ChatExtent",
    "Damage",
    "EntityState",
    "EventLog",
    "EventRejectedError",
    "Filters",
    "Outcome",
    "SessionPage",
    "Verification",
]
