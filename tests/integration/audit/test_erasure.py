import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from support.api import Api, delta, new_key
from support.erasure import places_with, run_with_sub_runs, write_turns
from support.lakes import lake_files_with, lake_rows, postgres_rows, start_lake
from support.samples import event
from support.spans import trace_id
from support.stacks import eventually
from turnlog.operations.projections import LiveProjections
from turnlog.operations.removal.erasure import Eraser
from turnlog.operations.removal.retention import expire_all
from turnlog.producers import EventLogWriter
from turnlog.projections import BUILT_IN
from turnlog.readers import EventLog, EventRejectedError, verify_bundle
from turnlog.replay import Runs
from turnlog.runtime import kafka
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.locks import lease
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.schemas.avro.codec import EVENTS

NAMES = [projection.name for projection in BUILT_IN]
ROLES = ("stamper", "sink", "projector", "checkpointer", "indexer")


def write_everywhere(writer, marker, chat="c", **optional):
    def write(event_type, payload, **more):
        return writer.write(event_type, payload, chat_id=chat, **optional | more)

    write("message.user", {"messageId": marker, "content": marker}, id="first", session_id=marker, actor_id=marker)
    write("session.created", {"config": {marker: marker}})
    write(f"domain.{marker}.job.started", {}, job_id=marker)
    write("interrupt.requested", {"interruptId": marker})
    write("message.user", {"content": f"a conflict: {marker}"}, id="first")
    return write("tool.completed", {"result": marker * 30_000}, tool_call_id=marker)


def catch_up(deployment):
    with closing(LiveProjections(deployment.settings)) as live:
        live.catch_up(NAMES)


def restoring(cluster, table):
    """Return the statements that put a table's backup in its place. A generated column takes no value."""
    query = """
        SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
        WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    """
    [(columns,)] = cluster.sql(query, table)
    return f"DELETE FROM {table}; INSERT INTO {table} ({columns}) SELECT {columns} FROM backup.{table}"


def topics_with(cluster, marker):
    admin = kafka.admin(cluster.settings)
    partitions = [
        kafka.Partition(name, n) for (name,) in cluster.sql("SELECT name FROM turnlog_topics") for n in (0, 1)
    ]
    batches = read_ranges(
        cluster.settings, "test", kafka.first_offsets(admin, partitions), kafka.end_offsets(admin, partitions)
    )
    return {
        at.topic
        for at, batch in batches
        for each in batch.records
        if marker.encode() in (each.key() or b"") + each.value()
    }


def let_retention_pass(cluster):
    """The broker's own retention and compaction, with short times. A later record rolls each compacted segment."""
    admin, short = kafka.admin(cluster.settings), {"segment.ms": "100", "retention.ms": "2000"}
    short |= {"min.compaction.lag.ms": "0", "max.compaction.lag.ms": "100"}
    entries = [ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in short.items()]
    topics = [name for (name,) in cluster.sql("SELECT name FROM turnlog_topics")]
    resources = [ConfigResource(ResourceType.TOPIC, name, incremental_configs=entries) for name in topics]
    for future in admin.incremental_alter_configs(resources).values():
        future.result()
    time.sleep(0.5)
    for topic in topics:
        for number in (0, 1) if "project" in topic else ():
            producer = cluster.producer()
            producer.produce(topic, b"later", b"later", number)
            producer.flush(30)


