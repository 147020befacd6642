"""Emptying the spool by hand, as `turnlog spool drain` does."""

import time

from turnlog.producers.delivery.packing import PackedEvent, packed_events
from turnlog.producers.delivery.sender import Sender
from turnlog.producers.delivery.spool import Spool
from turnlog.runtime import Settings
from turnlog.schemas import TurnlogError


def drain_spool(settings: Settings, timeout_s: float) -> int:
    """Send the events that ended writers left in the spool, and return how many there were.

    Raises TurnlogError if Kafka refuses a spool file's events or has not confirmed them within `timeout_s`. That file
    and the later ones stay in the spool.
    """
    spool = Spool(settings.spool_folder(), settings.spool_max_bytes)
    sender = Sender(settings)
    sent = 0
    spool.adopt()
    try:
        while segment := spool.first():
            chunk = packed_events(segment.read())
            if not _send_within(sender, chunk, timeout_s):
                problem = sender.problem or "Kafka has not answered"
                raise TurnlogError(f"sent {sent} events; the rest stay spooled: {problem}")
            spool.remove_first()
            sent += len(chunk)
    finally:
        sender.stop()
        spool.release()
    return sent


def _send_within(sender: Sender, chunk: list[PackedEvent], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    return sender.send(chunk, lambda: time.monotonic() < deadline)
