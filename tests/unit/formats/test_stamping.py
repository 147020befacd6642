import json
import re
from collections import defaultdict
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from support.manual import ROOT
from support.samples import event, events
from turnlog.integrity.chain import row_hash
from turnlog.integrity.stamping import Head, stamp
from turnlog.processors.stamper import lookup
from turnlog.processors.stamper.lookup import Lookup
from turnlog.processors.stamper.overlay import Overlay
from turnlog.processors.stamper.recovery import events_after, heads_after
from turnlog.runtime.postgres.tables.offsets import Progress
from turnlog.schemas.records.row import RowRecord

colliding_events = st.lists(
    st.builds(
        event,
        id=st.sampled_from("abcd"),
        payload_json=st.sampled_from(["{}", '{"a":1}']),
        tenant_id=st.sampled_from("tu"),
        chat_id=st.sampled_from(["c", "d", ""]),
    )
)


def from_scratch(batch):
    return stamp(defaultdict(Head), {}, batch)


def held_by(overlay, batch):
    """Return what the overlay has under the keys of these events."""
    return {each.key: found for each in batch if (found := overlay.events.find(each.key))}


def rows_of(verdicts):
    return [verdict for verdict in verdicts if isinstance(verdict, RowRecord)]


@given(colliding_events)
def test_each_id_is_numbered_once_with_no_gap_and_linked(batch):
    rows = rows_of(from_scratch(batch).verdicts)
    assert [row.event.key for row in rows] == list(dict.fromkeys(each.key for each in batch))
    for chat in {row.event.key[:2] for row in rows if row.event.chat_id}:
        chain = [row for row in rows if row.event.key[:2] == chat]
        assert [row.sequence_number for row in chain] == list(range(1, len(chain) + 1))
        assert [row.prev_hash for row in chain] == [bytes(32)] + [row.row_hash for row in chain[:-1]]


def test_a_fence_counts_within_its_own_batch_and_no_row_keeps_a_condition():
    fenced = {"fenced_by": "fence"}
    batch = [event(id="early", attributes=fenced), event(id="fence"), event(id="late", attributes=fenced)]
    early, _, late = from_scratch(batch).verdicts
    assert (early.event.attributes, late) == ({}, "fenced")


@given(colliding_events, colliding_events)
def test_batch_boundaries_change_nothing(first, second):
    earlier = from_scratch(first)
    later = stamp(defaultdict(Head, earlier.heads), earlier.added, second)
    assert earlier.verdicts + later.verdicts == from_scratch(first + second).verdicts


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"created_at_us": 5}, "duplicate"),
        ({"payload_json": '{ "b": "\\u00e9", "a": 1 }'}, "duplicate"),
        ({"payload_json": '{"a":true,"b":"é"}'}, "conflict"),
        ({"event_type": "other"}, "conflict"),
    ],
)
def test_a_resend_is_told_from_a_conflict(changes, verdict):
    original = {"payload_json": '{"a":1,"b":"é"}'}
    assert from_scratch([event(**original), event(**original | changes)]).verdicts[1] == verdict


@given(colliding_events, st.data())
def test_replaying_a_tail_restores_the_heads_however_far_the_sink_has_got(batch, data):
    whole = from_scratch(batch)
    rows = rows_of(whole.verdicts)
    flushed = data.draw(st.integers(0, len(rows)))
    stored = defaultdict(Head, from_scratch(row.event for row in rows[:flushed]).heads)
    replayed = heads_after(rows[data.draw(st.integers(0, flushed)) :], stored)
    assert {chat: head for chat, head in replayed.items() if chat[1]} == {
        chat: head for chat, head in whole.heads.items() if chat[1]
    }
    assert all(replayed[chat].greatest_id == head.greatest_id for chat, head in whole.heads.items())


@pytest.mark.parametrize("stored", [Head(), Head(1, b"x" * 32, "a"), Head(9, b"x" * 32, "b")])
def test_a_tail_gives_the_head_whatever_was_done_to_the_table(stored):
    true = from_scratch([event("a"), event("b")])
    assert heads_after(true.verdicts[1:], {("acme", "c1"): stored}) == true.heads


def test_the_overlay_lets_go_only_of_what_is_flushed():
    overlay = Overlay(Progress(0, 0), max_cache_bytes=1500)
    batch = [event(chat_id=chat) for chat in "abc"]
    for end_offset, each in enumerate(batch, 1):
        stamping = from_scratch([each])
        overlay.add(stamping.heads, stamping.added, end_offset)
    overlay.release(1)
    assert [key[1] for key in overlay.heads] == [key[1] for key in held_by(overlay, batch)] == ["b", "c"]
    overlay.release(3)
    assert (list(overlay.heads), held_by(overlay, batch), overlay.size_bytes) == ([("acme", "c")], {}, 0)


HASH_PAGE = (ROOT / "docs/hash.md").read_text(encoding="utf-8")


