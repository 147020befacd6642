"""The stamper and the sink, against topics and a database that each test has to itself."""

import json
import signal
import subprocess
import threading

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition, murmur2
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic

from support.blocks import block_of, void_blocks
from support.samples import event, nested
from support.stacks import eventually
from turnlog.processors.stamper.overlay import Overlay
from turnlog.processors.stamper.step import Stamper
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog, EventRejectedError
from turnlog.runtime import kafka
from turnlog.runtime.migrate import migrate_projections
from turnlog.runtime.postgres.tables.offsets import Progress
from turnlog.runtime.worker.lag import lag_by_stage
from turnlog.runtime.worker.loop import BatchLoop
from turnlog.runtime.worker.step import StaleStateError
from turnlog.schemas.avro.codec import ENTITIES, EVENTS
from turnlog.schemas.limits import MAX_PAYLOAD_BYTES
from turnlog.schemas.records.entity import EntityRecord
from turnlog.sinks.postgres.entities import EntitySink

HOME = murmur2(b"acme\0c1", 2)


@pytest.fixture
def writer(cluster):
    with EventLogWriter("acme", settings=cluster.settings) as writer:
        yield writer


@pytest.fixture
def log(cluster):
    with EventLog("acme", settings=cluster.settings) as log:
        yield log


def send(writer, *ids):
    for event_id in ids:
        writer.write("note", chat_id="c1", id=event_id)
    assert writer.flush()


def stored(log, last):
    log.wait_for("c1", last, timeout=60)
    assert log.verify("c1").ok
    return [row.id for row in log.iterate("c1")]


def caught_up(cluster, stage):
    return eventually(lambda: lag_by_stage(cluster.settings)[stage] == 0)


def kill(process):
    process.kill()
    process.wait()


def text_payload(size):
    return '{"a":"' + "x" * (size - 8) + '"}'


def test_bad_records_become_dead_letters_and_the_partition_moves_on(cluster, log):
    bad = [
        ("malformed", b"garbage"),
        ("malformed", None),
        ("unknown_schema", b"\xc3\x01" + bytes(30)),
        ("invalid_field", EVENTS.encode(event("a\0b"))),
        ("invalid_field", EVENTS.encode(event(chat_id="a\0b"))),
        ("invalid_field", EVENTS.encode(event("late", created_at_us=2**62))),
        ("invalid_field", EVENTS.encode(event("slow", attributes={"duration_ms": "1e99"}))),
        ("invalid_payload", EVENTS.encode(event("nan", '{"a":NaN}'))),
        ("too_deep", EVENTS.encode(event("deep", nested(101)))),
        ("too_large", EVENTS.encode(event("large", text_payload(MAX_PAYLOAD_BYTES + 1)))),
        ("too_large", EVENTS.encode(event("huge", text_payload(30_000_000)))),
    ]
    good = [event("largest", text_payload(MAX_PAYLOAD_BYTES)), event("deepest", nested(100))]
    cluster.produce(HOME, *(record for _, record in bad), *map(EVENTS.encode, good))
    cluster.start("stamper"), cluster.start("sink")

    assert stored(log, "deepest") == ["largest", "deepest"]
    with pytest.raises(EventRejectedError, match="nests more than 100"):
        log.wait_for("c1", "deep")
    caught_up(cluster, "sink")
    letters = cluster.json("dead-letters", "--json") + cluster.json("dead-letters", "--json", "--tenant", "acme")
    assert sorted((each["offset"], each["code"]) for each in letters) == list(enumerate(code for code, _ in bad))
    assert "not in Avro's single-object encoding" in cluster.run("dead-letters").stdout


def test_a_new_stamper_goes_on_from_postgres_and_the_unflushed_tail(cluster, writer, log):
    stamper, sink = cluster.start("stamper"), cluster.start("sink")
    send(writer, "z", "b")
    stored(log, "b")
    kill(sink)
    send(writer, "c", "a")
    caught_up(cluster, "stamper")
    kill(stamper)
    send(writer, "z", "a", "b", "c", "d")
    cluster.start("stamper")
    caught_up(cluster, "stamper")
    cluster.start("sink")
    assert stored(log, "d") == ["z", "b", "c", "a", "d"]


