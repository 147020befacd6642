"""Checks that a partition can go on where it left off, and stops it if going on would leave a gap."""

from collections.abc import Mapping

from confluent_kafka import Message
from confluent_kafka.admin import AdminClient

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition, Topic
from turnlog.runtime.kafka.registry import Framing
from turnlog.runtime.topic_setup import replacement_problem
from turnlog.runtime.worker.step import PartitionStoppedError
from turnlog.schemas import InvalidEventError
from turnlog.schemas.avro.codec import Codec, T


def require_continuity(client: AdminClient, topics: Mapping[str, Topic], offsets: Mapping[Partition, int]) -> None:
    """Check that Kafka still has the `topics` that the database recorded, and that each partition holds its offset.

    Raises PartitionStoppedError for the first partition that fails. A replaced topic fails every partition.
    """
    found = kafka.describe_topics(client, topics)
    for partition in offsets:
        for name, topic in topics.items():
            if problem := replacement_problem(topic, found.get(name)):
                raise PartitionStoppedError(partition.number, problem)
    first = kafka.first_offsets(client, offsets)
    end = kafka.end_offsets(client, offsets)
    for partition, offset in offsets.items():
        if offset < first[partition]:
            raise PartitionStoppedError(
                partition.number,
                f"offsets {offset} to {first[partition] - 1} of {partition} were deleted before they were "
                "processed. Restore a copy of Kafka or Postgres that has them, or run `turnlog repair`.",
            )
        if offset > end[partition]:
            raise PartitionStoppedError(
                partition.number,
                f"{partition} ends at offset {end[partition]}, but was processed up to {offset}: Kafka has "
                "lost its newest records. Bring back the replica that has them, or run `turnlog repair`.",
            )


def decode_or_stop(codec: Codec[T], framing: Framing, message: Message) -> T:
    """Decode a record that one of our own workers wrote.

    Raises PartitionStoppedError if the record cannot be read, since skipping it could leave a gap in a chat.
    """
    record = message.value() or b""
    try:
        if framing.has_registry:
            record = framing.unframed(record)
        return codec.decode(record)
    except InvalidEventError as error:
        raise PartitionStoppedError(
            message.partition() or 0,
            f"offset {message.offset()} of {message.topic()}: {error}. If a newer turnlog wrote it, upgrade this "
            "worker; nothing else may write to this topic.",
        ) from None
