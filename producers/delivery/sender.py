"""Handing a chunk of events to Kafka."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from turnlog.producers.delivery.packing import PackedEvent, Packer
from turnlog.runtime import Settings, kafka
from turnlog.runtime.artifacts import StoreUnavailableError
from turnlog.runtime.kafka.registry import RegistryUnavailableError, framing_of
from turnlog.runtime.workarounds.kafka.producer_id_delay import hasten_producer_id

ASK_FOR_NODES_S = 1
"""A thread that has events to send waits this long for Kafka to name its nodes."""

_RETRIES = {
    "retry.backoff.ms": 100,
    "retry.backoff.max.ms": 800,
    "reconnect.backoff.ms": 100,
    "reconnect.backoff.max.ms": 800,
}
# While it waits for Kafka, `send` asks this often whether to go on.
_POLL_S = 0.1
_UNKNOWN_TOPIC_CODES = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


class ChunkSender(Protocol):
    """What takes chunks of events to the log: a `Sender` to Kafka, or an `HttpSender` to the server."""

    problem: str | None
    """The latest reason why a chunk has not got through."""

    def send(self, chunk: Sequence[PackedEvent], keep_waiting: Callable[[], bool]) -> bool:
        """Send the chunk, and return True once Kafka has each of its events that is not marked with a `refusal`."""

    def stop(self) -> None:
        """Give up what has not been confirmed, and release the connections."""


class Sender:
    """A Kafka producer that sends one chunk at a time to the events topic. Only one thread may send with it."""

    def __init__(self, settings: Settings) -> None:
        self.problem: str | None = None
        """The latest reason why a chunk has not got through. A confirmed chunk clears it."""
        self.nodes: frozenset[str] = frozenset()
        """The brokers of the cluster that it has reached, or none before that. Two clusters share no node.

        Each is named by the cluster's id and the address that it advertises. The id alone would not do, since Kafka's
        container image gives every cluster the same one.
        """
        self._settings = settings.override(kafka=_RETRIES | dict(settings.kafka))
        self._packer = Packer(settings)
        self._framing = framing_of(settings)
        self._refused = False
        self._producer = self._new_producer()
        self._is_producer_new = True

    def send(self, chunk: Sequence[PackedEvent], keep_waiting: Callable[[], bool]) -> bool:
        """Offload the chunk's large values, send its events in order, and wait for Kafka while `keep_waiting` agrees.

        Returns True once Kafka has confirmed the whole chunk. After False, any part of it may have arrived, and the
        whole must be sent again. If `keep_waiting` ended the wait, the producer keeps trying until `stop` or
        `start_afresh`.
        """
        try:
            records = self._records_of(chunk)
        except (StoreUnavailableError, RegistryUnavailableError) as error:
            self.problem = str(error)
            return False
        self._refused = False
        is_first_chunk = self._is_producer_new
        try:
            self._produce(chunk, records)
            while self._producer.flush(_POLL_S) > 0 and not self._refused:
                if not keep_waiting():
                    return False
        except KafkaException as error:
            self._on_refusal(error.args[0])
        if self._refused:
            self.start_afresh()  # the error may have been fatal to the producer
            return False
        self.problem = None
        if is_first_chunk:  # it is too late to ask when the events must be spooled
            self.ask_for_nodes(ASK_FOR_NODES_S)
        return True

    def ask_for_nodes(self, timeout_s: float) -> frozenset[str]:
        """Ask Kafka for `nodes`, and return them. They stay as they were if Kafka does not answer in time."""
        with suppress(KafkaException):
            cluster = self._producer.list_topics(self._settings.events_topic, timeout_s)
            self.nodes = frozenset(f"{cluster.cluster_id}/{each.host}:{each.port}" for each in cluster.brokers.values())
        return self.nodes

    def start_afresh(self) -> None:
        """Give up the records that Kafka has not confirmed, and go on with a new producer."""
        self._purge()
        self._producer = self._new_producer()
        self._is_producer_new = True

    def stop(self) -> None:
        """Give up the records that Kafka has not confirmed, and end the producer. Those on their way may yet arrive."""
        self._purge()
        # Its callbacks refer to this object, so its threads would otherwise last until a garbage collection.
        self._producer.close()

    def _purge(self) -> None:
        self._refused = True  # so that the purge's own errors do not replace `problem`
        with suppress(KafkaException):
            self._producer.purge()
            self._producer.poll(0)

    def _records_of(self, chunk: Sequence[PackedEvent]) -> list[bytes]:
        topic = self._settings.events_topic
        offloaded = [self._packer.offloaded(event) if event.is_large else event for event in chunk]
        return [self._framing.framed(topic, event.record) for event in offloaded]

    def _produce(self, chunk: Sequence[PackedEvent], records: list[bytes]) -> None:
        topic = self._settings.events_topic
        produce = self._producer.produce
        for event, record in zip(chunk, records, strict=True):
            produce(topic, record, event.key)
        if self._is_producer_new:
            self._is_producer_new = False
            hasten_producer_id(self._producer, topic)

    def _new_producer(self) -> Producer:
        return kafka.producer(
            self._settings,
            {
                **kafka.IN_ORDER,
                "delivery.report.only.error": True,
                "on_delivery": self._on_refusal,
                "error_cb": self._on_problem,
            },
        )

    def _on_refusal(self, error: KafkaError, message: Message | None = None) -> None:
        if not self._refused:  # the first refusal is the cause of the others
            remedy = "; run `turnlog migrate`" if error.code() in _UNKNOWN_TOPIC_CODES else ""
            self.problem = error.str() + remedy
        self._refused = True

    def _on_problem(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which says less than the error before it
            self.problem = error.str()
