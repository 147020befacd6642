"""Writing records and input offsets to Kafka in one transaction."""

from typing import Any

from confluent_kafka import KafkaError, Message, Producer, TopicPartition

from ..runtime import Settings, kafka
from ..runtime.kafka import Partition

Outgoing = dict[Partition, list[tuple[bytes, bytes]]]
"""Keys and values, by where they go."""


class Transactions:
    def __init__(self, settings: Settings, transactional_id: str) -> None:
        self._settings = settings
        self._guarantees = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": kafka.TIMEOUT_S * 1000,
        }
        self._producer: Producer | None = None
        self._settled = False

    def settle(self) -> None:
        """Make sure that no transaction of this worker is open, be it from a failure or an earlier life."""
        if not self._settled:
            # A new producer with the same id fences the old one, and the broker ends what that began.
            self.close()
            self._producer = kafka.producer(self._settings, self._guarantees)
            self._producer.init_transactions(kafka.TIMEOUT_S)
            self._settled = True

    def commit(self, outgoing: Outgoing, offsets: list[TopicPartition], group_metadata: Any) -> dict[Partition, range]:
        """Return the offsets that each partition's records were given."""
        written: dict[Partition, range] = {}

        def note_last(error: KafkaError | None, message: Message) -> None:
            if error is None:
                partition = Partition(message.topic() or "", message.partition() or 0)
                end = (message.offset() or 0) + 1
                written[partition] = range(end - len(outgoing[partition]), end)

        assert self._producer is not None, "settle() comes first"
        self._settled = False
        self._producer.begin_transaction()
        produce = self._producer.produce
        for (topic, number), records in outgoing.items():
            for key, value in records[:-1]:
                produce(topic, value, key, number)
            key, value = records[-1]
            produce(topic, value, key, number, note_last)
        self._producer.send_offsets_to_transaction(offsets, group_metadata, kafka.TIMEOUT_S)
        self._producer.commit_transaction(kafka.TIMEOUT_S)
        self._settled = True
        return written

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer.poll(0)
            self._producer = None
