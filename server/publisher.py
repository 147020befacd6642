"""Sending requests' events to Kafka. Nothing is spooled: the client has the copy, and is told to send it again."""

import asyncio
import threading
import time
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple

from ..producers.sender import Outgoing, Sender
from ..runtime import Settings
from ..schemas import Event, TurnlogError

# Below the ten seconds after which an OpenTelemetry exporter gives up.
_PATIENCE_S = 5


class KafkaUnavailableError(TurnlogError):
    pass


class _Parcel(NamedTuple):
    records: list[Outgoing]
    deadline: float
    done: Future[None]


class Publisher:
    """One thread sends together all that has come in while it waited for Kafka."""

    def __init__(self, settings: Settings) -> None:
        self._sender = Sender(settings)
        self._waiting: SimpleQueue[_Parcel] = SimpleQueue()
        threading.Thread(target=self._run, name="turnlog-publisher", daemon=True).start()

    def prepare(self, event: Event) -> Outgoing:
        """In the request's own thread, so that a slow artifact store holds up no other."""
        return self._sender.ready_to_send(event)

    async def publish(self, records: list[Outgoing]) -> None:
        """Return once Kafka has acknowledged every record."""
        if records:
            done: Future[None] = Future()
            done.set_running_or_notify_cancel()
            self._waiting.put(_Parcel(records, time.monotonic() + _PATIENCE_S, done))
            await asyncio.wrap_future(done)

    def _run(self) -> None:
        while True:
            parcels = [self._waiting.get()]
            parcels += [self._waiting.get() for _ in range(self._waiting.qsize())]
            try:
                self._send(parcels)
            except Exception as error:  # this thread must outlive any failure
                for parcel in parcels:
                    parcel.done.set_exception(error)
            else:
                for parcel in parcels:
                    parcel.done.set_result(None)

    def _send(self, parcels: list[_Parcel]) -> None:
        deadline = max(parcels[0].deadline, time.monotonic() + 1)
        records = [record for parcel in parcels for record in parcel.records]
        if not self._sender.send(records, lambda: time.monotonic() < deadline):
            self._sender.start_afresh()  # or events would arrive after their client was told that they did not
            raise KafkaUnavailableError(f"Kafka: {self._sender.problem or 'no answer'}")
