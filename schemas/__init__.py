"""Every format: events, rows, their encodings, the hash and the limits."""

from .errors import InvalidEventError, TurnlogError
from .event import Event
from .row import Row
from .vocabulary import ActorType, DomainEventTypes, Severity, resolve_domain_event_type, severity_of

__all__ = [
    "ActorType",
    "DomainEventTypes",
    "Event",
    "InvalidEventError",
    "Row",
    "Severity",
    "TurnlogError",
    "resolve_domain_event_type",
    "severity_of",
]
