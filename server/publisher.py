"""Sending requests' events to Kafka. Nothing is spooled: the client has the copy, and is told to send it again."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from ..producers.sender import Outgoing, Sender
from ..runtime import Settings
from ..schemas import Event, TurnlogError

# Below the ten seconds after which an OpenTelemetry exporter gives up.
_PATIENCE_S = 5
_LANES = 3


class KafkaUnavailableError(TurnlogError):
    pass


class _Parcel(NamedTuple):
    records: list[Outgoing]
    deadline: float
    done: Future[None]


class Publisher:
    """A lane that is free sends all that is waiting. With a few, a small request seldom waits behind a large one."""

    def __init__(self, settings: Settings) -> None:
        self._senders = [Sender(settings) for _ in range(_LANES)]
        self._waiting: SimpleQueue[_Parcel] = SimpleQueue()
        for sender in self._senders:
            threading.Thread(target=self._run, args=[sender], name="turnlog-publisher", daemon=True).start()

    def prepare(self, event: Event) -> Outgoing:
        """In the request's own thread, so that a slow artifact store holds up no other."""
        return self._senders[0].ready_to_send(event)

    async def publish(self, records: list[Outgoing]) -> None:
        """Return once Kafka has acknowledged every record."""
        if records:
            done: Future[None] = Future()
            done.set_running_or_notify_cancel()
            self._waiting.put(_Parcel(records, time.monotonic() + _PATIENCE_S, done))
            await asyncio.wrap_future(done)

    def _run(self, sender: Sender) -> None:
        while True:
            parcels = [self._waiting.get()]
            with suppress(Empty):
                while True:
                    parcels.append(self._waiting.get_nowait())
            try:
                self._send(sender, parcels)
            except Exception as error:  # this thread must outlive any failure
                for parcel in parcels:
                    parcel.done.set_exception(error)
            else:
                for parcel in parcels:
                    parcel.done.set_result(None)

    def _send(self, sender: Sender, parcels: list[_Parcel]) -> None:
        deadline = max(parcels[0].deadline, time.monotonic() + 1)
        records = [record for parcel in parcels for record in parcel.records]
        if not sender.send(records, lambda: time.monotonic() < deadline):
            sender.start_afresh()  # or events would arrive after their client was told that they did not
            raise KafkaUnavailableError(f"Kafka: {sender.problem or 'no answer'}")
