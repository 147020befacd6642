"""Getting events out."""

from .async_log import AsyncEventLog
from .bundle import BundleError, verify_bundle
from .chain_walk import Damage, Verification
from .chats import EventRejectedError
from .entities import EntityState
from .log import EventLog
from .outcomes import Outcome
from .selection import ChatExtent, Filters, SessionPage

__all__ = [
    "AsyncEventLog",
    "BundleError",
    "ChatExtent",
    "Damage",
    "EntityState",
    "EventLog",
    "EventRejectedError",
    "Filters",
    "Outcome",
    "SessionPage",
    "Verification",
    "verify_bundle",
]
