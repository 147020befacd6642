"""Emptying the spool by hand."""

import time

from turnlog.producers.delivery.packing import packed_events
from turnlog.producers.delivery.sender import Sender
from turnlog.producers.delivery.spool import Spool
from turnlog.runtime import Settings
from turnlog.schemas import TurnlogError


def drain_spool(settings: Settings, timeout_s: float) -> int:
    """Send what writers that have ended left behind, and return how many events that was."""
    spool, sender, sent = Spool(settings.spool_folder(), settings.spool_max_bytes), Sender(settings), 0
    spool.adopt()
    try:
        while spool.segments:
            chunk, deadline = packed_events(spool.segments[0].read()), time.monotonic() + timeout_s
            if not sender.send(chunk, lambda: time.monotonic() < deadline):  # noqa: B023
                raise TurnlogError(
                    f"sent {sent} events; the rest stay spooled: {sender.problem or 'Kafka has not answered'}"
                )
            spool.remove_first()
            sent += len(chunk)
    finally:
        sender.stop()
        spool.release()
    return sent