def test_a_block_that_lands_late_is_void_for_every_reader(cluster, writer, log):
    stamper, _ = cluster.start("stamper"), cluster.start("sink")
    send(writer, "a")
    stored(log, "a")
    late = block_of([event("ghost")], expected_offset=0, input_offset=99)
    cluster.produce(HOME, late, topic=cluster.settings.stamped_topic)
    send(writer, "b")  # the stamper's own block is overtaken too, and it writes another
    assert stored(log, "b") == ["a", "b"]
    assert [block.rows.ids for block in void_blocks(cluster.settings)] == [["ghost"], ["b"]]
    kill(stamper)
    cluster.produce(HOME, late, topic=cluster.settings.stamped_topic)
    cluster.start("stamper")
    send(writer, "c")
    assert stored(log, "c") == ["a", "b", "c"]


def test_a_zombies_block_that_lands_first_counts_and_the_owner_goes_on_after_it(cluster, writer, log):
    cluster.start("stamper"), cluster.start("sink")
    eventually(lambda: " reads " in cluster.said("stamper"))
    first = event("a")
    cluster.produce(HOME, block_of([first], expected_offset=0, input_offset=2), topic=cluster.settings.stamped_topic)
    # The zombie's block has passed the garbage too, so the owner's letter for it must be void.
    cluster.produce(HOME, EVENTS.encode(first), b"garbage", EVENTS.encode(event("b")))
    assert stored(log, "b") == ["a", "b"]
    assert cluster.sql("SELECT code FROM turnlog_dead_letters") == []


def test_a_stamper_goes_on_from_postgres_once_retention_has_emptied_the_topic(cluster, writer, log):
    settings, admin = cluster.settings, kafka.admin(cluster.settings)
    stamper, _ = cluster.start("stamper"), cluster.start("sink")
    cluster.produce(HOME, b"garbage")
    send(writer, "a")
    stored(log, "a")
    stamper.terminate(), stamper.wait()
    for future in admin.delete_records([TopicPartition(settings.stamped_topic, HOME, -1)]).values():
        future.result()
    # The group's offset is only for show, so a wrong one changes nothing.
    group = f"{settings.topic_prefix}.stamper"
    wrong = ConsumerGroupTopicPartitions(group, [TopicPartition(settings.events_topic, HOME, 3)])
    eventually(lambda: not admin.alter_consumer_group_offsets([wrong])[group].result().topic_partitions[0].error)
    send(writer, "b", "c")
    cluster.start("stamper")
    assert stored(log, "c") == list("abc")
    assert cluster.sql("SELECT code FROM turnlog_dead_letters") == [("malformed",)]


def test_a_backlog_becomes_blocks_of_bounded_size_and_the_lag_counts_its_events(cluster, log):
    large = [EVENTS.encode(event(f"large-{n}", text_payload(3_000_000))) for n in range(3)]
    cluster.produce(HOME, *large, *[b"x"] * 30_000, EVENTS.encode(event("last")))
    cluster.start("stamper")
    caught_up(cluster, "stamper")
    assert lag_by_stage(cluster.settings)["sink"] == 30_004
    cluster.start("sink")
    assert stored(log, "last") == ["large-0", "large-1", "large-2", "last"]
    assert cluster.sql("SELECT count(DISTINCT source_offset), count(*) FROM turnlog_dead_letters") == [(30_000, 30_000)]


