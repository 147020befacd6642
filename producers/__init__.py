"""Getting events in."""

from .delivery import DeliveryError, FlushResult
from .recording import record_async_stream, record_stream, record_tool_call, resolve_interrupt
from .writer import EventLogWriter

__all__ = [
    "DeliveryError",
    "EventLogWriter",
    "FlushResult",
    "record_async_stream",
    "record_stream",
    "record_tool_call",
    "resolve_interrupt",
]
