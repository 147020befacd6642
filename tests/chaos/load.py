"""One writer of the load. Usage: load.py FOLDER WRITER EVENTS_PER_SECOND SEED

It notes how many events Kafka has acknowledged, goes on from there after a kill, and ends when FOLDER has a
file named "stop". Writer 0 is another Kafka client, with a wrong partitioner.
"""

import random
import sys
import time
from pathlib import Path

from confluent_kafka import Producer
from script import CHATS_PER_WRITER, acknowledged, chat_of, event_at

from turnlog.producers import EventLogWriter
from turnlog.runtime import Settings
from turnlog.schemas.avro.codec import EVENTS


class ForeignWriter(EventLogWriter):
    def __init__(self):
        super().__init__(settings=Settings.load(spool_max_bytes=0))
        self.errors = []
        config = {"enable.idempotence": True, "message.timeout.ms": 0, "log_level": 2, "reconnect.backoff.max.ms": 500}
        self.producer = Producer({"bootstrap.servers": self._settings.kafka_address(), **config})

    def send(self, event):
        report = lambda error, _: error and self.errors.append(error)  # noqa: E731
        self.producer.produce(self._settings.events_topic, EVENTS.encode(event), None, len(event.chat_id) % 2, report)

    def flush(self, timeout):
        self.producer.flush()
        assert not self.errors, self.errors
        return True


folder, index, rate, seed = Path(sys.argv[1]), *map(int, sys.argv[2:])
writer, rng = EventLogWriter() if index else ForeignWriter(), random.Random(seed + index)
written = acknowledged(folder, index)


def write(number):
    tenant_id, chat_id = chat_of(index, number)
    event_id, payload = event_at(chat_id, number // CHATS_PER_WRITER)
    writer.write("content.delta", payload, tenant_id=tenant_id, chat_id=chat_id, id=event_id)


while True:
    started, is_last = time.monotonic(), (folder / "stop").exists()
    for number in range(written, written + rate // 2):
        write(number)
    written += rate // 2
    for _ in range(rate // 200):  # resends: of recent events, and of any age
        write(rng.randrange(max(0, written - rate), written)), write(rng.randrange(written))
    if writer.flush(timeout=120 if is_last else 1):
        (draft := folder / f"draft-{index}").write_text(str(written))
        draft.replace(folder / f"acknowledged-{index}")
        if is_last:
            break
    time.sleep(max(0, started + 0.5 - time.monotonic()))
