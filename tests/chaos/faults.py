"""The faults. Each takes the world and a random source, and returns once it has happened."""

import shutil
import signal
import subprocess
import time
from contextlib import closing
from functools import partial

import psutil
from confluent_kafka.admin import NewPartitions
from forgeries import forge_a_row
from proxy import Proxy
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from world import PARTITIONS, ROLES, WRITERS

from support.poolers import free_port
from support.standbys import promote, standby_service
from turnlog.runtime import kafka
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables.offsets import sink_offsets
from turnlog.runtime.worker.groups import committed_offsets, group_of
from turnlog.runtime.worker.lag import lag_by_stage

COMMIT_STEPS = {
    "stamper": ["stamped", "sent", "landed"],
    "sink": ["offsets moved", "copying", "copied", "committed", "entities written"],
    "projector": ["entities sent", "entities stored", "cursors stored"],
    "checkpointer": ["read"],
    "indexer": ["entries taken", "indexed", "turns given"],
    "lake": ["file written", "counters checked", "version committed"],
}
PAST_THE_SESSION_TIMEOUT_S = 9


def kill(name, world, rng):
    world.kill(name)
    world.pause(rng.random())


def _order(world, name, order, has_happened):
    """Workers that start or restart meanwhile are told again."""
    (world.folder / f"order-{name}").write_text(order)
    world.held.add(name)

    def tell():
        service = world.services[name]
        if has_happened(service.process):
            return True
        if service.has_exited:
            service.start(world.folder / f"{name}.log")
        elif time.time() > psutil.Process(service.process.pid).create_time() + 1.5:  # it has its handler by then
            service.process.send_signal(signal.SIGUSR1)
        return False

    world.wait(tell)
    (world.folder / f"order-{name}").write_text("")  # a frozen worker may have a signal still to handle
    world.held.remove(name)


def kill_at(role, step, world, rng):
    _order(world, f"{role}-b", f"kill {step}", lambda process: process.poll() == -signal.SIGKILL)


def _is_frozen(process):
    return process.poll() is None and psutil.Process(process.pid).status() == psutil.STATUS_STOPPED


def land_late(world, rng):
    """A stamper freezes with its blocks ready, and sends them once another has gone on in its partitions."""
    _order(world, "stamper-b", "freeze stamped", _is_frozen)
    stamped = [kafka.Partition(world.settings.stamped_topic, number) for number in range(PARTITIONS)]
    _await_progress(world, lambda: kafka.end_offsets(world.admin, stamped))
    log = world.folder / "stamper-b.log"
    void_before = log.read_text().count(" landed at ")
    world.services["stamper-b"].process.send_signal(signal.SIGCONT)
    world.wait(lambda: log.read_text().count(" landed at ") > void_before)


def empty_topics(world, rng):
    """The writers rest until retention has taken every event and block, and then the stampers must recover."""
    writers = [world.services[f"writer-{writer}"].process for writer in WRITERS]
    for writer in writers:
        writer.send_signal(signal.SIGSTOP)
    world.pause(1)
    world.wait(lambda: not any(lag_by_stage(world.settings).values()))
    world.pause(1)  # for the checkpointers to sign the tombstones

    def delete():
        processed = _stamper_offsets(world) | _sink_offsets(world)
        world.wait(world.lake_is_current)
        futures = world.admin.delete_records([partition.at(offset) for partition, offset in processed.items()])
        return all(future.result() for future in futures.values())

    world.wait(delete)
    world.kill("stamper-b")
    for writer in writers:
        writer.send_signal(signal.SIGCONT)


def freeze(role, world, rng):
    _order(world, f"{role}-b", f"freeze {rng.choice(COMMIT_STEPS[role])}", _is_frozen)
    world.pause(PAST_THE_SESSION_TIMEOUT_S)
    if role == "sink":  # its locks must not hold up the other
        _await_progress(world, lambda: _sink_offsets(world))
    world.services[f"{role}-b"].process.send_signal(signal.SIGCONT)


def _sink_offsets(world, url=None):
    with connect(world.settings.override(database_url=url or world.settings.database_url)) as connection:
        return sink_offsets(connection, world.settings.stamped_topic)


def _stamper_offsets(world):
    return committed_offsets(world.admin, group_of(world.settings, "stamper"), world.settings.events_topic)


def _await_progress(world, read_offsets):
    before = {}
    world.wait(lambda: before.update(read_offsets()) or True)
    world.wait(lambda: all(offset > before[at] for at, offset in read_offsets().items() if at.number < PARTITIONS))


def time_takeover(world, rng):
    """Kill a stamper while its blocks are on their way and leave it dead, until every partition has moved again."""
    world.wait(lambda: sum(lag_by_stage(world.settings)[role] for role in ("stamper", "sink")) < 5 * world.rate)
    _await_progress(world, lambda: _stamper_offsets(world))
    kill_at("stamper", "sent", world, rng)
    world.held.add("stamper-b")
    start = time.monotonic()
    _await_progress(world, lambda: _stamper_offsets(world))
    world.takeovers_s.append(time.monotonic() - start)
    world.held.remove("stamper-b")


