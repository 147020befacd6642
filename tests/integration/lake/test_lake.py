"""`turnlog run lake` on real Kafka and Postgres."""

import os
import shutil
import signal
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import s3fs
from moto.server import ThreadedMotoServer

from support.buckets import use_local_s3
from support.lakes import ERASURE_S, await_current, await_same_rows, lake_files_with, lake_rows, start_lake
from support.poolers import free_port
from support.stacks import eventually
from turnlog.operations.doctor.examination import examine
from turnlog.operations.removal.erasure import Eraser
from turnlog.producers import EventLogWriter
from turnlog.runtime import kafka
from turnlog.runtime.lake.table import FILLED, Lake
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.paging import PageSize
from turnlog.runtime.worker.groups import committed_offsets, group_of
from turnlog.schemas.records.removal import Part, RemovalRequest
from turnlog.sinks.lake import filling
from turnlog.sinks.lake.change import Change
from turnlog.sinks.lake.worker import open_lake


def write(cluster, count, tenant="acme", text="", **options):
    with EventLogWriter(tenant, settings=cluster.settings) as writer:
        return [
            writer.write("note", {"text": f"{text}{n}"}, **{"chat_id": f"c{n % 7}"} | options) for n in range(count)
        ]


def write_awkward_rows(cluster):
    with EventLogWriter("Ünï/code", settings=cluster.settings) as writer:
        writer.write("note", {"text": "a\0b"}, chat_id="'; --", duration_ms=999_999_999_999.999, session_id="s")
        writer.write("note", {"n": 10.0}, duration_ms=0, actor_id="ann")
        for year in (2, 1969, 2024, 9998):
            writer.write("note", chat_id="dated", created_at=datetime(year, 12, 31, 23, 59, 59, 999_999, UTC))
    return 6


@pytest.fixture
def pipeline(cluster):
    cluster.start("stamper"), cluster.start("sink")
    return cluster


def test_an_old_log_is_copied_and_two_workers_go_on_through_kills_and_a_freeze(pipeline):
    total = write_awkward_rows(pipeline) + len(write(pipeline, 300))
    eventually(lambda: pipeline.count("acme") == 300)
    port = free_port()
    first = start_lake(pipeline, "a", TURNLOG_METRICS_PORT=str(port))
    second = start_lake(pipeline, "b")
    total += len(write(pipeline, 300))
    await_same_rows(pipeline, total)

    total += write_awkward_rows(pipeline) + len(write(pipeline, 100))
    second.send_signal(signal.SIGSTOP)
    total += len(write(pipeline, 100))
    await_same_rows(pipeline, total)
    second.send_signal(signal.SIGCONT)
    total += len(write(pipeline, 100))
    second.kill()
    start_lake(pipeline, "b")
    total += len(write(pipeline, 100))
    await_same_rows(pipeline, total)

    lake = Lake(pipeline.settings.lake_address())
    eventually(lambda: lake.refresh() or len(lake.data_files()) == 3)  # this month, one of 2024, and the others
    eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/readyz").text == "ok")
    assert 'turnlog_lake_lag_seconds{role="lake"}' in httpx.get(f"http://127.0.0.1:{port}/metrics").text
    first.terminate()
    assert first.wait(30) == 0
    assert "Traceback" not in pipeline.said("lake")


