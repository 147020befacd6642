"""Getting events in: the writer, what it reports, and helpers that record streams, tool calls and approvals."""

from turnlog.producers.delivery.results import DeliveryError, FlushResult
from turnlog.producers.recording import record_async_stream, record_stream, record_tool_call, resolve_interrupt
from turnlog.producers.scrubbing import ScrubError, keep_only
from turnlog.producers.writer import EventLogWriter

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
