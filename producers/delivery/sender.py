"""Handing a chunk of events to Kafka."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from turnlog.producers.delivery.packing import PackedEvent, Packer
from turnlog.runtime import Settings, kafka
from turnlog.runtime.artifacts import StoreUnavailableError
from turnlog.runtime.kafka.registry import RegistryUnavailableError, framing_of

_RETRIES = {
    "retry.backoff.ms": 100,
    "retry.backoff.max.ms": 800,
    "reconnect.backoff.ms": 100,
    "reconnect.backoff.max.ms": 800,
}


class Sender:
    def __init__(self, settings: Settings) -> None:
        self.problem: str | None = None
        """The latest reason why a chunk has not got through."""
        self._settings = settings.override(kafka=_RETRIES | dict(settings.kafka))
        self._packer, self._framing = Packer(settings), framing_of(settings)
        self._refused = False
        self._producer, self._is_new = self._new_producer(), True

    def send(self, chunk: Sequence[PackedEvent], keep_waiting: Callable[[], bool]) -> bool:
        """True once Kafka has confirmed all of it. Otherwise all of it must be sent again."""
        try:
            records = [(self._packer.offloaded(each) if each.is_large else each).record for each in chunk]
            records = [self._framing.framed(self._settings.events_topic, record) for record in records]
        except (StoreUnavailableError, RegistryUnavailableError) as error:
            self.problem = str(error)
            return False
        topic, produce, self._refused = self._settings.events_topic, self._producer.produce, False
        try:
            for each, record in zip(chunk, records, strict=True):
                produce(topic, record, each.key)
            self._hurry()
            while self._producer.flush(0.1) and not self._refused:
                if not keep_waiting():
                    return False
        except KafkaException as error:
            self._on_refusal(error.args[0])
        if self._refused:
            self.start_afresh()  # the error may have been fatal to the producer
            return False
        self.problem = None
        return True

    def _hurry(self) -> None:
        """A new producer waits half a second for its id, unless metadata arrives on a connection that is open."""
        if self._is_new:
            self._is_new = False
            with suppress(KafkaException):
                for _ in range(2):
                    self._producer.list_topics(self._settings.events_topic, 0.2)
                    time.sleep(0.01)

    def start_afresh(self) -> None:
        """Give up what Kafka has not confirmed."""
        self.stop()
        self._producer, self._is_new = self._new_producer(), True

    def stop(self) -> None:
        self._refused = True  # the purge is no news
        with suppress(KafkaException):
            self._producer.purge()
            self._producer.poll(0)

    def _new_producer(self) -> Producer:
        return kafka.producer(
            self._settings,
            {
                # Giving up on one event while later ones go through would reorder a chat.
                "message.timeout.ms": 0,
                "enable.gapless.guarantee": True,
                "delivery.report.only.error": True,
                "on_delivery": self._on_refusal,
                "error_cb": self._on_problem,
            },
        )

    def _on_refusal(self, error: KafkaError, message: Message | None = None) -> None:
        if not self._refused:
            unknown = error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
            self.problem = error.str() + ("; run `turnlog migrate`" if unknown else "")
        self._refused = True

    def _on_problem(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which says less than the error before it
            self.problem = error.str()
