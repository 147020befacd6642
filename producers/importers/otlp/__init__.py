"""OpenTelemetry traces as events."""

from turnlog.producers.importers.otlp.mapping import events_by_span
from turnlog.producers.importers.otlp.spans import export_request_in

__all__ = ["events_by_span", "export_request_in"]
