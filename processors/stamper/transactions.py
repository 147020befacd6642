"""Writes a batch's records and its input offsets to Kafka in one transaction."""

from functools import partial
from typing import Any

from confluent_kafka import KafkaError, Message, Producer, TopicPartition

from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.workarounds.kafka_transaction_markers import MarkerPause
from turnlog.runtime.workarounds.librdkafka_transaction_hang import call_or_abandon
from turnlog.runtime.worker.step import StaleStateError

# A dead stamper's partitions wait this long, so it is no longer than the consumer's `session.timeout.ms`.
_TRANSACTION_TIMEOUT_MS = 6000

RecordsByPartition = dict[Partition, list[tuple[bytes, bytes]]]
"""The keys and values that go to each partition, in order. No list is empty."""


class Transactions:
    """Owns one stamper's transactional producer, and replaces it after any failure."""

    def __init__(self, settings: Settings, transactional_id: str) -> None:
        self._settings = settings
        self._framing = framing_of(settings)
        self._guarantees = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS,
        }
        self._producer: Producer | None = None
        self._is_settled = False
        self._marker_pause = MarkerPause()

    def settle(self) -> None:
        """End any transaction that a failure or an earlier process has left open under this transactional id.

        Call this before the first `commit`, and after one that has failed.
        """
        if self._is_settled:
            return
        # A new producer with the same id fences the old one, and the broker ends what that began.
        self.close()
        self._producer = kafka.producer(self._settings, self._guarantees)
        self._producer.init_transactions(kafka.TIMEOUT_S)
        self._is_settled = True

    def commit(
        self, outgoing: RecordsByPartition, offsets: list[TopicPartition], group_metadata: Any
    ) -> dict[Partition, range]:
        """Write the records and commit the input `offsets` atomically, and return the offsets that the records got.

        Raises KafkaException if the transaction fails, and StaleStateError if it does not end in time. In both cases
        it may have been committed all the same.
        """
        assert self._producer is not None, "settle() comes first"
        if self._framing.has_registry:
            outgoing = self._framed(outgoing)
        self._marker_pause.wait()
        self._is_settled = False
        transact = partial(_transact, self._producer, outgoing, offsets, group_metadata)
        try:
            with metrics.COMMIT.labels("stamper").time():
                written = call_or_abandon(transact, kafka.TIMEOUT_S)
        except TimeoutError:
            raise StaleStateError(f"a transaction did not end within {kafka.TIMEOUT_S} s") from None
        self._is_settled = True
        self._marker_pause.note_commit()
        return written

    def _framed(self, outgoing: RecordsByPartition) -> RecordsByPartition:
        framed = self._framing.framed
        return {
            partition: [(key, framed(partition.topic, value)) for key, value in records]
            for partition, records in outgoing.items()
        }

    def close(self) -> None:
        """Drop the producer, with any records that it has not sent."""
        if self._producer is not None:
            self._producer.purge()
            self._producer.poll(0)
            self._producer = None


def _transact(
    producer: Producer, outgoing: RecordsByPartition, offsets: list[TopicPartition], group_metadata: Any
) -> dict[Partition, range]:
    written: dict[Partition, range] = {}

    def note_last(error: KafkaError | None, message: Message) -> None:
        if error is None:
            partition = Partition(message.topic() or "", message.partition() or 0)
            end = (message.offset() or 0) + 1
            written[partition] = range(end - len(outgoing[partition]), end)

    producer.begin_transaction()
    for (topic, number), records in outgoing.items():
        # A callback for every record would be slow, so only a partition's last record has one.
        *earlier, (last_key, last_value) = records
        for key, value in earlier:
            producer.produce(topic, value, key, number)
        producer.produce(topic, last_value, last_key, number, note_last)
    producer.send_offsets_to_transaction(offsets, group_metadata, kafka.TIMEOUT_S)
    producer.commit_transaction(kafka.TIMEOUT_S)
    return written
