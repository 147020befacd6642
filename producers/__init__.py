"""Getting events in."""

from .delivery import DeliveryError, FlushResult
from .writer import EventLogWriter

__all__ = ["DeliveryError", "EventLogWriter", "FlushResult"]
