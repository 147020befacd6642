"""Emptying the spool by hand."""

import time

from ..runtime import Settings
from ..schemas import TurnlogError
from .outgoing import outgoing_of
from .sender import Sender
from .spool import Spool


def drain_spool(settings: Settings, timeout_s: float) -> int:
    """Send what writers that have ended left behind, and return how many events that was."""
    spool, sender, sent = Spool(settings.spool_folder(), settings.spool_max_bytes), Sender(settings), 0
    spool.adopt()
    try:
        while spool.segments:
            chunk, deadline = outgoing_of(spool.segments[0].read()), time.monotonic() + timeout_s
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
