"""Writing entities to their topics and then to their stores, and mending what a zombie wrote."""

from collections.abc import Collection, Mapping

from confluent_kafka import KafkaError, KafkaException, Message

from turnlog.processors.projector.store import EntityStore
from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.schemas.avro.codec import ENTITIES
from turnlog.schemas.records.entity import EntityRecord

_SEND_TIMEOUT_MS = 30_000


class Changelogs:
    """Faust writes its store first and only logs a failed send. Here a store never has what its topic lacks."""

    def __init__(self, settings: Settings, stores: Mapping[str, EntityStore]) -> None:
        """`stores` is by topic."""
        self.stores = stores
        self._settings, self._framing = settings, framing_of(settings)
        self._admin = kafka.admin(settings)
        self._producer = kafka.producer(settings, {"message.timeout.ms": _SEND_TIMEOUT_MS})

    def publish(self, partition: int, records: Mapping[str, Collection[EntityRecord]]) -> None:
        """Raises KafkaException unless Kafka has confirmed all of them."""
        values = {
            topic: {each.record_key: ENTITIES.encode(each) for each in entities}
            for topic, entities in records.items()
            if entities
        }
        records_to_send = [
            (topic, self._framing.framed(topic, value), key)
            for topic, by_key in values.items()
            for key, value in by_key.items()
        ]
        reports: list[tuple[KafkaError | None, Message]] = []

        def report(error: KafkaError | None, message: Message) -> None:
            reports.append((error, message))

        for record in records_to_send:
            self._producer.produce(*record, partition, report)
        self._producer.flush()
        for error, _ in reports:
            if error:
                raise KafkaException(error)
        ends = {message.topic(): (message.offset() or 0) + 1 for _, message in reports}
        for topic, by_key in values.items():
            self.stores[topic].write(partition, by_key, range(ends[topic] - len(by_key), ends[topic]))

    def reconcile(self, partitions: Collection[int]) -> None:
        """Read what others have written to these partitions, and write again what a stale record has overtaken.

        Otherwise compaction, which keeps the last record of a key, would keep the stale one.
        """
        starts = {
            Partition(topic, number): store.next_offset(number)
            for topic, store in self.stores.items()
            for number in partitions
        }
        for partition, batch in read_ranges(
            self._settings, "projector", starts, kafka.end_offsets(self._admin, starts)
        ):
            records = [(record.key(), record.value()) for record in batch.records]
            self.stores[partition.topic].merge(partition.number, records, range(batch.first_offset, batch.next_offset))
        for topic, number in starts:
            store = self.stores[topic]
            if keys := store.overtaken[number]:
                self.publish(number, {topic: [record for key in keys if (record := store.read(number, key))]})
                keys.clear()
