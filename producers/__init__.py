"""Getting events in."""

from .recording import record_async_stream, record_stream, record_tool_call, resolve_interrupt
from .results import DeliveryError, FlushResult
from .scrubbing import ScrubError, keep_only
from .writer import EventLogWriter

__all__ = [
    "DeliveryError",
    "EventLogWriter",
    "FlushResult",
    "ScrubError",
    "keep_only",
    "record_async_stream",
    "record_stream",
    "record_tool_call",
    "resolve_interrupt",
]
