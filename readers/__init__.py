"""Reading the log: `EventLog` from threads, and `AsyncEventLog` from asyncio tasks."""

from turnlog.integrity.bundle import BundleError, verify_bundle
from turnlog.integrity.chain_walk import Damage, Verification
from turnlog.projections import Entity
from turnlog.readers.async_log import AsyncEventLog
from turnlog.readers.chat_reader import EventRejectedError
from turnlog.readers.log import EventLog
from turnlog.readers.queries.outcomes import Outcome
from turnlog.readers.queries.selection import ChatExtent, Filters, SessionPage

__all__ = [
    "AsyncEventLog",
    "BundleError",
    "ChatExtent",
    "Damage",
    "Entity",
    "EventLog",
    "EventRejectedError",
    "Filters",
    "Outcome",
    "SessionPage",
    "Verification",
    "verify_bundle",
]