def test_a_marker_is_gone_from_every_table_store_and_topic_and_stays_gone_after_a_restore(cluster):
    marker, store = "the-marker-", {"TURNLOG_ARTIFACT_URL": str(cluster.home / "artifacts")}
    cluster.environment |= store
    settings = cluster.settings.override(artifact_url=store["TURNLOG_ARTIFACT_URL"])
    cluster.run("checkpoints", "new-key")
    workers = [cluster.start(role) for role in ROLES] + [start_lake(cluster)]
    lake = cluster.home / "lake"
    with EventLogWriter("one", settings=settings) as writer, EventLog("one", settings=settings) as log:
        with EventLogWriter("two", settings=settings) as neighbour:
            write_everywhere(neighbour, "the-neighbour-")
        log.wait_for("c", write_everywhere(writer, marker), 60)
        run_with_sub_runs(writer, log, "run", marker)
        Runs(writer, log).fork("run", log.last_sequence_number("run"), "fork")
        write_turns(writer, log, marker, marker, "and then")
        bill = log.costs()
        catch_up(cluster)
        everywhere = {"harness_event_log", "turnlog_entities", "turnlog_dead_letters", "artifacts", "projector"}
        assert log.search(marker, wait_s=60).is_current
        eventually(lambda: not cluster.sql("SELECT FROM turnlog_stale_chats"))
        everywhere |= {"turnlog_search_texts", "turnlog_search_chats", "turnlog_call_records"}
        assert places_with(cluster, marker, "artifacts", "projector") == everywhere
        [(word,)] = cluster.sql(
            "SELECT turnlog_search_digest(secret, 'marker') FROM turnlog_search_secrets WHERE tenant_id = 'one'"
        )
        assert "turnlog_search_texts" in places_with(cluster, word)
        assert len(topics_with(cluster, marker)) >= 8
        eventually(lambda: lake_rows(lake) == postgres_rows(cluster))
        assert lake_files_with(lake, marker)
        tables = (
            "turnlog_sink_offsets",
            "harness_event_log",
            "turnlog_entities",
            "turnlog_dead_letters",
            "turnlog_removals",
            "turnlog_spend",
        )
        cluster.sql(
            ";".join(f"CREATE TABLE backup.{name} AS TABLE {name}" for name in tables).join(
                ["CREATE SCHEMA backup;", ""]
            )
        )

        with Eraser(settings, "one") as eraser:
            assert eraser.erase_chat("run", "me", with_copies=True).is_complete
            assert eraser.erase_chat(trace_id(0), "me", with_copies=True).is_complete
        said = cluster.run("erase", "c", "--tenant", "one", "--yes", "--by", "the privacy desk").stdout
        assert places_with(cluster, marker, "artifacts") == places_with(cluster, word) == set()
        catch_up(cluster)  # The projector is killed with its offsets committed, and most likely before its purge.
        workers[2].kill()
        workers[2].wait()
        workers[2] = cluster.start("projector")
        assert "erased 5 rows" in said and f"{datetime.now(UTC) + timedelta(days=7, hours=6):%Y-%m}" in said
        result = log.verify("c")
        assert (result.ok, result.anchored_through, result.tombstone["by"], result.tombstone["rows"]) == (
            True,
            6,
            "the privacy desk",
            5,
        )

        with pytest.raises(EventRejectedError, match="has been erased"):
            log.wait_for("c", write_everywhere(writer, marker), 60)
        cluster.produce(0, EVENTS.encode(event(tenant_id="one", chat_id="c", id="bad", payload_json=marker)))
        eventually(lambda: len(list(log.dead_letters())) == 7 and not places_with(cluster, marker, "artifacts"))

        cluster.sql(";".join(restoring(cluster, name) for name in tables), unguarded=True)
        cluster.sql("DROP SCHEMA backup CASCADE")
        eventually(lambda: len(list(log.dead_letters())) == 7 and not places_with(cluster, marker, "artifacts"))
        assert log.verify("c").tombstone["rows"] == 5
        assert log.costs() == bill != {}
    cluster.run("projections", "audit")
    with EventLog("two", settings=settings) as other:
        assert (other.verify("c").rows, len(other.hydrate("c").tool_calls[0]["result"])) == (5, 420_000)
    eventually(lambda: not places_with(cluster, marker, "projector"))
    assert "the lake will have deleted its last copy by" in said
    eventually(lambda: lake_rows(lake) == postgres_rows(cluster) and not lake_files_with(lake, marker))
    for worker in workers:
        worker.kill()
    assert not any(marker in cluster.said(role) for role in (*ROLES, "lake"))
    let_retention_pass(cluster)
    eventually(lambda: not topics_with(cluster, marker) or time.sleep(1), 90)


def test_a_whole_tenant_is_erased_with_its_chatless_events(stack, tenant, log):
    marker = f"marker-{tenant[-8:]}"
    with EventLogWriter(tenant, settings=stack.settings, manifest={"prompt": marker * 30_000}) as writer:
        for chat in "ab":
            write_everywhere(writer, marker, chat)
    assert "--yes" in stack.run("erase", "--all", "--tenant", tenant, status=1).stderr
    assert "no chat 'typo'" in stack.run("erase", "typo", "--tenant", tenant, "--yes", status=1).stderr
    [erased] = stack.json("erase", "--all", "--tenant", tenant, "--yes", "--json")
    assert (erased["chats"], erased["rows"], places_with(stack, marker, "artifacts")) == (2, 10, set())
    stack.run("verify", "--tenant", tenant)
    eventually(lambda: [chat.status for chat in log.chats()] == ["erased"] * 2)
    with pytest.raises(psycopg.errors.RaiseException, match="append-only"):
        stack.sql("DELETE FROM harness_event_log WHERE tenant_id = %s AND chat_id = 'a'", tenant)


