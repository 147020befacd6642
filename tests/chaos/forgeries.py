"""A row that is inserted behind the sink's back, and what must become of its chat."""

from functools import partial

from script import FORGED_ROW, FORGED_TENANT, TRUE_IDS

from support.forging import forge
from turnlog.operations.mending import mend
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables.held_rows import chats_set_aside


def forge_a_row(world, rng):
    """A stamper that still knows the chat's head gets it set aside. One that was restarted builds on the forged row."""
    world.forged.append(chat_id := f"forged-{len(world.forged)}")
    settings = world.settings.override(spool_max_bytes=0)
    with EventLogWriter(FORGED_TENANT, settings=settings) as writer, EventLog(FORGED_TENANT, settings=settings) as log:
        for event_id in TRUE_IDS[: FORGED_ROW - 1]:
            writer.write("note", chat_id=chat_id, id=event_id)
        world.wait(lambda: log.last_sequence_number(chat_id) == FORGED_ROW - 1)
        world.wait(lambda: forge(settings, FORGED_TENANT, chat_id, FORGED_ROW) or True)
        if rng.random() < 0.5:
            world.kill("stamper-b")
        for event_id in TRUE_IDS[FORGED_ROW - 1 :]:
            writer.write("note", chat_id=chat_id, id=event_id)
        world.wait(lambda: writer.flush(0.5))


def _is_named(log, chat_id):
    """If retention has taken the rows around it before they were signed, a forged row can only be called unproven."""
    result = log.verify(chat_id)
    return result.damage or result.unproven_rows


def problems(world):
    """Each forged row must be named, and a chat that was set aside must have just its true rows once it is mended."""
    with connect(world.settings) as connection:
        set_aside = {chat_id for _, chat_id in chats_set_aside(connection)}
    with EventLog(FORGED_TENANT, settings=world.settings) as log:
        for chat_id in world.forged:
            world.wait(partial(_is_named, log, chat_id), timeout=60)
            damage = log.verify(chat_id).damage
            expected = list(TRUE_IDS)
            if chat_id in set_aside:
                mend(log, chat_id, world.folder / f"{world.settings.topic_prefix}-{chat_id}.jsonl")
                if not log.verify(chat_id):
                    yield f"forgery: {chat_id} does not verify after the mending"
            else:
                expected.insert(FORGED_ROW - 1, "forged")
                if damage and (damage.kind, damage.sequence_number) != ("inserted", FORGED_ROW):
                    yield f"forgery: in {chat_id}, verify says {damage}"
            if [row.id for row in log.iterate(chat_id)] != expected:
                yield f"forgery: {chat_id} has lost or gained rows"
        print(f"forged rows: {len(set_aside)} of {len(world.forged)} set their chats aside")
