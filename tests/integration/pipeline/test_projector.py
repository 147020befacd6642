"""The live projections, against topics and a database that each test has to itself."""

import json
import os
import random
import shutil
import signal
import threading
from contextlib import closing, contextmanager

import pytest
from confluent_kafka import Message, TopicPartition, murmur2
from msgspec.structs import replace

from support.blocks import block_of
from support.samples import event
from support.stacks import eventually
from turnlog.integrity.stamping import Head
from turnlog.operations.projections import LiveProjections
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import kafka
from turnlog.runtime.migrate import migrate_projections
from turnlog.runtime.worker.lag import lag_by_stage
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.runtime.worker.step import Batch
from turnlog.schemas.avro.codec import ENTITIES
from turnlog.schemas.records.entity import EntityRecord
from turnlog.sinks.postgres.entities import EntitySink

HOME = murmur2(b"default\0c", 2)

OWN_PROJECTIONS = """
from turnlog.projections import Projection

notes = Projection("notes", int, lambda count, row: count + {step}, ["note"], lambda row: {key}, version={step})
broken = Projection("broken", dict, lambda state, row: 1 / 0, ["note"])
"""


@pytest.fixture
def pipeline(cluster):
    cluster.start("stamper"), cluster.start("sink")
    return cluster


@pytest.fixture
def writer(cluster):
    with EventLogWriter(settings=cluster.settings) as writer:
        yield writer


@pytest.fixture
def log(cluster):
    with EventLog(settings=cluster.settings) as log:
        yield log


def say(writer, log, *deltas):
    for delta in deltas:
        last = writer.write("content.delta", {"messageId": "m", "delta": delta}, chat_id="c")
    log.wait_for("c", last)


def live_content(cluster, log):
    with closing(LiveProjections(cluster.settings)) as live:
        live.catch_up(["messages"])
    return log.live("messages", "c")[0]["content"]


def stop(process):
    process.terminate()
    assert process.wait(30) == 0


def logged_errors(cluster):
    *whole_lines, _being_written = cluster.said("projector").split("\n")
    entries = [json.loads(line) for line in whole_lines]
    return [entry for entry in entries if entry["level"] in ("error", "critical")]


def topic_records(cluster, name, number=HOME):
    partition = kafka.Partition(cluster.settings.projection_topic(name), number)
    ends = kafka.end_offsets(kafka.admin(cluster.settings), [partition])
    batches = read_ranges(cluster.settings, "test", {partition: 0}, ends)
    return [ENTITIES.decode(record.value()) for _, batch in batches for record in batch.records]


