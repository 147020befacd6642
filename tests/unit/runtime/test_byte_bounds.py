"""What a worker takes from Kafka, and what the stamper remembers, is bounded in bytes."""

import tracemalloc
from collections import defaultdict

import pytest
from confluent_kafka import Message, TopicPartition

from support.samples import event
from turnlog.integrity.stamping import Head, stamp
from turnlog.processors.stamper.fingerprints import FingerprintCache
from turnlog.processors.stamper.overlay import Overlay
from turnlog.processors.stamper.seen_ids import SeenIds
from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Partition
from turnlog.runtime.postgres.tables.offsets import Progress
from turnlog.runtime.worker import loop as batch_loop
from turnlog.runtime.worker.step import MAX_BATCH_BYTES, StaleStateError, bounded_parts
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.event import ATTRIBUTES
from turnlog.schemas.records.resends import fingerprint_of

PARTITION = Partition("events", 0)
LONG = "🦆" + "x" * 490


def messages_of(*sizes):
    values = {size: bytes(size) for size in set(sizes)}
    return [Message("events", 0, offset, None, values[size]) for offset, size in enumerate(sizes)]


def test_a_poll_is_cut_by_bytes_and_an_oversized_record_stands_alone():
    half = MAX_BATCH_BYTES // 2
    parts = bounded_parts(messages_of(half, half, 1, 3 * half, 1, 1))
    assert [[message.offset() for message in part] for part in parts] == [[0, 1], [2], [3], [4, 5]]


class WholeLogConsumer:
    """Returns all of a partition from the assigned offset on, in one poll."""

    def __init__(self, messages):
        self._messages = messages
        self._fetched = []

    def assign(self, partitions):
        self._fetched = self._messages[partitions[0].offset :] if partitions else []

    def consume(self, count, timeout):
        fetched = self._fetched
        self._fetched = []
        return fetched

    def poll(self, timeout):
        return None

    def subscribe(self, *arguments, **options):
        pass

    def commit(self, **options):
        pass


class NotingStep:
    """Notes its batches' offsets, and after the first either fails or makes the partition wait once."""

    role = name = "noting"
    pace_s = 0
    lets_broker_gather = False
    topics = ()

    def __init__(self, interruption):
        self.batches = []
        self._interruption = interruption

    def recover(self, partitions):
        return {PARTITION: sum(map(len, self.batches))}

    def process(self, batches):
        self.batches.append([message.offset() for message in batches[PARTITION].records])

    def check(self, positions):
        if len(self.batches) != 1 or not self._interruption:
            return ()
        interruption = self._interruption
        self._interruption = None
        if interruption == "error":
            raise StaleStateError
        return [PARTITION]


@pytest.mark.parametrize("interruption", [None, "error", "wait"])
def test_the_loop_hands_a_large_poll_over_in_parts_and_each_record_once(monkeypatch, interruption):
    consumer = WholeLogConsumer(messages_of(*[MAX_BATCH_BYTES // 2] * 6))
    monkeypatch.setattr(kafka, "consumer", lambda *_: consumer)
    monkeypatch.setattr(batch_loop.TopicSubscription, "__init__", lambda *_: None)
    monkeypatch.setattr(batch_loop.TopicSubscription, "follow", lambda *_: None)
    monkeypatch.setattr(batch_loop, "_CHECK_EVERY_S", 0)
    step = NotingStep(interruption)
    loop = batch_loop.BatchLoop(Settings(), step)
    loop._on_assign(consumer, [TopicPartition(*PARTITION)])
    for _ in range(10):
        try:
            loop._turn()
        except StaleStateError:
            loop._must_recover = True
    assert step.batches == [[0, 1], [2, 3], [4, 5]]


def memory_held_after(fill):
    tracemalloc.start()
    try:
        fill()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def add(overlay, events):
    """Stamp events that, as in the stamper, share no text."""
    stamping = stamp(defaultdict(Head), {}, [EVENTS.decode(EVENTS.encode(each)) for each in events])
    overlay.add(stamping.heads, stamping.added, overlay.end_offset + 1)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"payload_json": f'{{"a":"{LONG * 10}"}}'},
        {"tenant_id": LONG, "chat_id": LONG, "event_type": LONG},
        {"attributes": dict.fromkeys(ATTRIBUTES[:10], LONG)},
    ],
    ids=["plain", "wide payload", "long names", "attributes"],
)
def test_the_overlay_knows_its_size_whatever_makes_it_large(changes):
    overlay = Overlay(Progress(0, 0), MIB)
    held_bytes = memory_held_after(lambda: add(overlay, [event(f"e{number}", **changes) for number in range(500)]))
    assert held_bytes < 1.25 * overlay.size_bytes


def test_the_cache_of_heads_is_bounded_in_bytes():
    overlay = Overlay(Progress(0, 0), MIB)

    def fill():
        for batch in range(20):
            add(overlay, [event(LONG, tenant_id=LONG, chat_id=f"{LONG}{batch}.{number}") for number in range(50)])
            overlay.release(overlay.end_offset)

    assert memory_held_after(fill) < MIB
    assert overlay.heads


def test_the_cache_of_fingerprints_is_bounded_in_bytes():
    cache = FingerprintCache(MIB // 4)

    def fill():
        for number in range(1000):
            cache.add(("acme", f"{LONG}{number}", f"{number}{LONG}"), fingerprint_of(event()))

    assert memory_held_after(fill) < MIB // 3
    assert cache.find(("acme", f"{LONG}999", f"999{LONG}"))


@pytest.mark.parametrize("ids_per_chat", [1, 80, 20_000])
def test_the_seen_ids_are_bounded_in_bytes_and_a_chat_that_is_given_up_may_have_any(ids_per_chat):
    seen = SeenIds(MIB // 4)

    def fill():
        for number in range(min(2000, 20_000 // ids_per_chat)):
            chat = ("acme", f"c{number}")
            seen.begin([chat])
            seen.add([chat], [(*chat, str(place)) for place in range(ids_per_chat)])

    assert memory_held_after(fill) < MIB // 2
    assert seen.may_exist(("acme", "c0", "never written"))


@pytest.mark.parametrize("ids_rise", [True, False])
def test_only_a_chat_whose_ids_do_not_rise_is_followed_for_long(ids_rise):
    seen = SeenIds(MIB)
    chat = ("acme", "c1")
    seen.begin([chat])
    for number in range(100):
        key = (*chat, str(number))
        if not ids_rise:
            assert not seen.may_exist(key)
        seen.add([chat], [key])
    assert seen.may_exist((*chat, "99"))
    assert seen.may_exist((*chat, "never written")) == ids_rise


def test_a_key_that_is_in_two_batches_stays_until_the_second_is_released():
    overlay = Overlay(Progress(0, 0), MIB)
    same = event()
    for end_offset in (1, 2):
        overlay.add({}, {same.key: same}, end_offset)
    overlay.release(1)
    assert overlay.events.find(same.key) == same
    overlay.release(2)
    assert (overlay.events.find(same.key), overlay.size_bytes) == (None, 0)
