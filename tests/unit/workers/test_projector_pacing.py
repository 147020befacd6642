"""A costly projection falls behind and catches up, without delaying the others or losing a row."""

import re
import sys
import time
from random import Random

import pytest
from msgspec.structs import replace

from support.projector import Clock, Projector
from turnlog.processors.projector.pacing import arrears, watchdog
from turnlog.projections import Projection, messages, summary
from turnlog.schemas import Row
from turnlog.schemas.records.removal import EXPIRED


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def row(number, event_type="note", payload=None, chat_id="c", tenant_id="t"):
    return replace(Row.of(event_type, payload or {}, number), tenant_id=tenant_id, chat_id=chat_id)


def delta(number, text, message_id="m", **place):
    return row(number, "content.delta", {"messageId": message_id, "delta": text}, **place)


def slow_projection(clock, key=lambda row: f"k{row.sequence_number % 3}"):
    def reduce(numbers, row):
        clock.now += 0.06
        return [*numbers, row.sequence_number]

    return Projection("slow", list, reduce, key=key)


def test_the_traffic_of_a_streamed_message_grows_in_proportion_to_its_length(monkeypatch, clock):
    def traffic(passes):
        projector = Projector(monkeypatch, [messages])
        for number in range(1, passes + 1):
            clock.now += 0.25
            projector.take([delta(number, "x" * 1000)])
            projector.live.catch_up()
        projector.settle(clock)
        projector.assert_equal_to_folds()
        return sum(projector.published_bytes.values())

    assert traffic(900) < 20 * traffic(90)


def test_a_short_message_is_written_at_every_pass(monkeypatch, clock):
    projector = Projector(monkeypatch, [messages])
    for number in range(1, 100):
        projector.take([delta(number, "x" * 300)])
        assert projector.records("messages")["c", "m"].sequence_number == number


def test_tiny_rows_for_many_large_entities_are_paced_for_their_tenant_alone(monkeypatch, clock):
    projector = Projector(monkeypatch, [messages])
    places = [(f"c{chat}", number) for chat in range(2) for number in range(1, 41)]
    projector.take([delta(number, "x" * 250_000, f"m{number}", chat_id=chat) for chat, number in places])
    projector.take([delta(1, "x" * 250_000, chat_id="other", tenant_id="quiet")])
    projector.published_bytes.clear()
    projector.take([delta(40 + number, "y", f"m{number}", chat_id=chat) for chat, number in places])
    assert sum(projector.published_bytes.values()) < 10_000_000
    projector.take([delta(2, "y", chat_id="other", tenant_id="quiet")])
    assert projector.records("messages")["other", "m"].sequence_number == 2
    projector.settle(clock)
    projector.assert_equal_to_folds()


def test_a_slow_projection_delays_only_itself(monkeypatch, clock):
    quick = Projection("quick", int, lambda count, row: count + 1)
    projector = Projector(monkeypatch, [slow_projection(clock), quick, summary])
    started_at = clock.now
    projector.take([row(number, chat_id=f"c{chat}") for chat in range(20) for number in range(1, 11)])
    assert clock.now - started_at < 1  # All of the slow projection's rows take 12 s.
    assert [record.state_json for record in projector.records("quick").values()] == ["10"] * 20
    assert [record.sequence_number for record in projector.records("summary").values()] == [10] * 20
    assert projector.live.arrears.names() == ["slow"]
    projector.settle(clock)
    projector.assert_equal_to_folds()


def test_the_offset_is_held_until_the_projection_is_marked_as_not_swept(monkeypatch, clock):
    projector = Projector(monkeypatch, [slow_projection(clock)])
    behind = projector.live.arrears
    unmarked = []
    projector.take([row(1)])
    assert behind.held_offset(0) is None
    projector.take([row(number) for number in range(2, 20)])
    behind.release_overdue(lambda *what: unmarked.append(what))
    assert (behind.held_offset(0), behind.has_overdue("slow"), unmarked) == (1, False, [])
    clock.now += 20
    behind.release_overdue(lambda *what: unmarked.append(what))
    assert (behind.held_offset(0), behind.has_overdue("slow"), unmarked) == (None, True, [({"slow"}, 0)])
    projector.settle(clock)
    assert not behind.has_overdue("slow")


def test_chats_beyond_the_limit_of_the_list_are_found_by_further_sweeps(monkeypatch, clock):
    monkeypatch.setattr(arrears, "_MAX_CHATS_PER_PROJECTION", 4)
    projector = Projector(monkeypatch, [slow_projection(clock)])
    projector.take([row(number, chat_id=f"c{chat}") for chat in range(15) for number in range(1, 5)])
    assert len(list(projector.live.arrears.in_turn("slow"))) == 4
    projector.settle(clock)
    while projector.live.arrears.take_need_for_sweep():
        projector.live.refresh(0, dict.fromkeys(projector.table, 4))
        projector.settle(clock)
    projector.assert_equal_to_folds()