def test_erasure_and_expiry_reach_every_file_by_the_time_that_erase_says(pipeline):
    folder = pipeline.home / "lake"
    write(pipeline, 3, text="secret-old", chat_id="private", created_at=datetime.now(UTC) - timedelta(days=70))
    start_lake(pipeline, TURNLOG_LAKE_ERASURE_SECONDS=str(2 * ERASURE_S))
    write(pipeline, 20)
    write(pipeline, 3, text="secret-new", chat_id="private")
    write(pipeline, 2, text="secret-idle", chat_id="idle")
    write(pipeline, 2, "other", text="kept", chat_id="private")
    gone_id, _ = write(pipeline, 1, text="secret-part", chat_id=None) + write(pipeline, 1, chat_id=None)
    write(pipeline, 2, "leaving", text="secret-chatless", chat_id=None)
    await_same_rows(pipeline, 34)
    await_current(pipeline)
    # As a worker leaves it that is killed before its commit.
    stray = lake_files_with(folder, "secret-new")[0]
    shutil.copy(stray, stray.with_name("uncommitted.parquet"))

    with Eraser(pipeline.settings, "acme") as eraser:
        eraser.erase_part(Part(event_ids=[gone_id]), "me")
    pipeline.run("erase", "--all", "--tenant", "leaving", "--yes")
    write(pipeline, 1, "leaving", text="afterwards", chat_id=None)
    with EventLogWriter("acme", settings=pipeline.settings) as writer:
        writer.request_expiry("idle", RemovalRequest("me"))
    write(pipeline, 1, text="back", chat_id="idle")
    [said] = pipeline.json("erase", "private", "--tenant", "acme", "--yes", "--json")

    left_s = (datetime.fromisoformat(said["lakeForgetsBy"]) - datetime.now(UTC)).total_seconds()
    assert 0 < left_s <= 3 * ERASURE_S
    time.sleep(left_s)
    assert not lake_files_with(folder, "secret")
    assert not lake_files_with(folder, gone_id)
    await_same_rows(pipeline, 28)

    for file in lake_files_with(folder, "c1"):
        if file.name.startswith("rows-"):
            file.write_bytes(b"damaged")
    pipeline.run("erase", "c1", "--tenant", "acme", "--yes")
    eventually(lambda: "if it is damaged" in pipeline.said("lake"))
    assert "the lake is stopped or behind" in pipeline.run("erase", "c2", "--tenant", "acme", "--yes").stdout


def test_chats_that_are_erased_or_go_on_while_the_lake_is_filled(pipeline, monkeypatch):
    monkeypatch.setattr(filling, "_QUERY_SIZE", PageSize(15))
    monkeypatch.setattr(filling, "_PAGE_BYTES", 1)
    write(pipeline, 70)
    eventually(lambda: pipeline.count("acme") == 70)
    lake = open_lake(pipeline.settings)
    # The worker then only appends, and this test is the keeper.
    pipeline.sql("UPDATE turnlog_lake SET keeper = 'test', kept_until = 'infinity'")
    start_lake(pipeline)

    with closing(Database(pipeline.settings)) as database:
        filling.fill_page(Change(lake, lambda: None), database, pipeline.settings)
        assert len(lake_rows(lake.url)) == 15
        write(pipeline, 14)
        for chat_id in ("c0", "c1", "c5"):  # copied, half copied, and not copied yet
            pipeline.run("erase", chat_id, "--tenant", "acme", "--yes")
        pipeline.sql("UPDATE turnlog_lake SET filled_to = NULL")  # as after a kill that has lost the position
        while not lake.counter(FILLED):
            filling.fill_page(Change(lake, lambda: None), database, pipeline.settings)
    pipeline.sql("UPDATE turnlog_lake SET kept_until = '-infinity'")
    await_same_rows(pipeline, 4 * 12 + 3)


def test_the_lake_goes_on_after_growth_unless_kafka_has_forgotten_it(cluster):
    for partitions in (3, 4):
        workers = [cluster.start(role, TURNLOG_WORKER_ID="") for role in ("stamper", "sink")]
        workers.append(start_lake(cluster, TURNLOG_WORKER_ID=""))
        write(cluster, 20)
        await_same_rows(cluster, 20 * (partitions - 2))
        for worker in workers:
            worker.terminate()
            worker.wait()
        if partitions == 3:
            assert "lake" not in cluster.run("grow", partitions).stdout
    admin = kafka.admin(cluster.settings)
    [deleted] = admin.delete_consumer_groups([group_of(cluster.settings, "sinks.turnlog-lake")]).values()
    deleted.result()
    assert "the lake will not go on" in cluster.run("grow", 4).stdout


def test_the_consumer_group_shows_only_what_is_committed(pipeline):
    start_lake(pipeline, TURNLOG_LAKE_ERASURE_SECONDS="300")
    await_current(pipeline)
    settings, admin = pipeline.settings, kafka.admin(pipeline.settings)
    lake = Lake(settings.lake_address())
    for _ in range(2):  # The first commit may still be at the pace of the filling.
        write(pipeline, 20)
        time.sleep(3)

    shown = committed_offsets(admin, group_of(settings, "sinks.turnlog-lake"), settings.stamped_topic)
    lake.refresh()
    assert {partition.number: offset for partition, offset in shown.items()} == lake.offsets([0, 1])
    assert shown != kafka.end_offsets(admin, shown)


