"""Counts the events of a committed batch in the metrics, by their outcome."""

from collections.abc import Iterable, Mapping, Sequence, Sized

from confluent_kafka import Message

from turnlog.integrity.stamping import Stamping
from turnlog.processors.stamper.lookup import Work
from turnlog.processors.stamper.transactions import RecordsByPartition
from turnlog.runtime import Settings, metrics
from turnlog.runtime.worker.step import Batch


def count_received(batches: Iterable[Batch]) -> None:
    """Count every record of the batches as having come in."""
    _count("in", [message for batch in batches for message in batch.records])


def count_written(settings: Settings, outgoing: RecordsByPartition) -> None:
    """Count the rows and the dead letters. A forwarded record gets its outcome from the partition that it goes to."""
    _count("stamped", _values_for(settings.stamped_topic, outgoing))
    _count("dead_lettered", _values_for(settings.dead_letters_topic, outgoing))


def count_duplicates(works: Mapping[int, Work], stampings: Mapping[int, Stamping]) -> None:
    """Count the events that were dropped as resends. Both arguments are keyed by partition number."""
    duplicates: list[Message] = []
    for number, stamping in stampings.items():
        if len(stamping.added) == len(stamping.verdicts):
            continue  # every event became a row
        outcomes = zip(stamping.verdicts, works[number].messages, strict=True)
        duplicates += [message for verdict, message in outcomes if verdict == "duplicate"]
    _count("duplicate", duplicates)


def _values_for(topic: str, outgoing: RecordsByPartition) -> list[bytes]:
    return [value for partition, records in outgoing.items() if partition.topic == topic for _, value in records]


def _count(outcome: str, records: Sequence[Sized]) -> None:
    metrics.count(outcome, events=len(records), size_bytes=sum(map(len, records)))
