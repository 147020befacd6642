"""OpenTelemetry traces as events."""

from .mapping import events_by_span
from .spans import export_request_in

__all__ = ["events_by_span", "export_request_in"]