def test_a_lake_that_has_missed_rows_stops_and_a_deleted_one_is_filled_again(pipeline):
    worker = start_lake(pipeline)
    write(pipeline, 20)
    await_same_rows(pipeline, 20)
    worker.kill()
    write(pipeline, 20)
    eventually(lambda: pipeline.count("acme") == 40)
    admin = kafka.admin(pipeline.settings)
    ends = kafka.end_offsets(admin, [kafka.Partition(pipeline.settings.stamped_topic, n) for n in (0, 1)])
    for deleted in admin.delete_records([partition.at(end) for partition, end in ends.items()]).values():
        deleted.result()

    worker = start_lake(pipeline)
    eventually(lambda: "delete what the sink has stored" in pipeline.said("lake"))
    assert len(lake_rows(pipeline.home / "lake")) == 20
    (pipeline.home / "lake").rename(pipeline.home / "old")
    assert worker.wait(30) == 1
    assert "has been deleted" in pipeline.said("lake")
    start_lake(pipeline)
    await_same_rows(pipeline, 40)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("gs://bucket", "a folder or an s3:// URL"),
        ("s3://b/a%20b", "of letters"),
        ("{home}/q[1]", "without any of"),
        ("{home}", "must name an empty place"),
    ],
)
def test_an_unfit_address_is_refused(cluster, url, message):
    (cluster.home / "notes.txt").touch()
    assert start_lake(cluster, TURNLOG_LAKE_URL=url.format(home=cluster.home)).wait(60) == 1
    assert message in cluster.said("lake")


def test_a_second_lake_and_one_that_repair_has_outdated_are_refused(cluster):
    cluster.run("migrate")  # with the projections' topics, which `doctor` looks for
    worker = start_lake(cluster)
    await_current(cluster)
    assert start_lake(cluster, "b", TURNLOG_LAKE_URL=str(cluster.home / "second")).wait(60) == 1
    assert "this log has its lake at" in cluster.said("lake")
    assert not (cluster.home / "second").exists()

    elsewhere = cluster.settings.override(lake_url=str(cluster.home / "second"))
    assert any("has its lake at" in each.message for each in examine(elsewhere, "lake") if each.verdict == "problem")
    assert "it is current" in cluster.run("doctor", "--role", "lake").stdout

    worker.terminate()
    worker.wait()
    assert "it is stopped" in cluster.run("doctor", "--role", "lake").stdout
    cluster.sql("UPDATE turnlog_sink_offsets SET next_offset = 5")
    assert "the lake will not go on" in cluster.run("repair", "--yes").stdout
    assert start_lake(cluster).wait(60) == 1
    assert "out of step" in cluster.said("lake")


def test_a_lake_on_s3_gets_its_rows_and_loses_an_erased_chat(pipeline, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        use_local_s3(monkeypatch, server.get_host_and_port()[1])
        bucket = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        bucket.mkdir("lakes")
        url = "s3://lakes/log"
        ours = {name: value for name, value in pipeline.environment.items() if name.startswith("TURNLOG_")}
        pipeline.environment = os.environ | ours
        write(pipeline, 5, text="secret", chat_id="private")
        start_lake(pipeline, "a", TURNLOG_LAKE_URL=url), start_lake(pipeline, "b", TURNLOG_LAKE_URL=url)
        write(pipeline, 50)
        await_same_rows(pipeline, 55, url)
        pipeline.run("erase", "private", "--tenant", "acme", "--yes")
        await_same_rows(pipeline, 51, url)

        def is_gone():
            shutil.rmtree(pipeline.home / "copy", ignore_errors=True)
            with suppress(FileNotFoundError):
                bucket.get("lakes/log", str(pipeline.home / "copy"), recursive=True)
                return not lake_files_with(pipeline.home / "copy", "secret")

        eventually(is_gone)
        assert lake_files_with(pipeline.home / "copy", "turnlog.erased")
    finally:
        server.stop()