def test_events_that_another_client_writes_in_transactions_leave_no_lag(cluster, log):
    producer = cluster.producer(**{"transactional.id": cluster.settings.topic_prefix})
    producer.init_transactions(30)
    for event_id, end in (("aborted", producer.abort_transaction), ("committed", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(cluster.settings.events_topic, EVENTS.encode(event(event_id)), partition=HOME)
        producer.flush(30), end(30)
    cluster.start("stamper"), cluster.start("sink")
    assert stored(log, "committed") == ["committed"]
    caught_up(cluster, "stamper")


def test_records_on_a_wrong_or_added_partition_are_forwarded(cluster, writer, log):
    admin, topic = kafka.admin(cluster.settings), cluster.settings.events_topic
    admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    eventually(lambda: kafka.describe_topics(admin, [topic])[topic].partitions == 3)
    cluster.start("stamper"), cluster.start("sink")
    for partition, ids in ((HOME, "a"), (1 - HOME, "abc"), (2, "cd")):
        cluster.produce(partition, *(EVENTS.encode(event(each)) for each in ids))
        log.wait_for("c1", ids[-1])
    assert stored(log, "d") == list("abcd")
    cluster.produce(2, b"garbage", EVENTS.encode(event("huge", text_payload(30_000_000))))
    letters = "SELECT code FROM turnlog_dead_letters ORDER BY code"
    eventually(lambda: cluster.sql(letters) == [("malformed",), ("too_large",)])
    caught_up(cluster, "stamper")


def test_a_restored_backup_is_filled_again_from_kafka(cluster, writer, log):
    cluster.start("stamper"), cluster.start("sink")
    send(writer, "a", "b", "c")
    stored(log, "c")
    caught_up(cluster, "sink")
    cluster.sql("DELETE FROM harness_event_log; UPDATE turnlog_sink_offsets SET next_offset = 0", unguarded=True)
    send(writer, "b", "d")
    assert stored(log, "d") == list("abcd")


def test_workers_share_partitions_through_joins_zombies_and_deaths(cluster, writer, log):
    chats, rounds = [f"chat-{n}" for n in range(8)], 0

    def write_and_wait():
        nonlocal rounds
        for chat in chats:
            for n in range(max(0, rounds - 1) * 50, (rounds + 1) * 50):  # half of them again
                writer.write("note", chat_id=chat, id=f"{n:05}")
        rounds += 1
        for chat in chats:
            log.wait_for(chat, f"{rounds * 50 - 1:05}", timeout=60)

    first = [cluster.start("stamper", "one"), cluster.start("sink", "one")]
    write_and_wait()
    second = [cluster.start("stamper", "two"), cluster.start("sink", "two")]
    eventually(lambda: cluster.said("stamper").count("reads 1 partitions") >= 2)
    write_and_wait()
    for worker in first:
        worker.send_signal(signal.SIGSTOP)
    write_and_wait()
    for worker in first:
        worker.send_signal(signal.SIGCONT)
    write_and_wait()
    for worker in second:
        kill(worker)
    write_and_wait()
    for chat in chats:
        assert [row.id for row in log.iterate(chat)] == [f"{n:05}" for n in range(250)]
        assert log.verify(chat).ok


def test_the_stamper_waits_for_a_sink_that_is_far_behind(cluster, writer, log):
    stop, stamper = threading.Event(), Stamper(cluster.settings, max_unflushed_bytes=1, max_cache_bytes=0)
    loop = BatchLoop(cluster.settings, stamper)
    thread = threading.Thread(target=loop.run, args=[stop])
    thread.start()
    try:
        send(writer, "a")
        caught_up(cluster, "stamper")
        eventually(lambda: len(loop._reading) == 1)
        send(writer, "b", "a", "c")
        assert not stop.wait(1)
        assert lag_by_stage(cluster.settings)["stamper"] == 3
        cluster.start("sink")
        assert stored(log, "c") == list("abc")
    finally:
        stop.set()
        thread.join()


def test_a_stamper_without_partitions_is_not_troubled_by_a_restored_database(cluster):
    stamper = Stamper(cluster.settings)
    stamper._overlays[HOME] = Overlay(Progress(next_offset=5, input_offset=0), max_cache_bytes=0)
    with pytest.raises(StaleStateError, match="gone back"):
        stamper.check({kafka.Partition(cluster.settings.events_topic, HOME): 0})
    assert not stamper.check({})
    stamper.close()


def test_offsets_lost_to_retention_stop_only_their_partition(cluster, writer, log):
    send(writer, "a", "b")
    admin = kafka.admin(cluster.settings)
    for future in admin.delete_records([TopicPartition(cluster.settings.events_topic, HOME, 1)]).values():
        future.result()
    workers = cluster.start("stamper"), cluster.start("sink")
    other = next(chat for chat in "abcdefghijkl" if murmur2(f"acme\0{chat}".encode(), 2) != HOME)
    log.wait_for(other, writer.write("note", chat_id=other))
    assert f"stopped partition {HOME}: offsets 0 to 0" in cluster.said("stamper")
    eventually(lambda: lag_by_stage(cluster.settings)["stamper"] == 2)
    assert log.all_events("c1") == []
    for worker in workers:
        kill(worker)
    assert f"events[{HOME}] was processed up to offset 0, but holds 1 to 2" in cluster.run("repair", "--yes").stdout
    cluster.start("stamper"), cluster.start("sink")
    assert stored(log, "b") == ["b"]


def test_a_sink_offset_beyond_the_topic_stops_both_workers(cluster):
    cluster.sql("UPDATE turnlog_sink_offsets SET next_offset = 5")
    for role in ("stamper", "sink"):
        cluster.start(role)
    eventually(lambda: all("lost its newest records" in cluster.said(role) for role in ("stamper", "sink")))


def test_the_sink_stops_rather_than_skip_a_row_that_postgres_refuses(cluster, writer, log):
    cluster.start("stamper"), cluster.start("sink")
    send(writer, "a")
    stored(log, "a")
    cluster.sql("ALTER TABLE harness_event_log ADD CHECK (id <> 'b')")
    send(writer, "b")
    eventually(lambda: "Postgres refuses a row" in cluster.said("sink"))
    assert [row.id for row in log.iterate("c1")] == ["a"]


def test_migrate_is_repeatable_and_refuses_a_replaced_topic(unmigrated_cluster):
    cluster, admin = unmigrated_cluster, kafka.admin(unmigrated_cluster.settings)
    assert "turnlog migrate" in cluster.run("list", status=1).stderr
    assert "created" in cluster.run("migrate").stderr
    assert "created" not in cluster.run("migrate").stderr
    topic = cluster.settings.stamped_topic
    [config] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    assert config.result()["flush.messages"].value == "1"
    admin.delete_topics([topic])[topic].result()
    eventually(lambda: not kafka.describe_topics(admin, [topic]))
    assert "not the one that this database was set up with" in cluster.run("migrate", status=1).stderr


def test_migrate_refuses_a_compacted_topic(unmigrated_cluster):
    admin, topic = kafka.admin(unmigrated_cluster.settings), unmigrated_cluster.settings.events_topic
    admin.create_topics([NewTopic(topic, 2, config={"cleanup.policy": "compact"})])[topic].result()
    assert "cleanup.policy=delete" in unmigrated_cluster.run("migrate", status=1).stderr


def test_the_sink_subscribes_anew_to_topics_that_its_group_has_missed(cluster, monkeypatch, caplog):
    migrate_projections(cluster.settings, ["other", "missed"])
    topic, stop = cluster.settings.projection_topic("missed"), threading.Event()
    producer, record = cluster.producer(), EntityRecord("t", "c", "", 1, 1, 1, state_json="{}")
    producer.produce(topic, ENTITIES.encode(record), record.record_key, 0)
    assert producer.flush(30) == 0
    sink = EntitySink(cluster.settings)
    loop = BatchLoop(cluster.settings.override(worker_id="stable"), sink)
    subscribe, requests = loop._subscription._subscribe, []

    def lose_the_topic_at_first(topics):
        requests.append(topics)
        subscribe([each for each in topics if each != topic or len(requests) > 1])

    monkeypatch.setattr(loop._subscription, "_subscribe", lose_the_topic_at_first)
    thread = threading.Thread(target=loop.run, args=[stop])
    thread.start()
    try:
        eventually(lambda: cluster.sql("SELECT projection FROM turnlog_entities") == [("missed",)])
        assert topic in requests[0] and "subscribing anew" in caplog.text
    finally:
        stop.set()
        thread.join()


def test_a_worker_whose_name_is_taken_ends_and_says_why_as_json(cluster):
    twins = []
    try:
        for _ in range(2):
            twins.append(
                cluster.spawn("run", "stamper", environment={"TURNLOG_WORKER_ID": "twin"}, stderr=subprocess.PIPE)
            )
        [fenced] = eventually(lambda: [each for each in twins if each.poll() is not None])
        lines = [json.loads(line) for line in fenced.stderr]
        assert (fenced.returncode, lines[-1]["level"], lines[-1]["role"]) == (1, "error", "stamper")
        assert "stamper cannot go on" in lines[-1]["message"] and "fenced" in lines[-1]["message"]
    finally:
        for each in twins:
            each.kill()
            each.communicate()
