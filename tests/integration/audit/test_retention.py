"""Retention of what has no chat, and of rows that are dated in the future."""

import json
from datetime import UTC, datetime, timedelta

from support.erasure import places_with
from support.samples import event
from support.stacks import eventually
from turnlog.operations.removal import chatless
from turnlog.operations.removal.archive import Archive
from turnlog.operations.removal.erasure import Eraser
from turnlog.operations.removal.retention import Policy, expire
from turnlog.operations.tenancy.tenants import set_retention
from turnlog.producers import EventLogWriter
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.records.removal import RemovalRequest

FUTURE = datetime(2999, 1, 1, tzinfo=UTC)


def expired(stack, tenant, export_url=None, **options):
    policy = Policy(tenant, timedelta(days=90), export_url)
    return {each.chat.chat_id: each.chat.rows for each in expire(stack.settings, policy, **options)}


def let_100_days_pass(stack, tenant):
    for table, column in (("harness_event_log", "stored_at"), ("turnlog_dead_letters", "rejected_at")):
        stack.sql(
            f"UPDATE {table} SET {column} = {column} - interval '100 d' WHERE tenant_id = %s", tenant, unguarded=True
        )


def test_a_row_that_is_dated_in_the_future_ages_from_when_it_was_stored(stack, tenant, writer, log):
    for chat_id in ("c", None):
        log.wait_for(chat_id, writer.write("note", chat_id=chat_id, created_at=FUTURE))
    eventually(lambda: list(log.entities("summary")))
    assert expired(stack, tenant) == {}
    let_100_days_pass(stack, tenant)
    assert expired(stack, tenant) == {"c": 1, "": 1}
    assert [row.event_type for row in log.query()] == ["turnlog.expired"]


def test_old_events_without_a_chat_go_and_a_manifest_stays_while_a_row_names_it(stack, tenant, writer, log, tmp_path):
    marker = f"marker-{tenant[-8:]}"
    needed = writer.store_manifest({"prompt": "needed " * 50_000})
    unneeded = writer.store_manifest({"prompt": marker * 30_000})
    log.wait_for("idle", writer.write("note", chat_id="idle", manifest_hash=unneeded))
    writer.write("note", {"text": marker * 30_001}, id=marker)
    log.wait_for(None, writer.write("note", id="resent"))
    stack.produce(0, EVENTS.encode(event(tenant_id=tenant, chat_id="", id="old", payload_json=marker)))
    eventually(lambda: list(log.dead_letters()))
    let_100_days_pass(stack, tenant)
    stack.produce(0, EVENTS.encode(event(tenant_id=tenant, chat_id="", id="new", payload_json="bad")))
    log.wait_for(None, writer.write("note", id="young"))
    log.wait_for("active", writer.write("note", chat_id="active", manifest_hash=needed))
    log.wait_for("idle", writer.request_expiry("idle", RemovalRequest("me")))
    eventually(lambda: len(list(log.dead_letters())) == 2)

    assert expired(stack, tenant, dry_run=True) == expired(stack, tenant, str(tmp_path)) == {"": 3}

    assert {row.id for row in log.query() if row.chat_id is None} == {needed, "young"}
    assert [letter.event_id for letter in log.dead_letters()] == ["new"]
    assert places_with(stack, marker, "artifacts") == set()
    assert log.manifest(needed) and log.verify("active").ok
    exported = [json.loads(line) for file in tmp_path.rglob("*.jsonl") for line in file.read_text().splitlines()]
    assert {row["id"]: row["payload"].get("text") for row in exported} == {
        marker: marker * 30_001,
        "resent": None,
        unneeded: None,
    }

    # The stamper still knows the ids that stay, and has forgotten those that went.
    writer.write("note", id="young")
    assert log.wait_for(None, writer.write("note", {"again": True}, id="resent")).payload == {"again": True}
    assert expired(stack, tenant) == {}


def test_a_manifest_is_stored_again_if_a_row_names_it_while_it_expires(stack, tenant, writer, log, monkeypatch):
    manifest = {"prompt": "offloaded " * 50_000}
    manifest_hash = writer.store_manifest(manifest)
    log.wait_for(None, manifest_hash)
    let_100_days_pass(stack, tenant)

    def expire_late(*arguments, expire_now=chatless._expire):
        with EventLogWriter(tenant, settings=stack.settings, manifest=manifest) as returning:
            returning.write("note", chat_id="c")
        expire_now(*arguments)

    monkeypatch.setattr(chatless, "_expire", expire_late)
    assert expired(stack, tenant) == {}
    log.wait_for(None, manifest_hash)
    assert log.manifest(manifest_hash) == manifest


def test_old_dead_letters_expire_in_a_chat_that_has_no_rows_left_or_never_had_any(stack, tenant, writer, log):
    def refuse(*chat_ids):
        count = len(list(log.dead_letters())) + len(chat_ids)
        for chat_id in chat_ids:
            stack.produce(0, EVENTS.encode(event(tenant_id=tenant, chat_id=chat_id, payload_json="bad")))
        eventually(lambda: len(list(log.dead_letters())) == count)

    log.wait_for("expired", writer.request_expiry("expired", RemovalRequest("me")))
    with Eraser(stack.settings, tenant) as eraser:
        writer.write("note", chat_id="erased")
        writer.flush(60)
        eraser.erase_chat("erased", "me")
    refuse("empty", "expired", "erased", "active", "refused lately")
    let_100_days_pass(stack, tenant)
    refuse("refused lately")
    log.wait_for("active", writer.write("note", chat_id="active"))

    assert expired(stack, tenant, dry_run=True) == expired(stack, tenant) == {"empty": 0, "expired": 1}

    assert {letter.chat_id for letter in log.dead_letters()} == {"erased", "active", "refused lately"}
    assert log.verify("empty").ok and log.verify("expired").ok
    assert expired(stack, tenant) == {}


def test_an_erasure_names_the_export_of_an_expiry_that_was_void(stack, tenant, writer, log, tmp_path, monkeypatch):
    def add_as_the_user_returns(*arguments, add=Archive.add):
        add(*arguments)
        log.wait_for("c", writer.write("note", chat_id="c"))

    for chat_id in ("c", "early"):
        log.wait_for(chat_id, writer.write("note", chat_id=chat_id, created_at=datetime(2020, 1, 1, tzinfo=UTC)))
    monkeypatch.setattr(Archive, "add", add_as_the_user_returns)
    archive = tmp_path / "archive"
    with Eraser(stack.settings, tenant) as eraser:
        set_retention(eraser.database, tenant, timedelta(days=36_500), str(archive))
        assert eraser.erase_chat("early", "me").is_complete  # The first export makes the folder.
        assert expired(stack, tenant, str(archive)) == {}
        assert [copy.kind for copy in eraser.erase_chat("c", "me").copies] == ["export"]
        assert eraser.erase_chat("c", "me", with_copies=True).is_complete
        set_retention(eraser.database, tenant, None, None)
    assert list(archive.rglob("*.jsonl")) == []


def test_the_exports_go_on_until_they_are_stopped_by_name(stack, tenant, tmp_path):
    def export_url_after(*arguments):
        stack.run("tenants", "retention", *arguments, "--tenant", tenant)
        return stack.sql("SELECT export_url FROM turnlog_tenants WHERE tenant_id = %s", tenant)[0][0]

    assert export_url_after("90d", "--export-to", tmp_path) == str(tmp_path)
    assert export_url_after("30d") == export_url_after("off") == str(tmp_path)
    assert export_url_after("off", "--no-export") is None