@contextmanager
def load(writer):
    done = threading.Event()

    def write():
        for n in range(60_000):
            chat, item = f"chat-{n % 23}", str(n // 500)
            writer.write("content.delta", {"messageId": item, "delta": f"{n} "}, chat_id=chat)
            writer.write(("tool.started", "tool.retried", "tool.failed")[n % 3], chat_id=chat, tool_call_id=item)
            if n % 10 == 0 and done.wait(0.02):
                break

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert writer.flush()


def test_the_audit_is_clean_through_every_kind_of_restart(pipeline, writer):
    def audit_after_assignments(count):
        eventually(lambda: pipeline.said("projector").count(" reads ") >= count)
        assert pipeline.run("projections", "audit", "--timeout", 40).stdout == "0 differences in 23 chats\n"

    with load(writer):
        first = pipeline.start("projector")
        audit_after_assignments(1)
        first.kill(), first.wait()
        first = pipeline.start("projector")
        audit_after_assignments(2)
        stop(first)
        shutil.rmtree(pipeline.home / "projector")
        first = pipeline.start("projector")
        audit_after_assignments(3)
        pipeline.start("projector")
        audit_after_assignments(5)
        assert logged_errors(pipeline) == []
        first.send_signal(signal.SIGSTOP)
        audit_after_assignments(6)
        first.send_signal(signal.SIGCONT)
        audit_after_assignments(7)
    eventually(lambda: not any(lag_by_stage(pipeline.settings).values()))
    audit_after_assignments(7)


def test_the_rows_of_a_void_block_are_not_folded(pipeline, writer, log):
    pipeline.start("projector")
    say(writer, log, "a")
    ghost = event(
        "g", '{"messageId":"m","delta":"ghost"}', tenant_id="default", chat_id="c", event_type="content.delta"
    )
    pipeline.produce(HOME, block_of([ghost], 0, head=Head(1)), topic=pipeline.settings.stamped_topic)
    say(writer, log, "b")
    assert live_content(pipeline, log) == "ab"
    pipeline.run("projections", "audit")


def test_a_zombies_stale_record_is_overtaken_in_the_table_and_the_topic(pipeline, writer, log):
    pipeline.start("projector")
    say(writer, log, "a", "b")
    assert live_content(pipeline, log) == "ab"
    *earlier, latest = topic_records(pipeline, "messages")
    stale = replace(latest, sequence_number=1, state_json='{"content":"stale"}')
    producer = pipeline.producer()
    producer.produce(pipeline.settings.projection_topic("messages"), ENTITIES.encode(stale), stale.record_key, HOME)
    assert producer.flush(30) == 0
    assert live_content(pipeline, log) == "ab"
    eventually(lambda: topic_records(pipeline, "messages") == [*earlier, latest, stale, latest])


def test_postgres_fills_the_gap_that_retention_leaves(pipeline, writer, log):
    projector = pipeline.start("projector")
    say(writer, log, "a")
    assert live_content(pipeline, log) == "a"
    stop(projector)
    say(writer, log, "b", "c")
    eventually(lambda: lag_by_stage(pipeline.settings)["sink"] == 0)
    admin = kafka.admin(pipeline.settings)
    for future in admin.delete_records([TopicPartition(pipeline.settings.stamped_topic, HOME, -1)]).values():
        future.result()
    pipeline.start("projector")
    eventually(lambda: log.live("messages", "c")[0]["content"] == "abc")
    eventually(lambda: lag_by_stage(pipeline.settings)["projector"] == 0)


def test_a_partition_that_waits_for_the_sink_holds_up_no_other(cluster, writer, log):
    other = next(chat for chat in "abcdefghijkl" if murmur2(f"default\0{chat}".encode(), 2) != HOME)

    def stamp(chat_id, delta):
        writer.write("content.delta", {"messageId": "m", "delta": delta}, chat_id=chat_id)
        assert writer.flush()
        eventually(lambda: lag_by_stage(cluster.settings)["stamper"] == 0)

    cluster.start("stamper")
    projector = cluster.start("projector")
    stamp("c", "a")
    eventually(lambda: lag_by_stage(cluster.settings)["projector"] == 0)
    stop(projector)
    # A new projection needs the chat's first row, which Postgres does not have.
    (cluster.home / "own.py").write_text(OWN_PROJECTIONS.format(step=1, key="'all'"))
    cluster.start("projector", TURNLOG_PROJECTIONS="own", PYTHONPATH=str(cluster.home))
    stamp("c", "b")
    for count in (1, 2, 3):  # The first may overtake the row that waits.
        stamp(other, "x")
        eventually(lambda count=count: len(topic_records(cluster, "messages", 1 - HOME)) >= count)
    stamp("c", "c")
    assert len(topic_records(cluster, "messages")) == 1

    cluster.start("sink")
    eventually(lambda: [each["content"] for each in log.live("messages", "c")] == ["abc"])
    eventually(lambda: lag_by_stage(cluster.settings)["projector"] == 0)


def test_the_projectors_lag_counts_events(pipeline, writer, log):
    def lag_is(events):
        eventually(lambda: lag_by_stage(pipeline.settings)["projector"] == events)

    say(writer, log, *"a" * 300)
    lag_is(300)
    projector = pipeline.start("projector")
    lag_is(0)
    stop(projector)
    say(writer, log, *"b" * 200)
    lag_is(200)


def test_the_rewrites_of_a_long_message_do_not_pile_up_in_the_table(cluster):
    migrate_projections(cluster.settings, ["messages"])
    partition = kafka.Partition(cluster.settings.projection_topic("messages"), HOME)
    text = random.Random(0).randbytes(200_000).hex()
    with closing(EntitySink(cluster.settings)) as sink:
        sink.recover([partition])
        for offset in range(100):  # 20 MB in all
            state_json = json.dumps(text[: 4000 * (offset + 1)])
            record = EntityRecord("t", "c", "m", 1, 1, offset + 1, state_json=state_json)
            message = Message(key=record.record_key, value=ENTITIES.encode(record))
            sink.process({partition: Batch(offset, offset + 1, [message])})
    [(state, size_bytes)] = cluster.sql("SELECT state, pg_table_size(tableoid) FROM turnlog_entities")
    assert state == text
    assert size_bytes < 10_000_000


def test_a_users_projections_go_live_are_isolated_and_are_rebuilt(pipeline, writer, log):
    def deploy(**code):
        (pipeline.home / "own.py").write_text(OWN_PROJECTIONS.format(**code))
        pipeline.environment |= {
            "TURNLOG_PROJECTIONS": "own",
            "PYTHONPATH": os.pathsep.join([str(pipeline.home), *filter(None, [os.environ.get("PYTHONPATH")])]),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        return pipeline.start("projector")

    def notes():
        pipeline.run("projections", "audit")
        return [(each["key"], each["state"]) for each in pipeline.json("projections", "query", "notes", "--chat", "c")]

    projector = pipeline.start("projector")
    writer.write("note", chat_id="c")
    say(writer, log, "a")
    assert live_content(pipeline, log) == "a"
    assert "TURNLOG_PROJECTIONS" in pipeline.run("projections", "rebuild", "notes", status=1).stderr
    stop(projector)
    with load(writer):
        projector = deploy(step=1, key="'old'")
        assert notes() == [("old", 1)]
        stop(projector)
        deploy(step=10, key="'new'")
        eventually(lambda: ("notes", 10) in pipeline.sql("SELECT name, version FROM turnlog_projections"))
        log.wait_for("c", writer.write("note", chat_id="c"))
        assert notes() == [("new", 20)]
        assert "broken" in pipeline.said("projector")
        assert "ZeroDivisionError" in pipeline.run("projections", "list").stdout

        pipeline.sql("UPDATE turnlog_entities SET state = '3' WHERE projection = 'notes'")
        pipeline.sql("DELETE FROM turnlog_entities WHERE projection = 'messages' AND chat_id = 'c'")
        report = pipeline.run("projections", "audit", status=1).stdout
        assert "key 'new': its state at row 3 is not the fold's" in report
        assert "key 'm': it is missing" in report
        pipeline.run("projections", "rebuild", "notes"), pipeline.run("projections", "rebuild", "messages")
        assert notes() == [("new", 20)]


SLOW_PROJECTION = """
import os
import time

from turnlog.projections import Projection


def count(total, row):
    if os.path.exists({flag!r}):
        time.sleep(0.3)
    return total + 1


slow = Projection("slow", int, count)
"""


def test_a_slow_projection_delays_no_other_and_catches_up_after_a_crash(pipeline, writer, log):
    flag = pipeline.home / "be-slow"
    flag.touch()
    (pipeline.home / "own.py").write_text(SLOW_PROJECTION.format(flag=str(flag)))
    paths = [str(pipeline.home), *filter(None, [os.environ.get("PYTHONPATH")])]
    own = {"TURNLOG_PROJECTIONS": "own", "PYTHONPATH": os.pathsep.join(paths)}
    projector = pipeline.start("projector", **own)
    eventually(lambda: " is up to date" in pipeline.said("projector"))
    say(writer, log, *"a" * 2000)
    eventually(lambda: [len(each["content"]) for each in log.live("messages", "c")] == [2000])
    projector.kill(), projector.wait()
    flag.unlink()
    pipeline.start("projector", **own)
    with closing(LiveProjections(pipeline.settings)) as live:
        live.catch_up(["slow"])
    assert pipeline.sql("SELECT state FROM turnlog_entities WHERE projection = 'slow'") == [(2000,)]


@pytest.mark.parametrize("topic", ["stamped", "messages"])
def test_an_unreadable_record_stops_only_its_partition(pipeline, writer, log, topic):
    settings = pipeline.settings
    migrate_projections(settings, ["messages"])
    name = settings.stamped_topic if topic == "stamped" else settings.projection_topic(topic)
    producer = kafka.producer(settings, {})
    producer.produce(name, b"not a record", b"key", 1 - HOME)
    assert producer.flush(60) == 0
    projector = pipeline.start("projector")
    stopped = f"stopped partition {1 - HOME}: offset "
    eventually(lambda: stopped in pipeline.said("projector"))
    say(writer, log, "a")
    eventually(lambda: [each["content"] for each in log.live("messages", "c")] == ["a"])
    [line] = [line for line in pipeline.said("projector").splitlines() if stopped in line]
    assert name in line
    assert projector.poll() is None


def test_an_entity_that_postgres_refuses_is_deferred_or_left_out(cluster):
    migrate_projections(cluster.settings, ["messages"])
    partition = kafka.Partition(cluster.settings.projection_topic("messages"), HOME)
    states = {"good": "1", "broken": "{", "deep": "[" * 100_000, "nul\0": "1", random.randbytes(5000).hex(): "1"}
    records = [EntityRecord("t", "c", key, 1, 1, 1, state_json=state) for key, state in states.items()]
    messages = [Message(key=record.record_key, value=ENTITIES.encode(record)) for record in records]
    with closing(EntitySink(cluster.settings)) as sink:
        sink.recover([partition])
        sink.process({partition: Batch(0, len(messages), messages)})
    stored = cluster.sql("SELECT key, status FROM turnlog_entities ORDER BY key")
    assert stored == [("broken", "(deferred)"), ("deep", "(deferred)"), ("good", None)]
