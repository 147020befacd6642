"""Writing records and input offsets to Kafka in one transaction."""

import threading
import time
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, Message, Producer, TopicPartition

from turnlog.runtime import Settings, kafka, metrics
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.worker.step import StaleStateError

# A dead stamper's partitions wait this long, so it is no longer than the session timeout.
_TRANSACTION_TIMEOUT_MS = 6000
# The broker writes a commit's markers after it has answered. A transaction that begins before then is refused, and
# librdkafka waits 20 ms to ask again.
_MARKERS_S = 0.008

RecordsByPartition = dict[Partition, list[tuple[bytes, bytes]]]
"""Keys and values, by where they go."""


class Transactions:
    def __init__(self, settings: Settings, transactional_id: str) -> None:
        self._settings = settings
        self._framing = framing_of(settings)
        self._guarantees = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS,
        }
        self._producer: Producer | None = None
        self._settled = False
        self._marked_at = 0.0

    def settle(self) -> None:
        """Make sure that no transaction of this worker is open, be it from a failure or an earlier life."""
        if not self._settled:
            # A new producer with the same id fences the old one, and the broker ends what that began.
            self.close()
            self._producer = kafka.producer(self._settings, self._guarantees)
            self._producer.init_transactions(kafka.TIMEOUT_S)
            self._settled = True

    def commit(
        self, outgoing: RecordsByPartition, offsets: list[TopicPartition], group_metadata: Any
    ) -> dict[Partition, range]:
        """Return the offsets that each partition's records were given."""
        assert self._producer is not None, "settle() comes first"
        framed = self._framing.framed
        outgoing = {at: [(key, framed(at.topic, value)) for key, value in each] for at, each in outgoing.items()}
        time.sleep(max(self._marked_at - time.monotonic(), 0))
        self._settled = False
        # librdkafka's send_offsets_to_transaction can ignore its timeout after a broker restarts
        # (confluentinc/librdkafka#5456). So it runs on a thread that can be left behind, to be fenced.
        outcome: Future[dict[Partition, range]] = Future()
        arguments = (outcome, self._producer, outgoing, offsets, group_metadata)
        threading.Thread(target=_transact, args=arguments, daemon=True).start()
        try:
            with metrics.COMMIT.labels("stamper").time():
                written = outcome.result(kafka.TIMEOUT_S)
        except TimeoutError:
            raise StaleStateError(f"a transaction did not end within {kafka.TIMEOUT_S} s") from None
        self._settled, self._marked_at = True, time.monotonic() + _MARKERS_S
        return written

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer.poll(0)
            self._producer = None


def _transact(
    outcome: Future[dict[Partition, range]],
    producer: Producer,
    outgoing: RecordsByPartition,
    offsets: list[TopicPartition],
    group_metadata: Any,
) -> None:
    written: dict[Partition, range] = {}

    def note_last(error: KafkaError | None, message: Message) -> None:
        if error is None:
            partition = Partition(message.topic() or "", message.partition() or 0)
            end = (message.offset() or 0) + 1
            written[partition] = range(end - len(outgoing[partition]), end)

    try:
        producer.begin_transaction()
        for (topic, number), records in outgoing.items():
            for key, value in records[:-1]:
                producer.produce(topic, value, key, number)
            key, value = records[-1]
            producer.produce(topic, value, key, number, note_last)
        producer.send_offsets_to_transaction(offsets, group_metadata, kafka.TIMEOUT_S)
        producer.commit_transaction(kafka.TIMEOUT_S)
    except Exception as error:
        outcome.set_exception(error)
    else:
        outcome.set_result(written)
