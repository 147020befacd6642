"""The way on after Kafka has lost records or topics that the workers still needed."""

import time
from collections.abc import Iterator
from contextlib import closing

from turnlog.operations.cluster.lost_tombstones import finish_removal, lost_tombstones
from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka import Admin, Partition, partition_for
from turnlog.runtime.migrate import migrate_projections, retire_dead_letters_topic
from turnlog.runtime.postgres.connections import Connection, connect
from turnlog.runtime.postgres.tables import generations
from turnlog.runtime.postgres.tables.lake import mark_outdated
from turnlog.runtime.postgres.tables.locks import change_tables
from turnlog.runtime.postgres.tables.offsets import sink_offsets, stored_progress
from turnlog.runtime.topic_setup import adopt_topics, state_topics
from turnlog.runtime.worker.blocks import BlockWriter
from turnlog.runtime.worker.groups import (
    CUSTOM_SINKS,
    committed_offsets,
    custom_sink_groups,
    group_of,
    group_offsets,
    groups_in_use,
    move_group,
)
from turnlog.runtime.worker.step import StaleStateError
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.block import Block

_ROLES = ("stamper", "sink", "projector", "checkpointer")
# A worker that was killed stays a member of its consumer group for a while.
_MEMBERSHIPS_END_S = 20
_MEMBERSHIP_POLL_S = 0.5
_DELETE_POLL_S = 0.1


def repair(settings: Settings) -> Iterator[str]:
    """Go on from what Postgres and the events topic still hold, and say what was done. It is safe to repeat.

    Postgres is the truth. Where the stamped topic cannot continue it, that partition's events are stamped
    again from the start: those that Postgres has are duplicates, and the others get the next numbers.
    """
    admin = kafka.admin(settings)
    require_no_workers(admin, settings)
    with connect(settings) as connection, connection.transaction():
        retire_dead_letters_topic(connection, settings)
        replaced = adopt_topics(connection, settings)
        yield from (f"{name} is a new topic" for name in replaced)
        offsets = processed_offsets(connection, admin, settings)
        first = kafka.first_offsets(admin, offsets)
        end = kafka.end_offsets(admin, offsets)
        to_stamp_again = set()
        for partition, offset in sorted(offsets.items()):
            if partition.topic not in replaced:
                if first[partition] <= offset <= end[partition]:
                    continue
                held = f"{first[partition]} to {end[partition]}"
                yield f"{partition} was processed up to offset {offset}, but holds {held}"
            if partition.topic == settings.stamped_topic:
                # Rows after a hole in the stamped topic cannot be chained on.
                _move_sink(connection, partition, end[partition])
            else:
                _move_sink(connection, partition, first[partition])
            if partition.topic != settings.dead_letters_topic:
                to_stamp_again.add(partition.number)
        stamped = {each: offset for each, offset in offsets.items() if each.topic == settings.stamped_topic}
        is_new = settings.stamped_topic in replaced
        cut_short = {each.number for each, offset in stamped.items() if offset > (0 if is_new else end[each])}
        for tombstone in lost_tombstones(connection, settings, end):
            yield from finish_removal(connection, tombstone)
            number = partition_for((tombstone.event.tenant_id, tombstone.event.chat_id), len(stamped))
            # The sink must not store rows that came before the tombstone.
            partition = Partition(settings.stamped_topic, number)
            _move_sink(connection, partition, end[partition])
            to_stamp_again.add(number)
            cut_short.add(number)
        if to_stamp_again:
            numbers = sorted(to_stamp_again)
            inputs = {number: first[Partition(settings.events_topic, number)] for number in numbers}
            _rewind_stamper(admin, settings, inputs, end, cut_short)
            yield f"partitions {numbers} will be stamped again from the oldest event that Kafka has"
            yield from _mend_custom_sinks(admin, settings, end)
            if outdated_lake := mark_outdated(connection):
                yield outdated_lake
    rebuild_projections(admin, settings)
    yield "the projections will be rebuilt from Postgres"


