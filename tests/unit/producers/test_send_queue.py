"""The send queue by itself, and the server's lanes on it with a stand-in for Kafka."""

import asyncio
import queue
import time

import pytest

from turnlog.producers.delivery.packing import PackedEvent
from turnlog.producers.delivery.queue import SendQueue
from turnlog.runtime import Settings
from turnlog.schemas.limits import MIB
from turnlog.server import publisher as publishing


def packed(ids, size=1):
    return [PackedEvent(b"key", bytes(size), event_id, False) for event_id in ids]


def test_a_chunk_ends_with_the_event_that_takes_it_past_8_mib():
    waiting = SendQueue()
    events = packed("abcd", 3 * MIB)
    for event in events:
        waiting.put(event)
    chunk = waiting.peek_chunk()
    assert chunk == events[:3]
    assert waiting.peek_chunk(max_events=2) == events[:2]
    assert waiting.starts_with(chunk)
    waiting.take(3)
    assert not waiting.starts_with(chunk)
    waiting.take(1)
    assert waiting.size_bytes == 0


def test_a_waiter_is_handed_over_once_all_its_events_are_taken_or_the_queue_is_closed():
    waiting = SendQueue()
    first = waiting.put_all(packed("ab"), deadline=0)
    second = waiting.put_all(packed("c"), deadline=0)
    waiting.take(1)
    assert waiting.take_waiters() == []
    waiting.take(1)
    assert [waiter.future for waiter in waiting.take_waiters()] == [first]
    waiting.close()
    assert [waiter.future for waiter in waiting.take_waiters()] == [second]


class Send:
    """A send that lasts until the test answers it, or its caller gives up."""

    def __init__(self, chunk):
        self.ids = "".join(event.event_id for event in chunk)
        self.is_confirmed = False
        self.is_purged = False


@pytest.fixture
def sends():
    return queue.SimpleQueue()


@pytest.fixture
def publisher(sends, monkeypatch, tmp_path):
    class FakeSender:
        problem = None

        def __init__(self, settings):
            self.latest = None

        def send(self, chunk, keep_waiting):
            self.latest = Send(chunk)
            sends.put(self.latest)
            while not self.latest.is_confirmed and keep_waiting():
                time.sleep(0.005)
            return self.latest.is_confirmed

        def start_afresh(self):
            self.latest.is_purged = True

    monkeypatch.setattr(publishing, "Sender", FakeSender)
    return publishing.Publisher(Settings(bootstrap_servers="127.0.0.1:1", home=tmp_path))


async def next_send(sends):
    return await asyncio.to_thread(sends.get, timeout=10)


def test_three_requests_are_sent_side_by_side_and_later_ones_share_the_first_free_thread(publisher, sends):
    async def run():
        requests = {}
        busy = {}
        for name in "abc":
            requests[name] = asyncio.create_task(publisher.publish(packed(name)))
            busy[name] = await next_send(sends)
        later = asyncio.gather(publisher.publish(packed("de")), publisher.publish(packed("f")))
        await asyncio.sleep(0)
        busy["b"].is_confirmed = True
        shared = await next_send(sends)
        assert shared.ids == "def"
        shared.is_confirmed = True
        await later
        assert [name for name, request in requests.items() if request.done()] == ["b"]
        for send in busy.values():
            send.is_confirmed = True
        await asyncio.gather(*requests.values())

    asyncio.run(run())


def test_a_send_that_passes_its_deadline_is_purged_and_the_lane_goes_on(publisher, sends, monkeypatch):
    async def run():
        with monkeypatch.context() as patch, pytest.raises(publishing.KafkaUnavailableError):
            patch.setattr(publishing, "_PATIENCE_S", 0)
            await publisher.publish(packed("a"), is_flooding=True)
        assert (await next_send(sends)).is_purged
        request = asyncio.create_task(publisher.publish(packed("b"), is_flooding=True))
        send = await next_send(sends)
        assert send.ids == "b"
        send.is_confirmed = True
        await request

    asyncio.run(run())
