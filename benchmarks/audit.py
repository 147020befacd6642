"""What verifying costs: many short chats beside a few long ones, and one chat after a year beside after a day."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from harness import Cluster, fresh_stack, own_cluster, worker
from options import Options, parse_options
from programs import wait_until
from results import Section

from turnlog.integrity.checkpoint import Position
from turnlog.integrity.checkpoint_file import Draft
from turnlog.integrity.stretches import Stretch, new_salt
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog, verify_bundle
from turnlog.runtime import Settings, kafka
from turnlog.runtime.checkpoints import CheckpointStore, public_keys_file, series_name
from turnlog.runtime.kafka import Partition, partition_for
from turnlog.schemas.times import now_us, to_iso
from turnlog.sinks.checkpointer import Checkpointer
from turnlog.sinks.roll_up import ROLL_UP_EVERY, roll_up

SHAPES = {"short": (50_000, 8), "long": (2000, 150)}
"""Each tenant's number of chats, and of rows in each."""
AGES = {"a day": 1, "a year": 365}
CHECKPOINTS_A_DAY = 8640
CHATS_A_DAY = 2000
"""So many chats begin in the one partition whose past is simulated."""
LIVE_CHECKPOINTS = 20 * ROLL_UP_EVERY
CHATS_A_CHECKPOINT = 20
REPEATS = 20
TENANT = "aged"
CHAT = "00000500a"


def write_and_sign(cluster: Cluster, shapes: dict[str, tuple[int, int]]) -> None:
    """Write each tenant's chats side by side, as they would come, and wait until all are stored and signed."""
    for tenant, (chats, rows) in shapes.items():
        with EventLogWriter(tenant) as writer:
            for _, chat in itertools.product(range(rows), range(chats)):
                writer.write("content.delta", {"messageId": "m", "delta": "word " * 48}, chat_id=f"chat{chat}")
            assert writer.flush(timeout=300).delivered == chats * rows
        cluster.wait_for_lengths({(tenant, f"chat{chat}"): rows for chat in range(chats)})
    for tenant, (chats, rows) in shapes.items():
        wait_until(lambda tenant=tenant, total=chats * rows: anchored_rows(tenant) == total, 2, 60)


def anchored_rows(tenant: str) -> int:
    """Verify all of a tenant's chats with a new reader, and return how many rows are anchored."""
    with EventLog(tenant) as log:
        return sum(result.anchored_rows for result in log.verify_all() if result)


def shapes(options: Options) -> None:
    """Compare the rates at which the two tenants are verified."""
    scaled = {tenant: (options.scaled(chats), rows) for tenant, (chats, rows) in SHAPES.items()}
    with Section("verifying a whole tenant") as section, own_cluster("stamper", "sink", "checkpointer") as cluster:
        write_and_sign(cluster, scaled)
        for _, tenant in options.turns(scaled):
            chats, rows = scaled[tenant]
            began = time.perf_counter()
            assert anchored_rows(tenant) == chats * rows
            section.add(f"{tenant} chats, rows/s", chats * rows / (time.perf_counter() - began))
        section.add_ratio("short chats to long ones", "short*", "long*")


def made_up_stretches(series: str, topic_id: str, number: int, chat_ids: list[str]) -> Iterator[Stretch]:
    """Yield a stretch for each of the chats, of which Postgres has nothing."""
    source = (series, number, number, to_iso(now_us()), topic_id, 0)
    for chat_id in chat_ids:
        yield Stretch(TENANT, chat_id, 1, 8, "0" * 64, os.urandom(32).hex(), *source, new_salt())


def simulate_past(settings: Settings, days: int, chats_a_day: int) -> None:
    """Give the chat's partition one roll-up for most of its past, and then checkpoints that are rolled up as usual."""
    topic = kafka.describe_topics(kafka.admin(settings), [settings.stamped_topic])[settings.stamped_topic]
    series = series_name(settings.topic_prefix, partition_for((TENANT, CHAT), topic.partitions), topic.partitions)
    position = Position(topic_id=topic.topic_id, next_offset=0)
    store = CheckpointStore(settings)
    rolled = days * CHECKPOINTS_A_DAY - LIVE_CHECKPOINTS
    digest = "0" * 64
    chat_ids = [f"{number:08}" for number in range(days * chats_a_day)]
    draft = Draft(series, rolled, "", position, since=1, last=digest)
    store.add(draft, made_up_stretches(series, topic.topic_id, rolled, chat_ids))
    for number in range(rolled + 1, rolled + LIVE_CHECKPOINTS + 1):
        chat_ids = [f"{place:08} {number}" for place in range(490, 490 + CHATS_A_CHECKPOINT)]
        stretches = made_up_stretches(series, topic.topic_id, number, chat_ids)
        digest = store.add(Draft(series, number, digest, position), stretches).digest()
        if number % ROLL_UP_EVERY == 0:
            roll_up(store, series)


def verify(settings: Settings) -> None:
    """Verify the chat with a reader that has nothing cached."""
    with EventLog(TENANT, settings=settings) as log:
        assert log.verify(CHAT).anchored_rows


def export(settings: Settings) -> None:
    """Export the chat with a reader that has nothing cached, and check the bundle."""
    with EventLog(TENANT, settings=settings) as log:
        assert verify_bundle(log.export(CHAT), public_keys_file(settings).read_bytes())


def resume(settings: Settings) -> None:
    """Have a new checkpointer find out where it goes on."""
    topic = settings.stamped_topic
    with closing(Checkpointer(settings)) as checkpointer:
        checkpointer.recover([Partition(topic, number) for number in range(settings.partitions)])


def milliseconds(action: Callable[[], None]) -> float:
    """Return the mean time that the action takes."""
    began = time.perf_counter()
    for _ in range(REPEATS):
        action()
    return (time.perf_counter() - began) * 1000 / REPEATS


def age(options: Options) -> None:
    """Compare the cost of one chat in two artifact stores, which give the same log a shorter and a longer past."""
    with Section("one chat, by the log's age") as section, own_cluster("stamper", "sink") as cluster:
        with EventLogWriter(TENANT) as writer:
            for _ in range(8):
                writer.write("note", chat_id=CHAT)
        cluster.wait_for_lengths({(TENANT, CHAT): 8})
        sides = {}
        for name, days in AGES.items():
            folder = Path(f"{cluster.settings.artifact_url}-{days}")
            sides[name] = cluster.settings.override(artifact_url=str(folder))
            simulate_past(sides[name], days, options.scaled(CHATS_A_DAY))
            with worker("checkpointer", TURNLOG_ARTIFACT_URL=str(folder)):
                export(sides[name])
            files = list(folder.rglob("*.json.gz"))
            section.add(f"files after {name}", len(files))
            section.add(f"MB after {name}", sum(file.stat().st_size for file in files) / 1e6)
        for action in (verify, export, resume):
            label = action.__name__
            for _, name in options.turns(sides):
                section.add(f"{label} after {name}, ms", milliseconds(partial(action, sides[name])))
            section.add_ratio(f"{label}, a year to a day", f"{label} after a year*", f"{label} after a day*")


if __name__ == "__main__":
    parts = {"shapes": shapes, "age": age}
    chosen = parse_options(__doc__, parts)
    with fresh_stack():
        for part in chosen.parts:
            parts[part](chosen)