def processed_offsets(connection: Connection, admin: Admin, settings: Settings) -> dict[Partition, int]:
    """Return how far the stamper or the sink has processed each partition of the log's own topics."""
    offsets = committed_offsets(admin, group_of(settings, "stamper"), settings.events_topic)
    # The group's offsets come a little late, and those in Postgres only once the sink has stored their blocks.
    for number, progress in stored_progress(connection, settings.stamped_topic).items():
        partition = Partition(settings.events_topic, number)
        offsets[partition] = max(offsets[partition], progress.input_offset or 0)
    for topic in (settings.stamped_topic, settings.dead_letters_topic):
        offsets |= sink_offsets(connection, topic)
    return offsets


def require_no_workers(admin: Admin, settings: Settings) -> None:
    """Wait a while for the workers' consumer groups to be empty. Raises TurnlogError if one keeps a member."""
    group_names = [group_of(settings, role) for role in _ROLES] + custom_sink_groups(admin, settings)
    deadline = time.monotonic() + _MEMBERSHIPS_END_S
    while True:
        running = groups_in_use(admin, group_names)
        if not running:
            return
        if time.monotonic() > deadline:
            raise TurnlogError(f"stop the workers first; {', '.join(running)} still run")
        time.sleep(_MEMBERSHIP_POLL_S)


def _rewind_stamper(
    admin: Admin, settings: Settings, inputs: dict[int, int], end: dict[Partition, int], cut_short: set[int]
) -> None:
    """Append an empty block that sends the stamper back to the offset that `inputs` gives for its partition.

    In the partitions that are `cut_short`, it also tells the checkpointer that stored rows will never reach it.
    """
    blocks = {
        number: Block(expected_offset=end[stamped], input_offset=offset)
        for number, offset in inputs.items()
        if (stamped := Partition(settings.stamped_topic, number)) in end
    }
    with closing(BlockWriter(settings)) as writer:
        try:
            writer.append(blocks, after_loss=cut_short)
        except StaleStateError as error:
            raise TurnlogError(f"{error}; make sure that no stamper runs, and repair again") from None
    offsets = {Partition(settings.events_topic, number): offset for number, offset in inputs.items()}
    move_group(admin, group_of(settings, "stamper"), offsets)


def _mend_custom_sinks(admin: Admin, settings: Settings, end: dict[Partition, int]) -> Iterator[str]:
    """Move back each user's sink that is beyond the end of the stamped topic, where it would skip the new blocks."""
    stamped = [partition for partition in end if partition.topic == settings.stamped_topic]
    sinks = custom_sink_groups(admin, settings)
    for group in (*sinks, group_of(settings, CUSTOM_SINKS)):
        offsets = group_offsets(admin, group, stamped)
        if beyond := {partition: end[partition] for partition, offset in offsets.items() if offset > end[partition]}:
            move_group(admin, group, beyond)
    for group in sinks:
        yield f"{group} may lack rows that Kafka has lost, or have some that Postgres lacks; compare the two"


def _move_sink(connection: Connection, partition: Partition, offset: int) -> None:
    connection.execute(
        "UPDATE turnlog_sink_offsets SET next_offset = %s"
        " WHERE topic_id = (SELECT topic_id FROM turnlog_topics WHERE name = %s) AND partition = %s",
        [offset, partition.topic, partition.number],
    )


def rebuild_projections(admin: Admin, settings: Settings) -> None:
    """Empty the projections' topics and tables, so that the projectors fold every chat again from Postgres.

    The topics are deleted and made anew, because they may hold state from rows that are gone.
    """
    with connect(settings) as connection, connection.transaction():
        names = list(generations.registrations(connection))
        topics = state_topics(settings, names)
        _delete_topics(admin, topics)
        connection.execute("DELETE FROM turnlog_topics WHERE name = ANY(%s)", [topics])
        change_tables(connection, lambda: connection.execute("TRUNCATE turnlog_entities, turnlog_projection_sweeps"))
        # The sweep reads what Postgres has, so the projector need read only what it lacks.
        move_group(admin, group_of(settings, "projector"), sink_offsets(connection, settings.stamped_topic))
    migrate_projections(settings, names)


def _delete_topics(admin: Admin, topics: list[str]) -> None:
    """Delete those of the topics that exist, and wait until Kafka no longer shows them."""
    existing = kafka.describe_topics(admin, topics)
    if existing:
        for deleted in admin.delete_topics(list(existing), request_timeout=kafka.TOPIC_CHANGE_TIMEOUT_S).values():
            deleted.result()
    while kafka.describe_topics(admin, topics):
        time.sleep(_DELETE_POLL_S)
