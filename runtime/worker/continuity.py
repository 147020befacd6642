"""The checks that a partition can go on where it left off."""

from collections.abc import Mapping

from confluent_kafka import Message
from confluent_kafka.admin import AdminClient

from turnlog.runtime import kafka
from turnlog.runtime.kafka import Partition, Topic
from turnlog.runtime.kafka.registry import Framing
from turnlog.runtime.migrate import replaced
from turnlog.runtime.worker.step import PartitionStoppedError
from turnlog.schemas import InvalidEventError
from turnlog.schemas.avro.codec import Codec, T


def require_continuity(client: AdminClient, topics: Mapping[str, Topic], offsets: Mapping[Partition, int]) -> None:
    """Stop a partition whose topic is another one now, or no longer holds the offset."""
    found = kafka.describe_topics(client, topics)
    for partition in offsets:
        for name, topic in topics.items():
            if problem := replaced(topic, found.get(name)):
                raise PartitionStoppedError(partition.number, problem)
    first, end = kafka.first_offsets(client, offsets), kafka.end_offsets(client, offsets)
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
    """Read a record that one of our own workers wrote. Skipping it could leave a gap in a chat."""
    try:
        return codec.decode(framing.unframed(message.value() or b""))
    except InvalidEventError as error:
        raise PartitionStoppedError(
            message.partition() or 0,
            f"offset {message.offset()} of {message.topic()}: {error}. If a newer turnlog wrote it, upgrade this "
            "worker; nothing else may write to this topic.",
        ) from None