def join_or_leave(role, world, rng):
    if service := world.services.pop(f"{role}-c", None):
        service.process.terminate()
        try:
            service.process.wait(20)
        except subprocess.TimeoutExpired:
            service.process.kill()
            service.process.wait()
    else:
        world.add_worker(role, "c")


def cut(name, world, rng):
    for _ in range(rng.randint(1, 3)):
        world.proxies[name].cut()
        world.pause(rng.random() / 2)


def delay(name, world, rng):
    world.proxies[name].delay_s = rng.uniform(0.05, 0.4)
    world.pause(2)
    if rng.random() < 0.5:  # answers that were on their way are then lost
        world.proxies[name].cut()
    world.proxies[name].delay_s = 0


def garbage(world, rng):
    world.send_garbage()


def erase(world, rng):
    world.erase_a_chat()


def add_partitions(world, rng):
    topic = world.settings.events_topic

    def add():
        if kafka.describe_topics(world.admin, [topic])[topic].partitions == PARTITIONS:
            world.admin.create_partitions([NewPartitions(topic, PARTITIONS + 2)])[topic].result()
        return True

    world.wait(add)
    world.kill("writer-1")  # so that one writer sees the new count at once


def restore_backup(world, rng):
    data, backup = world.postgres_folder / "data", world.postgres_folder / "backup"
    world.kill("postgres")
    subprocess.run(["cp", "-a", data, backup], check=True)
    _await_progress(world, lambda: _sink_offsets(world))
    world.pause(3)
    world.kill("postgres")
    shutil.rmtree(data)
    backup.rename(data)


def promote_standby(world, rng):
    """The primary dies with commits that its standby lacks. Clients meet the standby before it takes writes."""
    port = free_port()
    folder = world.folder / f"postgres-{port}"
    standby_url = make_conninfo(world.postgres_url, port=port)
    database = conninfo_to_dict(world.settings.database_url)["dbname"]
    in_standby = partial(_sink_offsets, world, make_conninfo(standby_url, dbname=database))
    _await_progress(world, lambda: _sink_offsets(world))
    replication_port = free_port()
    with closing(Proxy(replication_port, int(conninfo_to_dict(world.postgres_url)["port"]))):
        world.add("standby", standby_service(make_conninfo(world.postgres_url, port=replication_port), folder, port))
        # Only the load's commits are to be lost, and not the harness's own, such as a forged row.
        copied = _sink_offsets(world)
        world.wait(lambda: all(offset > copied[at] for at, offset in in_standby().items()))
    world.pause(1)
    _await_progress(world, lambda: _sink_offsets(world))
    committed = _sink_offsets(world)
    workers = {name: service.process for name, service in world.services.items() if name.startswith(ROLES)}
    refusals = _read_only_refusals(world)

    world.kill("postgres")
    world.services["postgres"] = world.services.pop("standby")
    shutil.rmtree(world.postgres_folder)
    world.postgres_folder = folder
    world.postgres_url = standby_url
    world.proxies["postgres"].redirect(port)
    world.wait(lambda: _read_only_refusals(world) > refusals)
    world.pause(2)
    assert all(offset < committed[at] for at, offset in in_standby().items()), "the standby lacks no commit"
    promote(standby_url)
    world.wait(lambda: all(offset > committed[at] for at, offset in _sink_offsets(world).items()))
    exited = [name for name, process in workers.items() if process.poll() is not None]
    assert not exited, f"{exited} exited in the failover; see the logs in {world.folder}"


def _read_only_refusals(world):
    return sum(log.read_text().count("the database is read-only") for log in world.folder.glob("sink-*.log"))


def lose_leader(world, rng):
    """Of a cluster: the broker that leads the most partitions stays away until the pipeline has moved on."""
    leaders = []

    def all_in_sync():
        topics = world.admin.list_topics(timeout=5).topics.values()
        partitions = [partition for topic in topics for partition in topic.partitions.values()]
        leaders[:] = [partition.leader for partition in partitions]
        return all(len(partition.isrs) == 3 for partition in partitions)

    world.wait(all_in_sync)
    name = f"kafka-{max(set(leaders), key=leaders.count)}"
    world.held.add(name)
    world.kill(name)
    world.pause(1)
    _await_progress(world, lambda: _sink_offsets(world))
    world.held.remove(name)


def _named(fault, *arguments):
    return " ".join([fault.__name__, *arguments]), partial(fault, *arguments)


ONCE = dict([_named(restore_backup), _named(promote_standby), _named(add_partitions)])
OF_THE_POOLER = dict([_named(kill, "pooler")])
REPEATED = dict(
    [
        *(_named(kill_at, role, step) for role, steps in COMMIT_STEPS.items() for step in steps),
        *(_named(kill, f"{role}-b") for role in ROLES),
        *(_named(kill, name) for name in ("kafka-1", "postgres", "writer-1", "writer-2")),
        *(_named(fault, role) for fault in (freeze, join_or_leave) for role in ROLES),
        *(_named(fault, name) for fault in (cut, delay) for name in ("kafka-1", "postgres")),
        _named(land_late),
        _named(empty_topics),
        _named(garbage),
        _named(erase),
        _named(forge_a_row),
        _named(time_takeover),
    ]
)
