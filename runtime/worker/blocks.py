"""The rule of the stamped topic: a block counts only if it has landed at the offset that it expected.

A stamper expects an offset only when it has read or written every record before it. So a block that lands there
continues all that came before, and one that another writer has overtaken lands later and is void. Whoever writes first
wins, and no transaction is needed to shut a zombie out.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import Framing
from turnlog.runtime.settings import Settings
from turnlog.runtime.workarounds.kafka.producer_id_delay import hasten_producer_id
from turnlog.runtime.worker.continuity import unreadable
from turnlog.runtime.worker.step import Batch, StaleStateError
from turnlog.schemas import InvalidEventError
from turnlog.schemas.avro.block_codec import decode_block, encode_block
from turnlog.schemas.records.block import Block

Outgoing = tuple[Partition, bytes | None, bytes]
"""A record to send: its partition, its key and its value."""

AFTER_LOSS = b"after loss"
"""`repair` gives this key to the empty block that stands where Kafka has lost blocks whose rows Postgres has."""

# librdkafka sends a request for each partition, and a broker takes one connection's requests one after another.
_PRODUCERS = 4


def counted_blocks(framing: Framing, partition: Partition, records: Iterable[tuple[int, bytes]]) -> list[Block]:
    """Return the blocks that count among a partition's records, each of which is given as its offset and its value.

    Every reader of the topic goes through here. Raises PartitionStoppedError if a record cannot be read.
    """
    blocks = []
    for offset, value in records:
        try:
            block = decode_block(framing.unframed(value), offset)
        except InvalidEventError as error:
            raise unreadable(partition, offset, error) from None
        if block.expected_offset == offset:
            blocks.append(block)
    return blocks


def blocks_in(framing: Framing, partition: Partition, batch: Batch) -> list[Block]:
    """Return the blocks that count in a batch of the loop's."""
    records = ((message.offset() or 0, message.value() or b"") for message in batch.records)
    return counted_blocks(framing, partition, records)


class BlockWriter:
    """Sends blocks, and records that must be in Kafka before them. Each call waits until Kafka has confirmed all.

    After an error, any of the records may have landed, or may still land.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producers: dict[int, Producer] = {}

    def append(self, blocks: Mapping[int, Block], after_loss: Container[int] = ()) -> None:
        """Send one block to each of the stamped topic's partitions that are given by number.

        The blocks of the partitions in `after_loss` get the key AFTER_LOSS.

        Raises StaleStateError if a block is void or is not confirmed in time, and KafkaException if Kafka refuses it.
        """
        topic = self._settings.stamped_topic
        # Only turnlog reads blocks, so they need no place in a Schema Registry.
        records = [
            (Partition(topic, number), AFTER_LOSS if number in after_loss else None, encode_block(block))
            for number, block in blocks.items()
        ]
        landed = self.send(records)
        for message in landed:
            number = message.partition() or 0
            expected = blocks[number].expected_offset
            if message.offset() != expected:
                raise StaleStateError(
                    f"a block for offset {expected} of {topic}[{number}] landed at {message.offset()}"
                )

    def send(self, records: Sequence[Outgoing]) -> list[Message]:
        """Send records in their order, and return Kafka's reports. It raises as `append` does."""
        try:
            return self._confirmed(records)
        except (KafkaException, StaleStateError):
            self.close()  # the error may have been fatal to the producer
            raise

    def _confirmed(self, records: Sequence[Outgoing]) -> list[Message]:
        reports: list[Message] = []
        errors: list[KafkaError] = []

        def note(error: KafkaError | None, message: Message) -> None:
            reports.append(message)
            if error:
                errors.append(error)

        for (topic, number), key, value in records:
            self._producer_for(number).produce(topic, value, key, number, note)
        if any(producer.flush(kafka.TIMEOUT_S) > 0 for producer in self._producers.values()):
            raise StaleStateError(f"Kafka has not confirmed a write within {kafka.TIMEOUT_S} s")
        if errors:
            raise KafkaException(errors[0])
        return reports

    def _producer_for(self, partition_number: int) -> Producer:
        place = partition_number % _PRODUCERS
        if place not in self._producers:
            self._producers[place] = kafka.producer(self._settings, {**kafka.IN_ORDER, "linger.ms": 0})
            hasten_producer_id(self._producers[place], self._settings.stamped_topic)
        return self._producers[place]

    def close(self) -> None:
        """Drop the producers, with any records that they have not sent. A later call makes others."""
        for producer in self._producers.values():
            with suppress(KafkaException):
                producer.purge()
                producer.poll(0)
        self._producers = {}