def test_a_projection_that_is_behind_does_not_delay_an_erasure(monkeypatch, clock):
    projector = Projector(monkeypatch, [slow_projection(clock)])
    projector.take([row(number) for number in range(1, 20)])
    tombstone = row(20, EXPIRED)
    projector.take([tombstone], stored=False)
    assert projector.records("slow") == {}
    clock.now += 100
    projector.live.catch_up()
    assert projector.records("slow") == {}  # Postgres still has the erased rows.
    projector.store([tombstone])
    projector.settle(clock)
    projector.assert_equal_to_folds()


def test_catching_up_does_not_pass_a_row_that_the_sink_has_not_stored(monkeypatch, clock):
    projector = Projector(monkeypatch, [slow_projection(clock)])
    rows = [row(number) for number in range(1, 10)]
    projector.take(rows, stored=False)
    projector.store(rows[:3] + rows[6:])  # as if the sink had moved on between two pages
    for _ in range(5):
        clock.now += 100
        projector.live.catch_up()
    projector.table["t", "c"] = rows
    projector.settle(clock)
    projector.assert_equal_to_folds()


@pytest.mark.parametrize("seed", range(20))
def test_the_live_state_is_the_fold_through_restarts_rebuilds_and_expiries(monkeypatch, clock, seed):
    random = Random(seed)
    key_count = 3
    slow = slow_projection(clock, lambda row: f"k{key_count}.{row.sequence_number % key_count}")
    projector = Projector(monkeypatch, [slow, messages, summary])
    live = projector.live
    monkeypatch.setattr(live, "is_flushed", lambda *_: True)
    lengths = {}
    for _ in range(60):
        batch = []
        for chat_id in random.choices("abc", k=random.randrange(8)):
            number = lengths["t", chat_id] = lengths.get(("t", chat_id), 0) + 1
            if random.random() < 0.03:
                batch.append(row(number, EXPIRED, chat_id=chat_id))
            else:
                batch.append(delta(number, "x" * random.choice([1, 20_000]), chat_id=chat_id))
        projector.take(batch)
        clock.now += random.choice([0, 0, 0.5])
        match random.randrange(12):
            case 0:
                projector.restart()
            case 1:
                key_count += 1
                live.generations = live.generations | {"slow": live.generations["slow"] + 1}
            case 2:
                live.generations = live.generations | {"messages": live.generations["messages"] + 1}
            case 3:
                live.refresh(0, lengths)
            case _:
                live.catch_up()
    live.refresh(0, lengths)
    projector.settle(clock)
    projector.assert_equal_to_folds()


def spin():
    while True:
        try:
            sum(range(100))
        except Exception:
            continue


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError


def raise_unprintable():
    raise UnprintableError


@pytest.mark.parametrize(
    ("misbehave", "reason"),
    [
        (spin, "TimeoutError"),
        (lambda: time.sleep(3600), "TimeoutError"),
        (lambda: re.fullmatch("(a+)+b", "a" * 60), "TimeoutError"),
        (sys.exit, "SystemExit"),
        (raise_unprintable, "cannot be folded"),
    ],
)
def test_a_projection_that_hangs_or_exits_loses_only_that_entity(monkeypatch, clock, misbehave, reason):
    monkeypatch.setattr(watchdog, "_TICK_S", 0.01)
    odd = Projection("odd", int, lambda count, row: misbehave() if row.chat_id == "bad" else count + 1)
    projector = Projector(monkeypatch, [odd, summary])
    projector.take([row(1, chat_id="bad"), row(1, chat_id="good", tenant_id="quiet")])
    assert reason in projector.records("odd")["bad", ""].deferred
    assert projector.records("odd")["good", ""].state_json == "1"
    assert len(projector.records("summary")) == 2


def test_a_stored_state_that_cannot_be_read_defers_its_entity(monkeypatch, clock):
    projector = Projector(monkeypatch, [messages])
    projector.take([delta(1, "a")])
    damaged = replace(projector.records("messages")["c", "m"], state_json="[" * 5000)
    projector.publish(0, {projector.settings.projection_topic("messages"): [damaged]})
    projector.take([delta(2, "b"), delta(3, "c", "next")])
    assert [record.status for record in projector.records("messages").values()] == ["(deferred)", "streaming"]
