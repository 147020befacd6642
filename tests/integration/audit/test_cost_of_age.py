"""What it takes to verify or export one chat, or to resume the checkpointer, does not grow with the log's age."""

from collections import Counter
from contextlib import closing

import boto3
import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from support.buckets import use_local_s3
from support.histories import History
from support.stepped_log import SteppedLog
from turnlog.integrity.checkpoint_file import Draft
from turnlog.readers import EventLog, verify_bundle
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.checkpoints import series_name
from turnlog.runtime.kafka import partition_for
from turnlog.sinks.checkpointer import Checkpointer
from turnlog.sinks.roll_up import ROLL_UP_EVERY, Roller, roll_up

CHECKPOINTS_A_DAY = 8640
CHATS_A_DAY = 300
CHAT = next(name for name in ("5a", "5b", "5c", "5d", "5e") if partition_for(("acme", name), 2) == 0)


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    use_local_s3(monkeypatch, server.get_host_and_port()[1])
    S3FileSystem.clear_instance_cache()
    boto3.Session().client("s3").create_bucket(Bucket="aged")
    yield "s3://aged"
    S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def usage(monkeypatch):
    """Count the requests to S3, the bytes that they fetch and the names that they list."""
    counts = Counter()
    call = S3FileSystem._call_s3
    names_in = ArtifactStore.names_in

    async def counted_call(self, method, *arguments, **options):
        response = await call(self, method, *arguments, **options)
        if method == "get_object":
            counts.update(requests=1, bytes=response["ContentLength"])
        return response

    def counted_listing(self, folder):
        names = names_in(self, folder)
        counts.update(requests=1, names=len(names))
        return names

    monkeypatch.setattr(S3FileSystem, "_call_s3", counted_call)
    monkeypatch.setattr(ArtifactStore, "names_in", counted_listing)
    return counts


def costs_after(days, world, usage):
    history = History(world.settings, series_name(world.settings.topic_prefix, 0, 2), world.topic().topic_id)
    history.sign([f"{number}" for number in range(days * CHATS_A_DAY)], standing_for=days * CHECKPOINTS_A_DAY)
    for _ in range(ROLL_UP_EVERY):
        history.sign([f"{history.number} {number}" for number in range(3)])
    roll_up(history.store, history.name)
    world.sign()

    def verify():
        with EventLog("acme", settings=world.settings) as log:
            assert log.verify(CHAT).anchored_through == 1

    def export():
        with EventLog("acme", settings=world.settings) as log:
            assert verify_bundle(log.export(CHAT), world.keys)

    def resume():
        with closing(Checkpointer(world.settings)) as checkpointer:
            checkpointer.recover(world.partitions())

    costs = {}
    for action in (verify, export, resume):
        usage.clear()
        action()
        costs[action.__name__] = usage.copy()
    with pytest.raises(FileExistsError):
        history.store.add(Draft(history.name, history.number, "", history.position), [])
    return costs


def test_a_year_costs_what_a_day_does_on_s3(cluster, bucket, usage, monkeypatch):
    monkeypatch.setattr(Roller, "ask", lambda *_: None)  # its thread's requests would be counted at random
    with closing(SteppedLog(cluster, f"{bucket}/day")) as world:
        world.write(CHAT)
        day = costs_after(1, world, usage)
    with closing(SteppedLog(cluster, f"{bucket}/year")) as world:
        year = costs_after(365, world, usage)
    print(day, year, sep="\n")
    # The year's roll-up has 7 MB, and its tree has one more level. An export looks the chat up twice.
    for action, lookups in {"verify": 1, "export": 2, "resume": 0}.items():
        assert year[action]["names"] == day[action]["names"]
        assert 0 < year[action]["requests"] <= day[action]["requests"] + 2 * lookups
        assert 0 < year[action]["bytes"] <= day[action]["bytes"] + 20_000 * lookups + 100

    store = ArtifactStore.of(world.settings)
    store.write_file("short", b"12")
    assert [store.read_ranges(["short", "missing"], start, 9) for start in (1, 5)] == [[b"2", b""], [b"", b""]]
