"""Tells a harmless resend from a different event that has the id of an earlier one."""

from hashlib import sha256

import msgspec

from turnlog.schemas.meanings.spans import SPAN, is_made_from_a_span, span_digest
from turnlog.schemas.records.event import Event, written_digest


class Fingerprint(msgspec.Struct, frozen=True, gc=False):
    """What `is_resend` must know of an earlier event. It is small, however large that event is."""

    event_type: str
    is_offloaded: bool
    digest: str
    """The digest of the span that the payload holds, or else of the payload as it was written.

    The log table keeps it beside a large row, so what it is computed from must never change.
    """


Earlier = Event | Fingerprint
"""An event that has become a row, or its fingerprint."""


def fingerprint_of(event: Event) -> Fingerprint:
    """Return the event's fingerprint, which costs as much as parsing its payload. No content makes it raise."""
    try:
        of_span = span_digest(event.payload_json) if event.event_type == SPAN else None
        digest = of_span or written_digest(event)
    except MemoryError:
        raise
    except Exception:  # Release 0.1.0 could store a payload that is too deep to parse again. Its text stands for it.
        digest = sha256(event.payload_json.encode()).hexdigest()
    return Fingerprint(event.event_type, "offloaded" in event.attributes, digest)


def is_copy(event: Event, earlier: Earlier) -> bool:
    """Tell whether the event has the very type and payload text of the earlier one, as nearly every resend has."""
    if isinstance(earlier, Fingerprint):
        return False
    return event.event_type == earlier.event_type and event.payload_json == earlier.payload_json


def is_resend(event: Event, earlier: Earlier) -> bool:
    """Tell whether an event has the same type and payload as the earlier event with its id.

    Spacing, escapes and the order of keys do not count, nor does it matter whether either payload was offloaded.
    Nor does what different releases have read from the same span.

    A caller that compares many events with one earlier event passes its fingerprint, so that it is parsed only once.
    """
    if event.event_type != earlier.event_type:
        return False
    if is_copy(event, earlier) or is_made_from_a_span(event):
        return True
    theirs = earlier if isinstance(earlier, Fingerprint) else fingerprint_of(earlier)
    ours = fingerprint_of(event)
    if event.event_type == SPAN and (ours.is_offloaded or theirs.is_offloaded):
        return True  # Only its digest is known of an offloaded payload, so the span's id has to do.
    return ours.digest == theirs.digest
