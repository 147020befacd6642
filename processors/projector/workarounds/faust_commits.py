"""Committing offsets by hand, and exiting on an error.

When an agent raises, Faust logs the error, acknowledges the record all the same, and commits past it. Gaps in the
offsets, which merged fetches leave, also hold its commits back. So the projector reads
without acknowledgements and commits through Faust's private consumer. This can be removed when Faust stops at an
agent's error and has a public way to commit given offsets with their metadata.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import faust
from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from confluent_kafka import KafkaException
from faust.types import TP

from turnlog.runtime.workarounds.kafka.librdkafka_unterminated_metadata import terminated
from turnlog.schemas import TurnlogError

log = logging.getLogger(__name__)


def topic_without_acks(app: faust.App, name: str) -> Any:
    """Return the topic as a channel whose offsets Faust never commits by itself."""
    return app.topic(name, acks=False)


async def commit(app: faust.App, offsets: Mapping[TP, tuple[int, str]]) -> bool:
    """Commit each offset with its metadata to the app's consumer group, and return whether that succeeded."""
    thread = app.consumer._thread
    by_partition = {TopicPartition(*each): (offset, terminated(text)) for each, (offset, text) in offsets.items()}

    async def send() -> bool:
        try:
            await thread._ensure_consumer().commit(by_partition)
        except (CommitFailedError, IllegalStateError) as error:  # a rebalance has taken the partitions
            log.info("the projector will commit its offsets later: %r", error)
            return False
        return True

    return bool(await thread.call_thread(send))


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the process at any error, before Faust can swallow it. A new process starts from the last commit."""
    try:
        yield
    except (KafkaException, TurnlogError) as error:
        log.error("the projector must start again: %s", error)
        os._exit(1)
    except Exception:
        log.exception("the projector must start again: a bug")
        os._exit(1)
