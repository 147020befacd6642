"""The manual's own sink, which relays rows to a topic."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from confluent_kafka import murmur2
from confluent_kafka.admin import NewTopic

from support.blocks import block_of
from support.manual import examples
from support.samples import event
from support.stacks import eventually
from turnlog.producers import EventLogWriter
from turnlog.runtime import Settings, SettingsError, kafka
from turnlog.runtime.worker.groups import custom_sink_starts, group_of, group_offsets, move_group
from turnlog.runtime.worker.ranges import read_ranges
from turnlog.sinks import run_sink

HOME = murmur2(b"acme\0c1", 2)
FAILING = """
from turnlog.sinks import run_sink

class Failing:
    def write(self, rows):
        raise ValueError(f"no room for {rows[0].id}")

run_sink("relay", Failing())
"""
PRINTING = """
from turnlog.sinks import run_sink

class Printing:
    def write(self, rows):
        print(*(row.id for row in rows), sep="\\n", flush=True)

run_sink("new", Printing())
"""


def test_the_relay_gets_each_row_in_order_through_a_void_block_an_error_and_a_restart(cluster):
    settings, admin = cluster.settings, kafka.admin(cluster.settings)
    relayed = kafka.Partition(f"{settings.topic_prefix}-rows", 0)
    admin.create_topics([NewTopic(relayed.topic, 1)])[relayed.topic].result()
    example, _ = examples("docs/sinks.md", "py")

    def start(script):
        command = [sys.executable, "-P", "-c", script.replace("my-rows", relayed.topic)]
        cluster.workers.append(subprocess.Popen(command, env=cluster.environment, stderr=subprocess.PIPE, text=True))
        return cluster.workers[-1]

    def write(*ids):
        with EventLogWriter("acme", settings=settings) as writer:
            for event_id in ids:
                writer.write("note", {"n": event_id}, chat_id="c1", id=event_id, duration_ms=1.5)

    def rows():
        batches = read_ranges(settings, "test", {relayed: 0}, kafka.end_offsets(admin, [relayed]))
        return [json.loads(record.value()) for _, batch in batches for record in batch.records]

    cluster.produce(HOME, block_of([event("ghost")], expected_offset=7), topic=settings.stamped_topic)
    cluster.start("stamper"), cluster.start("sink")
    write("a", "b", "a")
    relay = start(example)
    eventually(lambda: len(rows()) == 2)
    relay.terminate()
    assert (relay.communicate()[1], relay.returncode) == ("", 0)

    write("c")
    assert "ValueError: no room for c" in start(FAILING).communicate()[1]
    start(example)
    eventually(lambda: len(rows()) >= 3)
    assert rows() == cluster.json("events", "c1", "--tenant", "acme")


def test_grow_waits_for_a_sink_and_a_new_one_starts_after_it(cluster):
    chats = [f"c{number}" for number in range(30)]

    def write_and_store(event_id):
        workers = [cluster.start(role, TURNLOG_WORKER_ID="") for role in ("stamper", "sink")]
        before = cluster.count("acme")
        with EventLogWriter("acme", settings=cluster.settings) as writer:
            for chat in chats:
                writer.write("note", chat_id=chat, id=event_id)
        eventually(lambda: cluster.count("acme") == before + len(chats))
        for worker in workers:
            worker.terminate(), worker.wait()

    write_and_store("before")
    admin, behind = kafka.admin(cluster.settings), group_of(cluster.settings, "sinks.behind")
    move_group(admin, behind, {kafka.Partition(cluster.settings.stamped_topic, 0): 0})
    assert f"{behind} has rows still to take" in cluster.run("grow", 3, status=1).stderr
    admin.delete_consumer_groups([behind])[behind].result()
    cluster.run("grow", 3)
    write_and_store("after")
    with subprocess.Popen(
        [sys.executable, "-P", "-c", PRINTING], env=cluster.environment, stdout=subprocess.PIPE
    ) as sink:
        printed = [sink.stdout.readline() for _ in chats]
        sink.terminate()
    assert printed == [b"after\n"] * len(chats)


def test_repair_moves_back_a_sink_that_is_beyond_the_end(cluster):
    admin, group = kafka.admin(cluster.settings), group_of(cluster.settings, "sinks.ahead")
    stamped = kafka.Partition(cluster.settings.stamped_topic, 0)
    cluster.sql("UPDATE turnlog_sink_offsets SET next_offset = 5")
    move_group(admin, group, {stamped: 5})
    move_group(admin, group_of(cluster.settings, "sinks"), {stamped: 4})
    assert f"{group} may lack rows" in cluster.run("repair", "--yes").stdout
    assert group_offsets(admin, group, [stamped]) == {stamped: 0}
    assert custom_sink_starts(admin, cluster.settings, [stamped]) == {stamped: 0}


class Async:
    async def write(self, rows):
        pass


class Yielding:
    def write(self, rows):
        yield


@pytest.mark.parametrize("sink", [Async(), Yielding(), Async, print])
def test_a_sink_that_would_not_write_is_refused_before_it_gets_a_row(sink):
    with pytest.raises(TypeError, match="write"):
        run_sink("mine", sink, settings=Settings())


def test_a_name_that_cannot_be_a_consumer_groups_is_refused():
    with pytest.raises(SettingsError, match="letters, digits"):
        run_sink("my sink", object(), settings=Settings())


def test_the_manuals_copy_has_each_row_once_although_kafka_forgets_its_position(cluster):
    _, example = examples("docs/sinks.md", "py")
    cluster.start("stamper")

    def copied_ids():
        with closing(sqlite3.connect(cluster.home / "rows.db")) as database, suppress(sqlite3.OperationalError):
            return sorted(json.loads(text)["id"] for (text,) in database.execute("SELECT json FROM rows"))

    written = []
    for name in ("copy", "renamed"):
        with EventLogWriter("acme", settings=cluster.settings) as writer:
            written += [writer.write("note", chat_id=f"c{number}") for number in range(20)]
        command = [sys.executable, "-P", "-c", example.replace('"copy"', repr(name))]
        cluster.workers.append(sink := subprocess.Popen(command, env=cluster.environment, cwd=cluster.home))
        eventually(lambda written=written: set(written) <= set(copied_ids() or ()))
        sink.kill()
        assert copied_ids() == sorted(written)