def test_only_an_admin_key_erases_over_http(stack, api, tenant):
    api.store("c", delta("private"))
    assert api.post("/v1/events?chat=c", json={"type": "turnlog.erased", "by": "me"}).status_code == 422
    assert api.delete("/v1/chats/c").status_code == 403
    with Api(api.base_url, new_key(stack, f"{tenant}-2", ["admin"])) as stranger:
        assert stranger.delete("/v1/chats/c").status_code == 404
    with Api(api.base_url, new_key(stack, tenant, ["admin"])) as admin:
        first, again = admin.delete("/v1/chats/c").json(), admin.delete("/v1/chats/c").json()
    assert (first["rows"], first["by"], first["at"]) == (1, f"key {admin.key.split('_')[1]}", again["at"])
    assert "kafkaForgetsBy" in first
    assert "private" not in api.get("/v1/chats/c/events").text
    assert "erased" in api.post("/v1/events?chat=c&wait=stored", json=delta()).json()["rejected"][0]["reason"]


def test_an_idle_chat_is_exported_and_expires_and_its_user_can_return(stack, http_url, tenant, writer, log, tmp_path):
    marker, long_ago = f"marker-{tenant[-8:]}", datetime.now(UTC) - timedelta(days=100)
    writer.write("note", chat_id="active")
    log.wait_for("active", writer.write("note", chat_id="active", created_at=long_ago))
    log.wait_for("../idle", write_everywhere(writer, marker, "../idle", created_at=long_ago))
    assert stack.json("expire", "--tenant", tenant, "--json") == []
    stack.run("tenants", "retention", "90d", "--export-to", tmp_path, "--tenant", tenant)
    assert [each["chatId"] for each in stack.json("expire", "--tenant", tenant, "--json", "--dry-run")] == ["../idle"]
    assert log.first_sequence_number("../idle") == 1

    assert [each["outcome"] for each in stack.json("expire", "--tenant", tenant, "--json")] == ["expired"]
    assert places_with(stack, marker, "artifacts") == set()
    [bundle] = tmp_path.rglob("*.jsonl")
    assert verify_bundle(bundle.read_bytes().splitlines(), (stack.home / "public-keys.pem").read_bytes()).rows == 5

    back = log.wait_for(
        "../idle", writer.write("message.user", {"messageId": marker, "content": "back"}, chat_id="../idle")
    )
    assert (back.sequence_number, log.verify("../idle").tombstone["reason"]) == (7, "expired")
    stack.run("projections", "audit", "--tenant", tenant)
    assert [each["content"] for each in log.live("messages", "../idle")] == ["back"]
    assert stack.json("expire", "--tenant", tenant, "--json") == []

    with Api(http_url, new_key(stack, tenant, ["admin"])) as admin:
        partly = admin.delete("/v1/chats/..%2Fidle")
        assert partly.status_code == 207
        assert partly.json()["copies"] == [{"kind": "export", "chatId": "../idle", "file": bundle.name}]
        assert admin.delete("/v1/chats/..%2Fidle?copies=true").status_code == 200
    assert not bundle.exists()
    stack.run("tenants", "retention", "off", "--tenant", tenant)


def test_a_workers_round_of_retention_waits_its_turn_and_expires_the_idle_chats(stack, tenant, writer, log):
    log.wait_for("idle", writer.write("note", chat_id="idle", created_at=datetime.now(UTC) - timedelta(days=2)))
    stack.run("tenants", "retention", "1d", "--tenant", tenant)
    with closing(Database(stack.settings)) as other_worker, lease(other_worker, "retention", timedelta(minutes=5)):
        expire_all(stack.settings)
        assert log.first_sequence_number("idle") == 1
    expire_all(stack.settings)
    assert [row.event_type for row in log.iterate("idle")] == ["turnlog.expired"]
    stack.run("tenants", "retention", "off", "--tenant", tenant)
