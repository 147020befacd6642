"""Only rows that went through Kafka are proven, and only rows that did not are called inserted."""

import json
import shutil
from contextlib import closing

import pytest

from support import second_verifier
from support.histories import sign_as_released
from support.stacks import eventually
from support.stepped_log import SteppedLog
from turnlog.integrity.bundle import ProofLine
from turnlog.operations import mending
from turnlog.operations.cluster.catching_up import Workers
from turnlog.operations.cluster.repair import repair
from turnlog.readers import BundleError, EventLog, verify_bundle
from turnlog.readers.verification import anchors, verifier
from turnlog.readers.verification.export import Proof, bundle_lines, proof_line
from turnlog.runtime import kafka
from turnlog.runtime.checkpoints import series_name
from turnlog.runtime.kafka import partition_for
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.removal import EXPIRED
from turnlog.sinks import roll_up
from turnlog.sinks.postgres.rows import RowSink


def chats_in(partition, count=2):
    names = (f"c{number}" for number in range(100))
    return [name for name in names if partition_for(("acme", name), count) == partition]


A, B, C, D, E = chats_in(0)[:5]
ELSEWHERE = chats_in(1)[0]


@pytest.fixture
def world(cluster, monkeypatch):
    # No checkpointer runs by itself, so there is none to wait for.
    monkeypatch.setattr(verifier, "EVERY_S", 0)
    monkeypatch.setattr(verifier, "_CHECKPOINT_LAG_S", 0)
    with closing(SteppedLog(cluster)) as world:
        yield world


def brief(result):
    if result.damage:
        return result.damage.kind, result.damage.sequence_number
    return result.anchored_through, result.unproven_rows


def verdicts(world):
    """Return each chat's damage, or else its anchored and unproven rows. Both ways to verify must agree."""
    with EventLog("acme", settings=world.settings) as log:
        found = {each.chat_id: brief(each) for each in log.verify_all()}
        assert all(brief(log.verify(chat_id)) == verdict for chat_id, verdict in found.items() if chat_id)
    return found


def forgers_bundle(world, chat_id):
    """Return a bundle with every real stretch and loss, which `export` would refuse to make."""
    coverage = anchors.Anchors(world.settings, "acme").coverage()
    last = world.log.last_sequence_number(chat_id)
    proof = proof_line(coverage, chat_id, coverage.stretches_of(chat_id), 1, last)
    losses = [checkpoint.signed for series in coverage._series for _, checkpoint in series.losses]
    return list(bundle_lines(world.log, chat_id, Proof(ProofLine(proof.stretches, losses), last)))


def offline(world, lines):
    result = verify_bundle(lines, world.keys)
    if result:
        assert second_verifier.check(b"".join(lines), world.keys) == result.rows
    else:
        with pytest.raises((AssertionError, KeyError)):
            second_verifier.check(b"".join(lines), world.keys)
    return brief(result)


def exported(world, chat_id):
    return offline(world, list(world.log.export(chat_id, timeout=0)))


