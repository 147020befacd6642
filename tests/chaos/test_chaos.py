"""The short fault runs. `make chaos` is the long one."""

import itertools
import shutil
import subprocess
from contextlib import closing

import psycopg
import pytest
import run
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic
from psycopg.conninfo import make_conninfo
from world import ROLES, WRITERS, World

from turnlog.runtime import kafka
from turnlog.runtime.worker.groups import committed_offsets, group_of
from turnlog.runtime.worker.lag import lag_by_stage

_numbers = itertools.count()


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with closing(World(tmp_path_factory.mktemp("chaos"), seed=1, rate=2000)) as world:
        world.start_servers(brokers=1)
        world.own_settings = world.settings
        yield world


@pytest.fixture
def world(servers):
    """The same servers, with an empty log."""
    name, settings = f"log{next(_numbers)}", servers.own_settings
    with psycopg.connect(settings.database_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    servers.settings = settings.override(
        topic_prefix=name, database_url=make_conninfo(settings.database_url, dbname=name)
    )
    yield servers
    servers.stop("writer", *ROLES)
    servers.garbage.clear(), servers.erased.clear(), servers.forged.clear(), servers.held.clear()
    for pattern in ("stop", "acknowledged-*", "stamper-*.log", "sink-*.log", "projector-*.log"):
        for file in servers.folder.glob(pattern):
            file.unlink()


def test_the_invariants_hold_through_a_fault_of_each_family(world):
    names = [
        *(
            "erase",
            "restore_backup",
            "erase",
            "kill_at stamper sent",
            "forge_a_row",
            "land_late",
            "empty_topics",
            "kill_at sink copied",
            "kill_at lake file written",
            "kill_at projector entities sent",
        ),
        *("garbage", "kill writer-2", "add_partitions", "cut kafka-1", "delay postgres", "freeze sink", "kill kafka-1"),
    ]
    assert run.run(world, names) == []


def test_three_brokers_lose_a_leader(tmp_path):
    with closing(World(tmp_path, seed=2, rate=1000)) as world:
        world.start_servers(brokers=3)
        assert run.run(world, ["lose_leader"]) == []
        assert len(world.admin.list_topics().topics[world.settings.events_topic].partitions[0].replicas) == 3


def write_briefly(world, **bugs):
    world.start_load(bugs, copies="b")
    world.send_garbage()
    world.send_void_block()
    world.wait(lambda: min(world.acknowledged().values()) >= 400)


@pytest.mark.parametrize(
    ("bugs", "expected"),
    [
        ({"stamper": "drops an event"}, ["lost or reordered: row 8"]),
        ({"stamper": "reorders a batch"}, ["lost or reordered"]),
        ({"stamper": "hashes wrongly"}, ["hash: row 2"]),
        (
            {"stamper": "loses dead letters", "sink": "counts a void block", "projector": "forgets state"},
            ["dead letters", "lost or doubled", "projection table", "projection topic"],
        ),
    ],
    ids=lambda value: str(next(iter(value.values()))) if isinstance(value, dict) else "",
)
def test_the_checker_finds_a_bug_made_on_purpose(world, bugs, expected):
    write_briefly(world, **bugs)
    # So that the projector folds each message in more than one batch.
    group, topic = group_of(world.settings, "projector"), world.settings.stamped_topic
    world.wait(lambda: all(committed_offsets(world.admin, group, topic).values()))
    found = "\n".join(world.finish())
    assert [text for text in expected if text not in found] == []


def delete_old_records(world, topic):
    for future in world.admin.delete_records([TopicPartition(topic, number, -1) for number in range(4)]).values():
        future.result()


def lose_unflushed_rows(world):
    world.held.add("sink-b")
    world.kill("sink-b")
    world.wait(lambda: lag_by_stage(world.settings)["sink"] > 500)
    world.stop(*ROLES)
    delete_old_records(world, world.settings.stamped_topic)


def recreate_a_topic(world):
    world.stop(*ROLES)
    topic = world.settings.stamped_topic
    world.admin.delete_topics([topic])[topic].result()
    world.wait(lambda: not kafka.describe_topics(world.admin, [topic]))
    world.admin.create_topics([NewTopic(topic, 4, config={"max.message.bytes": str(5 * 2**20)})])[topic].result()


def lose_the_newest_records(world):
    """The broker comes back with an older disk. Postgres has every event by then."""
    # The older disk must have the projections' topics too, or the workers stop for their loss instead.
    world.wait(lambda: " reads " in (world.folder / "projector-b.log").read_text())
    data, older = world.folder / "kafka-1/data", world.folder / "kafka-1/older"
    world.kill("kafka-1")
    subprocess.run(["cp", "-a", "--sparse=always", data, older], check=True)
    before = sum(world.acknowledged().values())
    world.wait(
        lambda: sum(world.acknowledged().values()) > before + 20_000 and lag_by_stage(world.settings)["stamper"] < 1000
    )
    (world.folder / "stop").touch()
    world.wait(lambda: all(world.services[f"writer-{each}"].process.poll() == 0 for each in WRITERS))
    world.wait(lambda: sum(lag_by_stage(world.settings)[role] for role in ("stamper", "sink")) == 0)
    world.stop(*ROLES)
    world.kill("kafka-1")
    shutil.rmtree(data)
    older.rename(data)


@pytest.mark.parametrize(
    ("disaster", "said"),
    [
        (lose_unflushed_rows, "were deleted before they were processed"),
        (recreate_a_topic, "not the one that this database was set up with"),
        (lose_the_newest_records, "lost its newest records"),
    ],
)
def test_a_loss_in_kafka_stops_the_workers_and_repair_is_the_way_on(world, disaster, said):
    write_briefly(world)
    world.wait(lambda: lag_by_stage(world.settings)["stamper"] < 1000)
    disaster(world)
    world.held.clear()
    for role in ("stamper", "sink"):
        world.add_worker(role, "b")
    world.wait(lambda: all(said in (world.folder / f"{role}-b.log").read_text() for role in ("stamper", "sink")))
    world.stop(*ROLES)
    repaired = world.turnlog("repair", "--yes")
    assert "will be stamped again" in repaired.stdout, repaired.stderr
    shutil.rmtree(world.lake, ignore_errors=True)  # as `repair` says
    for role in ROLES:
        world.add_worker(role, "b")
    # Stamping a partition again repeats its dead letters.
    assert [problem for problem in world.finish() if problem != "dead letters: 2 for 1 bad records"] == []
