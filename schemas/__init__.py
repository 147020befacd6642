"""What the log holds: events, rows, their encodings, their vocabulary and their limits."""

from turnlog.schemas.errors import InvalidEventError, TurnlogError
from turnlog.schemas.labels import Labels
from turnlog.schemas.meanings.vocabulary import (
    ActorType,
    DomainEventTypes,
    Severity,
    resolve_domain_event_type,
    severity_of,
)
from turnlog.schemas.records.event import Event
from turnlog.schemas.records.row import Row

__all__ = [
    "ActorType",
    "DomainEventTypes",
    "Event",
    "InvalidEventError",
    "Labels",
    "Row",
    "Severity",
    "TurnlogError",
    "resolve_domain_event_type",
    "severity_of",
]
