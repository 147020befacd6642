import json
import os
import signal
import time
import uuid
from types import SimpleNamespace

import pytest

from support import second_verifier
from support.stacks import Deployment, eventually
from turnlog.integrity.chain import row_hash
from turnlog.integrity.signing import SigningKey
from turnlog.producers import EventLogWriter
from turnlog.readers import BundleError, EventLog, verify_bundle
from turnlog.readers.verification import verifier
from turnlog.runtime.checkpoints import CheckpointStore, holds

LARGE = "artifact " * 40_000
ATTACKS = (
    "newest rows",
    "whole chat",
    "rewritten",
    "rewritten and continued",
    "appended",
    "inserted and continued",
    "false tombstone",
    "swapped",
)


@pytest.fixture(scope="module")
def anchored(stack):
    """One tenant's chats of five rows each, all covered by a checkpoint."""
    tenant = f"anchored-{uuid.uuid4().hex[:8]}"
    with EventLogWriter(tenant, settings=stack.settings, manifest={"model": "é", "top_p": 0.5}) as writer:
        for chat in ("kept", *ATTACKS):
            for number in range(5):
                last = writer.write("note", {"text": LARGE if number == 1 else "a\0b"}, chat_id=chat, duration_ms=1.5)
    with EventLog(tenant, settings=stack.settings) as log:
        log.wait_for(chat, last)
        eventually(lambda: [each.anchored_through for each in log.verify_all()] == [5] * (len(ATTACKS) + 1))
        yield log


def damage_to(stack, log, chat):
    [result] = stack.json("verify", chat, "--tenant", log.tenant_id, "--json", status=1)
    return result["chatId"], result["damage"]["kind"], result["damage"]["sequenceNumber"]


def change(stack, log, chat, statement, condition="true", *values):
    where = f"WHERE tenant_id = %s AND chat_id = %s AND {condition}"
    stack.sql(f"{statement} {where}", *values, log.tenant_id, chat, unguarded=True)


def rehash(stack, log, chat):
    """As someone would who has read docs/hash.md."""
    rows = log.all_events(chat)
    previous = rows[0].prev_hash
    for row in rows:
        digest = row_hash(previous, row.sequence_number, row.to_event())
        statement = "UPDATE harness_event_log SET prev_hash = %s, row_hash = %s"
        change(stack, log, chat, statement, f"sequence_number = {row.sequence_number}", previous, digest)
        previous = digest


def append_copy_of_last(stack, log, chat, event_type):
    columns = "created_at, tenant_id, chat_id, severity, actor_type, row_hash, payload"
    insert = f"INSERT INTO harness_event_log (sequence_number, id, event_type, prev_hash, {columns})"
    change(
        stack,
        log,
        chat,
        f"{insert} SELECT 6, 'z', %s, row_hash, {columns} FROM harness_event_log",
        "sequence_number = 5",
        event_type,
    )
    rehash(stack, log, chat)


def test_the_newest_rows_removed(stack, anchored):
    change(stack, anchored, "newest rows", "DELETE FROM harness_event_log", "sequence_number > 3")
    assert damage_to(stack, anchored, "newest rows") == ("newest rows", "truncated", 4)


def test_a_whole_chat_removed(stack, anchored):
    change(stack, anchored, "whole chat", "DELETE FROM harness_event_log")
    assert damage_to(stack, anchored, "whole chat") == ("whole chat", "removed", 1)
    assert "whole chat: FAILED (removed)" in stack.run("verify", "--tenant", anchored.tenant_id, status=1).stdout


def test_two_rows_swapped(stack, anchored):
    for old, new in ((3, 9), (4, 3), (9, 4)):
        change(
            stack,
            anchored,
            "swapped",
            f"UPDATE harness_event_log SET sequence_number = {new}",
            f"sequence_number = {old}",
        )
    assert damage_to(stack, anchored, "swapped") == ("swapped", "unlinked", 3)


def test_a_chain_rewritten_with_fresh_hashes_or_a_row_inserted_before_a_restart(stack, anchored):
    for chat in ("rewritten", "rewritten and continued"):
        change(stack, anchored, chat, "UPDATE harness_event_log SET severity = 'audit'", "sequence_number = 3")
        rehash(stack, anchored, chat)
    append_copy_of_last(stack, anchored, "inserted and continued", "approval")
    # A new stamper takes the heads from Postgres, and the next checkpoint signs its rows.
    os.kill(stack.pids()["stamper"], signal.SIGKILL)
    with EventLogWriter(anchored.tenant_id, settings=stack.settings) as writer:
        for chat in ("rewritten and continued", "inserted and continued"):
            anchored.wait_for(chat, writer.write("note", chat_id=chat), 60)
    for chat, kind, number in (
        ("rewritten", "rewritten", 5),
        ("rewritten and continued", "rewritten", 5),
        ("inserted and continued", "inserted", 6),
    ):
        with pytest.raises(BundleError, match="does not verify"):
            anchored.export(chat)
        assert damage_to(stack, anchored, chat) == (chat, kind, number)


def never_sleep(seconds):
    pytest.fail("it waits for a checkpoint")