def documented_hash():
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", HASH_PAGE, re.DOTALL)[1], namespace)
    return namespace["row_hash"]


@given(events, st.integers(1, 10**12))
def test_the_documented_function_is_the_hash(sample, number):
    prev_hash = sha256(b"before").digest()
    fields = {name: getattr(sample, name) for name in sample.__struct_fields__}
    row = fields | sample.attributes | {"sequence_number": number, "payload": sample.payload_json}
    assert documented_hash()(prev_hash, row) == row_hash(prev_hash, number, sample)


def test_the_documented_vectors_hold():
    vectors = json.loads(re.search(r"```json\n(.*?)```", HASH_PAGE, re.DOTALL)[1])
    prev_hash = bytes(32)
    for vector in vectors:
        prev_hash = documented_hash()(prev_hash, vector)
        assert prev_hash.hex() == vector["row_hash"]
    assert len(vectors) == 2


@pytest.mark.parametrize("cut", range(5))
def test_an_expired_id_is_free_again_wherever_the_batches_end(cut):
    expiry = event(id="t", event_type="turnlog.expired", payload_json='{"by":"test"}')
    batch = [event(id="a"), expiry, event(id="a", payload_json='{"n":2}'), event(id="a", payload_json='{"n":2}')]
    overlay, rows = Overlay(Progress(0, 0), 10), []
    for end_offset, part in enumerate((batch[:cut], batch[cut:]), start=1):
        stamping = stamp(defaultdict(Head, overlay.heads), held_by(overlay, part), part)
        overlay.add(stamping.heads, stamping.added, end_offset)
        rows += [verdict for verdict in stamping.verdicts if verdict != "duplicate"]
    assert [row.event.payload_json for row in rows[::2]] == ["{}", '{"n":2}']
    assert held_by(overlay, batch) == events_after(rows) == {row.event.key: row.event for row in rows[1:]}
    assert list(overlay.events.expiring) == [(expiry.tenant_id, expiry.chat_id)]
    overlay.release(2)
    assert (held_by(overlay, batch), overlay.events.expiring) == ({}, {})


def test_postgres_is_not_asked_for_the_events_of_a_chat_whose_expiry_it_lacks(monkeypatch):
    expiry = event(id="t", event_type="turnlog.expired")
    overlay = Overlay(Progress(0, 0), 10)
    overlay.add({}, {expiry.key: expiry}, 1)
    asked = []
    monkeypatch.setattr(Lookup, "_from_postgres", lambda self, query, wanted: asked.extend(wanted) or {})
    again = [event(id="a", chat_id=chat_id) for chat_id in (expiry.chat_id, "other")]
    heads = {(each.tenant_id, each.chat_id): Head(greatest_id="t") for each in again}
    Lookup(None, "stamped", {0: overlay}).earlier_events({overlay: again}, heads)
    assert asked == [(expiry.tenant_id, "other", "a")]


@pytest.mark.parametrize(("part", "is_free"), [("", True), (',"part":{"eventIds":["other"]}', False)])
def test_an_erasure_of_some_events_without_a_chat_frees_no_other_id(part, is_free):
    erasure = event("x", f'{{"by":"me"{part}}}', chat_id="", event_type="turnlog.erased")
    verdicts = from_scratch([event("a", chat_id=""), erasure, event("a", chat_id="")]).verdicts
    assert (verdicts[2] != "duplicate") == is_free


def test_recovery_leaves_out_the_events_without_a_chat_that_a_later_erasure_lists():
    erasure = event("x", '{"by":"me","part":{"eventIds":["gone","back"]}}', chat_id="", event_type="turnlog.erased")
    gone, back, stays = (event(name, chat_id="") for name in ("gone", "back", "stays"))
    stamping = from_scratch([gone, back, stays, erasure, back])
    assert events_after(rows_of(stamping.verdicts)) == stamping.added
    assert {event_id for _, _, event_id in stamping.added} == {"stays", "x", "back"}


def test_an_intruder_leaves_no_fingerprint_under_the_id_of_a_held_row(monkeypatch):
    true = event(id="a")
    intruder = replace(true, payload_json=f'{{"text":"{"x" * 5000}"}}')
    monkeypatch.setattr(lookup.log_table, "contents_by_key", lambda *_: [(true.key, intruder)])
    monkeypatch.setattr(lookup.held_rows, "held_events", lambda *_: [true])
    monkeypatch.setattr(Lookup, "_from_postgres", lambda self, query, wanted: query(None, wanted) if wanted else {})
    overlay = Overlay(Progress(0, 0), 2**20)
    heads = {(true.tenant_id, true.chat_id): Head(1, bytes(32), "a")}
    for _ in range(2):
        assert Lookup(None, "stamped", {0: overlay}).earlier_events({overlay: [true]}, heads) == {true.key: true}
