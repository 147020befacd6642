"""The queue between `write` and Kafka, and the thread that empties it in order."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..runtime import Settings, kafka
from ..runtime.artifacts import ArtifactStore, StoreUnavailableError
from ..schemas import Event, InvalidEventError, TurnlogError
from ..schemas.codec import EVENTS
from ..schemas.event import record_key
from ..schemas.limits import MAX_PAYLOAD_BYTES, MIB, OFFLOAD_ABOVE_BYTES
from ..schemas.payloads import size_in_bytes

MAX_QUEUED_BYTES = 512 * MIB
_CHUNK_BYTES = 8 * MIB
_LINGER_S = 0.005
_STORE_RETRY_S = 0.5
# What a queued event costs in memory apart from its payload.
_OVERHEAD_BYTES = 300


log = logging.getLogger(__name__)


class _Queued(NamedTuple):
    key: bytes
    record: bytes | Event
    """An event whose payload is still to be offloaded, which takes I/O."""
    event_id: str
    size_bytes: int


class DeliveryError(TurnlogError):
    """An event that did not reach Kafka and will not be tried again."""

    code: ClassVar[int] = 4001

    def __init__(self, event_id: str, reason: str) -> None:
        super().__init__(f"error {self.code}: event {event_id} was not delivered: {reason}")
        self.event_id, self.reason = event_id, reason


@dataclass(frozen=True)
class FlushResult:
    """What became of the events since the last flush. True if every one was delivered."""

    delivered: int
    pending: list[str] = field(repr=False)
    """The ids that Kafka has not confirmed yet. The writer keeps trying."""
    failed: list[DeliveryError] = field(repr=False)
    problem: str | None
    """Why events are pending or have failed."""

    def __bool__(self) -> bool:
        return not self.pending and not self.failed


class Delivery:
    """Sends a chunk at a time, and takes it off the queue once Kafka has answered for all of it."""

    def __init__(self, settings: Settings, on_error: Callable[[DeliveryError], object] | None) -> None:
        self._settings, self._on_error = settings, on_error
        self._producer = self._new_producer()
        self._store = ArtifactStore(url) if (url := settings.artifact_address()) else None
        self._changed = threading.Condition(threading.Lock())
        self._queue: deque[_Queued] = deque()
        self._queued_bytes = 0
        self._settled = 0
        self._delivered = 0
        self._failed: deque[DeliveryError] = deque()
        self._refused_in_chunk = 0
        self._problem: str | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="turnlog-writer", daemon=True)
        self._thread.start()

    def put(self, event: Event) -> None:
        size_bytes = size_in_bytes(event.payload_json)
        if size_bytes > MAX_PAYLOAD_BYTES and not self._store:
            raise InvalidEventError(
                f"the payload has {size_bytes:,} bytes; above {MAX_PAYLOAD_BYTES:,} it needs an artifact store "
                "that the readers can reach too: set TURNLOG_ARTIFACT_URL",
                "too_large",
            )
        record = event if self._store and size_bytes > OFFLOAD_ABOVE_BYTES else EVENTS.encode(event)
        queued = _Queued(record_key(event.tenant_id, event.chat_id), record, event.id, size_bytes + _OVERHEAD_BYTES)
        with self._changed:
            if self._closed:
                raise TurnlogError("the writer is closed")
            if self._queued_bytes < MAX_QUEUED_BYTES:
                self._queue.append(queued)
                self._queued_bytes += queued.size_bytes
                if len(self._queue) == 1:
                    self._changed.notify_all()
                return
        self._fail(event.id, f"{MAX_QUEUED_BYTES // MIB} MiB of events are already waiting for Kafka")

    def flush(self, timeout: float | None) -> FlushResult:
        with self._changed:
            target = self._settled + len(self._queue)
            self._changed.wait_for(lambda: self._settled >= target or self._closed, timeout)
            pending = [queued.event_id for queued in islice(self._queue, max(0, target - self._settled))]
            failed = [self._failed.popleft() for _ in range(len(self._failed))]
            delivered, self._delivered = self._delivered, 0
        problem = failed[-1].reason if failed else (self._problem or "Kafka has not answered yet") if pending else None
        return FlushResult(delivered, pending, failed, problem)

    def close(self, timeout: float | None) -> FlushResult:
        result = self.flush(timeout)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        for queued in self._queue:
            self._fail(queued.event_id, f"the writer closed before Kafka confirmed it ({result.problem})")
        return result

    def _new_producer(self) -> Producer:
        return kafka.producer(
            self._settings,
            {
                # Giving up on one event while later ones go through would reorder a chat.
                "message.timeout.ms": 0,
                "delivery.report.only.error": True,
                "on_delivery": self._on_refusal,
                "error_cb": self._on_problem,
            },
        )

    def _run(self) -> None:
        while chunk := self._next_chunk():
            if not self._send(chunk):
                break
            with self._changed:
                for _ in chunk:
                    self._queued_bytes -= self._queue.popleft().size_bytes
                self._settled += len(chunk)
                self._delivered += len(chunk) - self._refused_in_chunk
                self._refused_in_chunk, self._problem = 0, None
                self._changed.notify_all()
        self._producer.purge()
        self._producer.poll(0)

    def _next_chunk(self) -> list[_Queued]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
        time.sleep(_LINGER_S)
        chunk, size_bytes = [], 0
        with self._changed:
            for record in () if self._closed else self._queue:
                chunk.append(record)
                if (size_bytes := size_bytes + record.size_bytes) > _CHUNK_BYTES:
                    break
        return chunk

    def _send(self, chunk: list[_Queued]) -> bool:
        """False if the writer was closed first."""
        topic, produce = self._settings.events_topic, self._producer.produce
        for key, record, event_id, _ in chunk:
            if (value := record if isinstance(record, bytes) else self._offload(record)) is None:
                return False
            try:
                produce(topic, value, key)
            except KafkaException as error:
                self._refuse(event_id, error.args[0])
        while self._producer.flush(0.1):
            if self._closed:
                return False
        if self._refused_in_chunk:
            self._producer = self._new_producer()  # the error may have been fatal to the old one
        return True

    def _offload(self, event: Event) -> bytes | None:
        """Its artifacts are durable before it is sent, and later events wait behind it. None if closed first."""
        while self._store and not self._closed:
            try:
                return EVENTS.encode(self._store.offload(event))
            except StoreUnavailableError as error:
                if self._problem != str(error):
                    log.warning("events are waiting for %s", error)
                self._problem = str(error)
                time.sleep(_STORE_RETRY_S)
        return None

    def _on_refusal(self, error: KafkaError, message: Message) -> None:
        if not self._closed:
            self._refuse(EVENTS.decode(message.value() or b"").id, error)

    def _refuse(self, event_id: str, error: KafkaError) -> None:
        self._refused_in_chunk += 1
        unknown = error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
        self._fail(event_id, error.str() + ("; run `turnlog migrate`" if unknown else ""))

    def _on_problem(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which says less than the error before it
            self._problem = error.str()

    def _fail(self, event_id: str, reason: str) -> None:
        error = DeliveryError(event_id, reason)
        self._failed.append(error)
        log.error("%s", error)
        if self._on_error:
            try:
                self._on_error(error)
            except Exception:
                log.exception("the writer's on_error callback raised")