def test_a_row_appended_with_a_good_hash(stack, anchored, monkeypatch):
    append_copy_of_last(stack, anchored, "appended", "note")
    eventually(lambda: not anchored.verify("appended"))
    assert damage_to(stack, anchored, "appended") == ("appended", "inserted", 6)

    # An export does not sit out its timeout for a checkpoint that cannot come.
    monkeypatch.setattr(verifier, "EVERY_S", 0)
    monkeypatch.setattr(verifier, "_CHECKPOINT_LAG_S", 0)
    monkeypatch.setattr(verifier, "time", SimpleNamespace(monotonic=time.monotonic, time=time.time, sleep=never_sleep))
    with pytest.raises(BundleError, match="row 6 never passed through Kafka"):
        anchored.export("appended")


def test_a_deletion_dressed_up_as_an_erasure(stack, anchored):
    append_copy_of_last(stack, anchored, "false tombstone", "turnlog.erased")
    change(stack, anchored, "false tombstone", "DELETE FROM harness_event_log", "sequence_number < 6")
    assert damage_to(stack, anchored, "false tombstone") == ("false tombstone", "unconfirmed", 6)


def test_a_damaged_checkpoint(stack, anchored, tmp_path):
    store = CheckpointStore(stack.settings)
    [series] = [name for name in store.series() if holds(name, (anchored.tenant_id, "kept"))]
    newest = store.files(series)[-1]
    (tmp_path / newest.name).parent.mkdir(parents=True)
    (tmp_path / newest.name).write_bytes(b"\x1f\x8b")
    copy = Deployment(stack.home, artifact_url=str(tmp_path))
    said = copy.run("verify", "--tenant", anchored.tenant_id, status=1).stdout
    assert f"FAILED (checkpoint): {newest}: it cannot be read" in said


def test_a_mistyped_store_is_an_error_and_not_a_log_without_damage(stack, anchored, tmp_path):
    mistyped = Deployment(stack.home, artifact_url=str(tmp_path / "mistyped"))
    with EventLogWriter(f"{anchored.tenant_id}-small", settings=stack.settings) as writer:
        event_id = writer.write("note", chat_id="c")
    with EventLog(writer.tenant_id, settings=stack.settings) as log:
        log.wait_for("c", event_id)
    for chat in ([], ["c"]):
        assert "there is no folder" in mistyped.run("verify", *chat, "--tenant", writer.tenant_id, status=1).stderr


def other(value):
    changes = {str: lambda v: v.replace("e", "d") + "00", int: lambda v: v + 1, list: lambda v: [*v, "00"]}
    return changes.get(type(value), lambda v: v | {"job_id": "j"})(value)


def test_a_bundle_verifies_offline_and_shows_no_other_chat(stack, anchored, tmp_path):
    stack.run("export", "kept", "--tenant", anchored.tenant_id, "-o", tmp_path / "bundle")
    (tmp_path / "key").write_text(stack.run("checkpoints", "key").stdout)
    bundle, key = (tmp_path / "bundle").read_bytes(), (tmp_path / "key").read_bytes()
    elsewhere = Deployment(tmp_path / "no stack")
    said = elsewhere.run("verify", "--bundle", tmp_path / "bundle", "--public-key", tmp_path / "key").stdout
    assert "verified 5 rows" in said and "anchored through row 5" in said
    assert second_verifier.check(bundle, key) == 5
    assert not any(chat.encode() in bundle for chat in ATTACKS)
    assert verify_bundle(bundle.splitlines(), SigningKey().public_pem).damage.kind == "checkpoint"

    lines = bundle.splitlines()
    changed = [lines[:place] + lines[place + 1 :] for place in range(1, len(lines))]
    for place, line in enumerate(map(json.loads, lines)):
        for name, value in line.items():
            if name not in ("kind", "format", "severity", "actorType", "stretches", "losses"):
                changed.append([*lines[:place], json.dumps(line | {name: other(value)}).encode(), *lines[place + 1 :]])
    proof = json.loads(lines[-1])
    first, *rest = proof["stretches"]
    for name in first.keys() - {"checkpoint"}:
        stretches = [first | {name: other(first[name])}, *rest]
        changed.append([*lines[:-1], json.dumps(proof | {"stretches": stretches}).encode()])
    changed.append([*lines[:-1], json.dumps(proof | {"stretches": rest}).encode()])
    assert len(changed) > 50
    for each in changed:
        assert not verify_bundle(each, key)
        with pytest.raises(Exception):  # noqa: B017
            second_verifier.check(b"\n".join(each), key)


def test_a_lagging_sink_is_no_tampering_and_a_new_key_takes_over(stack, writer, log):
    keys_before = stack.run("checkpoints", "key").stdout
    stack.run("checkpoints", "new-key")
    log.wait_for("begun", writer.write("note", chat_id="begun"))
    sink = stack.pids()["sink"]
    os.kill(sink, signal.SIGSTOP)
    try:
        for chat in ("begun", "new"):
            last = writer.write("note", chat_id=chat)
        eventually(lambda: [result.awaited_rows for result in log.verify_all()] == [1, 1])
        assert "2 signed rows more must still come" in stack.run("verify", "--tenant", log.tenant_id).stdout
    finally:
        os.kill(sink, signal.SIGCONT)
    log.wait_for("new", last, 60)
    bundle = list(log.export("new"))
    assert not verify_bundle(bundle, keys_before.encode())
    assert verify_bundle(bundle, stack.run("checkpoints", "key").stdout.encode())