def roll_everything_up(world, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(roll_up, "ROLL_UP_EVERY", 2)
        patch.setattr(roll_up, "_NEWEST_KEPT", 1)
        for series in world.store.series():
            roll_up.roll_up(world.store, series)
    assert any(file.since for file in world.store.files(world.store.series()[0]))


def test_a_row_inserted_at_any_place_is_named_for_ever(world, monkeypatch):
    world.forge(A)
    world.write(A, B, C, E)
    world.forge(B, C, D)
    world.write(B, E)
    world.sign()
    expected = {A: ("inserted", 1), B: ("inserted", 2), C: ("inserted", 2), D: ("inserted", 1), E: (2, 0)}
    assert verdicts(world) == expected
    early_bundle = list(world.log.export(E))
    world.write(A, B, C, D, E)
    world.sign()
    world.write(E)
    world.sign()
    roll_everything_up(world, monkeypatch)
    assert verdicts(world) == expected | {E: (4, 0)}
    assert (offline(world, early_bundle), exported(world, E)) == ((2, 0), (4, 0))
    for chat_id in (A, B, C, D):
        assert offline(world, forgers_bundle(world, chat_id)) == expected[chat_id]
        with pytest.raises(BundleError, match="never passed through Kafka"):
            world.log.export(chat_id)

    # Nor does it help to make up a partition that the checkpointer has yet to read.
    world.cluster.sql(
        "INSERT INTO turnlog_sink_offsets (topic_id, partition, next_offset) VALUES (%s, 2, 1)", world.topic().topic_id
    )
    assert [verdicts(world)[chat_id] for chat_id in (A, B)] == [expected[A], expected[B]]

    # A forger can claim neither the older format nor a longer stretch.
    header, *rows, proof = map(json.loads, forgers_bundle(world, B))
    last = max(proof["stretches"], key=lambda each: each["last"])
    old_proof = {"kind": "proof", "salt": last["salt"], "path": last["path"], "checkpoint": last["checkpoint"]}
    for lines in (
        [header | {"format": "turnlog.bundle.v1"}, *rows, old_proof],
        [header, *rows, proof | {"stretches": [last | {"first": 0}]}],
    ):
        assert offline(world, [json.dumps(line).encode() + b"\n" for line in lines]) == ("rewritten", 4)


def test_under_traffic_verify_waits_for_the_checkpoint_that_decides(world, monkeypatch):
    world.write(A, B, C, D)
    world.sign()
    world.forge(A, created_at_us=0)
    world.forge(B, created_at_us=2**57)
    world.write(C, created_at_us=0)
    world.write(D)
    assert verdicts(world) == dict.fromkeys((A, B, C, D), (1, 0))

    waits = []

    def sign_and_go_on(_seconds):
        waits.append(1)
        world.sign()
        world.write(E)  # so the checkpoints never reach as far as the sink

    monkeypatch.setattr(verifier, "_CHECKPOINT_LAG_S", 600)
    monkeypatch.setattr(verifier, "time", type("Time", (), vars(verifier.time) | {"sleep": sign_and_go_on}))
    found = {each.chat_id: brief(each) for each in world.log.verify_all()}
    assert (found[A], found[B], found[C], len(waits)) == (("inserted", 2), ("inserted", 2), (2, 0), 1)
    assert brief(world.log.verify(A)) == ("inserted", 2)


def test_mend_keeps_a_true_row_that_is_signed_while_it_verifies(world, monkeypatch, tmp_path):
    world.write(A)
    world.sign()
    world.forge(A)
    world.write(A)
    verify = world.log.verify

    def sign_and_verify(chat_id):
        world.sign()
        return verify(chat_id)

    monkeypatch.setattr(world.log, "verify", sign_and_verify)
    with pytest.raises(TurnlogError, match="later rows are built on that"):
        mending.mend(world.log, A, tmp_path / "out")
    assert world.log.last_sequence_number(A) == 3


def test_mend_keeps_an_inserted_row_on_which_a_row_in_kafka_is_built(world, monkeypatch, tmp_path):
    world.write(A)
    world.sign()
    world.forge(A)
    world.write(A, stored=False)
    monkeypatch.setattr(Workers, "await_stored", lambda _: world.step(RowSink(world.settings)))
    with pytest.raises(TurnlogError, match="run this again"):
        mending.mend(world.log, A, tmp_path / "out")
    assert [row.sequence_number for row in world.log.iterate(A)] == [1, 2, 3]


def test_the_log_grows_with_rows_unsigned_and_rows_inserted(world):
    moved = [chat_id for chat_id in chats_in(0) if partition_for(("acme", chat_id), 5) != 0]
    honest, across, appended, cut = moved[:4]
    world.write(honest, across, appended, cut)
    world.sign()
    world.write(honest, cut)
    world.grow(5)
    world.forge(across, appended)
    world.write(honest, across)
    # The old partition's backlog is signed last, and nothing is judged before.
    world.sign(world.partitions()[1:])
    assert verdicts(world) == dict.fromkeys(moved[:4], (1, 0))
    world.sign()
    world.delete_rows(cut, after=1)
    assert verdicts(world) == {
        honest: (3, 0),
        across: ("inserted", 2),
        appended: ("inserted", 2),
        cut: ("truncated", 2),
    }
    assert (exported(world, honest), offline(world, forgers_bundle(world, across))) == ((3, 0), ("inserted", 2))

    shutil.rmtree(world.cluster.home / "store/checkpoints" / world.store.series()[0])
    assert verdicts(world)[honest] == ("checkpoint", 0)


def test_the_log_grows_before_its_first_checkpoint(world):
    [moved, *_] = [chat_id for chat_id in chats_in(0) if partition_for(("acme", chat_id), 5) != 0]
    [lost, *_] = [chat_id for chat_id in chats_in(1) if partition_for(("acme", chat_id), 5) > 1]
    world.write(lost)
    world.empty_kafka()
    world.write(moved)
    world.grow(5)
    world.write(moved, lost)
    world.sign()
    assert verdicts(world) == {moved: (2, 0), lost: (0, 1)}
    assert (exported(world, moved), exported(world, lost)) == ((2, 0), ("unproven", 1))


def test_rows_that_kafka_lost_are_unproven_and_the_loss_excuses_no_others(world, monkeypatch):
    world.write(A, B, C, D, ELSEWHERE)
    world.forge(C)
    world.write(C)
    world.sign()
    world.write(A, B)
    world.empty_kafka()
    world.write(A, D)
    world.forge(D, ELSEWHERE)
    world.write(D, ELSEWHERE)
    world.sign()
    expected = {A: (1, 1), B: (1, 1), C: ("inserted", 2), D: ("inserted", 3), ELSEWHERE: ("inserted", 2)}
    for _ in range(2):
        assert verdicts(world) == expected
        assert exported(world, A) == exported(world, B) == ("unproven", 2)
        assert all(offline(world, forgers_bundle(world, each)) == expected[each] for each in (C, D, ELSEWHERE))
        roll_everything_up(world, monkeypatch)
    said = world.cluster.run("verify", A, "--tenant", "acme")
    assert "anchored through row 1" in said.stdout and "1 row cannot be proven" in said.stdout
    assert "warning: Kafka lost records" in said.stderr


def test_repair_tells_the_checkpointer_of_stored_rows_that_kafka_has_lost(world):
    world.write(A, ELSEWHERE)
    world.sign()
    # The sink has stored a block that the broker no longer has, and that the checkpointer never saw.
    world.forge(A, ELSEWHERE)
    query = "UPDATE turnlog_sink_offsets SET next_offset = 2 WHERE (partition, next_offset) = (0, 1)"
    world.cluster.sql(query)
    list(repair(world.settings))
    world.write(A, ELSEWHERE)
    world.sign()
    assert verdicts(world) == {A: (1, 1), ELSEWHERE: ("inserted", 2)}


def test_the_topic_is_lost_before_the_first_checkpoint(world):
    world.write(A)
    topic = world.settings.stamped_topic
    world.admin.delete_topics([topic])[topic].result()
    eventually(lambda: not kafka.describe_topics(world.admin, [topic]))
    list(repair(world.settings))
    world.reconnect()
    world.write(A)
    world.sign()
    assert verdicts(world) == {A: (0, 1)}


def test_the_newest_checkpoints_go_together_with_their_rows(world, monkeypatch):
    monkeypatch.setattr(anchors, "_OVERDUE_US", 0)
    world.write(A)
    world.sign()
    world.write(A, B)
    world.sign()
    [series] = world.store.series()

    def cover_up():
        world.store.delete(world.store.files(series)[1:])
        with EventLog("acme", settings=world.settings) as log:
            [result] = log.verify_all()
            assert (result.ok, result.warnings) == (True, log.verify(A).warnings)
        return result.warnings

    assert world.log.verify(A).warnings == ()
    world.delete_rows(A, after=1)
    world.delete_rows(B)
    assert "its newest checkpoints are gone" in cover_up()[0]
    world.sign()
    assert verdicts(world) == {A: ("truncated", 2), B: ("removed", 1)}

    cover_up()
    world.empty_kafka()
    world.sign()
    with EventLog("acme", settings=world.settings) as log:
        assert "their checkpoints were deleted" in log.verify(A).warnings[0]
    world.store.delete(world.store.files(series))
    with EventLog("acme", settings=world.settings) as log:
        assert "all are gone" in log.verify(A).warnings[0]


def test_an_expired_chat_is_proven_from_its_tombstone_on(world, monkeypatch):
    world.write(A, B)
    world.sign()
    world.write(A, B, event_type=EXPIRED, payload_json='{"by":"retention"}')
    world.forge(B)
    world.write(A, B, stored=False)
    world.sign()
    assert (brief(world.log.verify(A)), world.log.verify(A).awaited_rows) == ((2, 0), 1)
    world.step(RowSink(world.settings))
    world.write(C)
    world.sign()
    roll_everything_up(world, monkeypatch)
    assert verdicts(world) == {A: (3, 0), B: ("inserted", 3), C: (1, 0)}
    assert exported(world, A) == (3, 0)


def test_a_series_that_the_release_began_goes_on(world):
    world.write(A, B, A)
    heads = [world.log.all_events(chat_id)[-1] for chat_id in (A, B)]
    leaves = [["acme", row.chat_id, row.sequence_number, row.row_hash.hex(), 0, "salt"] for row in heads]
    series = series_name(world.settings.topic_prefix, 0, 2)
    details = {"topicId": world.topic().topic_id, "firstOffset": 0, "nextOffset": 1, "leaves": leaves}
    sign_as_released(world.settings, series, 1, "", details)
    assert exported(world, A) == (2, 0)
    world.forge(B)
    world.write(A, B)
    world.sign()
    eventually(lambda: world.store.files(series)[0].since == 1)
    assert verdicts(world) == {A: (3, 0), B: ("inserted", 2)}
    assert (exported(world, A), offline(world, forgers_bundle(world, B))) == ((3, 0), ("inserted", 2))


def test_many_chats_take_few_queries_and_a_row_without_a_number_is_found(world, monkeypatch):
    chat_ids = [f"c{number:04}" for number in range(1500)]
    world.write(*chat_ids, *chat_ids)
    world.sign()
    columns = "created_at, tenant_id, event_type, severity, actor_type, payload"
    outside = {"c0499": None, "c0500": 0, "c0700 alone": -1, "last": None}
    for chat_id, number in outside.items():
        world.cluster.sql(
            f"INSERT INTO harness_event_log (chat_id, sequence_number, id, {columns})"
            f" SELECT %s, %s, 'z', {columns} FROM harness_event_log LIMIT 1",
            chat_id,
            number,
        )
    database = world.log._selection.database
    queries = []
    fetch = database.fetch
    monkeypatch.setattr(database, "fetch", lambda *arguments: queries.append(1) or fetch(*arguments))
    found = [(each.chat_id, brief(each)) for each in world.log.verify_all()]
    assert sorted(found) == sorted((dict.fromkeys(chat_ids, (2, 0)) | dict.fromkeys(outside, ("inserted", 0))).items())
    assert len(queries) < 50
