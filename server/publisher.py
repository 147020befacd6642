"""Sending requests' events to Kafka. Nothing is spooled: the client has the copy, and is told to send it again."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from turnlog.producers.delivery.packing import PackedEvent, Packer
from turnlog.producers.delivery.sender import Sender
from turnlog.runtime import Settings
from turnlog.schemas import Event, TurnlogError

# Below the ten seconds after which an OpenTelemetry exporter gives up.
_PATIENCE_S = 5
# With a few, a small request seldom waits behind a large one.
_THREADS = 3
_FLOOD_LINGER_S = 0.1


class KafkaUnavailableError(TurnlogError):
    pass


class _Parcel(NamedTuple):
    records: list[PackedEvent]
    deadline: float
    done: Future[None]


class _Lane:
    """Each of its threads, when it is free, sends all that is waiting."""

    def __init__(self, settings: Settings, threads: int, linger_s: float = 0) -> None:
        self.waiting: SimpleQueue[_Parcel] = SimpleQueue()
        self._linger_s = linger_s
        for sender in (Sender(settings) for _ in range(threads)):
            threading.Thread(target=self._run, args=[sender], name="turnlog-publisher", daemon=True).start()

    def _run(self, sender: Sender) -> None:
        while True:
            parcels = [self.waiting.get()]
            if self._linger_s:  # even a sleep of 0 would give up the GIL
                time.sleep(self._linger_s)
            with suppress(Empty):
                while True:
                    parcels.append(self.waiting.get_nowait())
            try:
                _send(sender, parcels)
            except Exception as error:  # this thread must outlive any failure
                for parcel in parcels:
                    parcel.done.set_exception(error)
            else:
                for parcel in parcels:
                    parcel.done.set_result(None)


def _send(sender: Sender, parcels: list[_Parcel]) -> None:
    deadline = max(parcels[0].deadline, time.monotonic() + 1)
    records = [record for parcel in parcels for record in parcel.records]
    if not sender.send(records, lambda: time.monotonic() < deadline):
        sender.start_afresh()  # or events would arrive after their client was told that they did not
        raise KafkaUnavailableError(f"Kafka: {sender.problem or 'no answer'}")


class Publisher:
    """A broker's work goes by the send, far more than by the event. So tenants that flood share a few large sends."""

    def __init__(self, settings: Settings) -> None:
        self._usual = _Lane(settings, _THREADS)
        self._flooded = _Lane(settings, 1, _FLOOD_LINGER_S)
        self._packer = Packer(settings)

    def prepare(self, event: Event) -> PackedEvent:
        """In the request's own thread, so that a slow artifact store holds up no other."""
        return self._packer.offloaded(self._packer.pack(event))

    async def publish(self, records: list[PackedEvent], *, is_flooding: bool = False) -> None:
        """Return once Kafka has acknowledged every record."""
        if records:
            done: Future[None] = Future()
            done.set_running_or_notify_cancel()
            lane = self._flooded if is_flooding else self._usual
            lane.waiting.put(_Parcel(records, time.monotonic() + _PATIENCE_S, done))
            await asyncio.wrap_future(done)
