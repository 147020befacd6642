"""Comparing one chat's stored rows with its stretches, and deciding what to make of the rows that are in none."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from turnlog.integrity.chain_walk import ChainWalk, Damage, Verification, inserted
from turnlog.integrity.stretches import Hole, Stretch, holes_in
from turnlog.readers.verification.anchors import Coverage, SinkOffsets
from turnlog.readers.verification.stored_chats import StoredRow
from turnlog.runtime.checkpoints import partition_of
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import queryable
from turnlog.schemas.times import now_us

# A row counts as new although its own time is this much before the newest checkpoint, or after the present.
_NEW_ROW_SLACK_US = 5_000_000


class Reading(Protocol):
    """What is known of one reading of rows. `StoredChats` explains the fields."""

    sink_before: SinkOffsets
    sink_after: SinkOffsets
    unnumbered: dict[str, str]


class Doubt(NamedTuple):
    """Rows that are in no stretch, and that only more checkpoints can tell from inserted ones."""

    holes: list[Hole]
    sink: SinkOffsets
    """If the rows went through the log, they did so before these offsets."""


class Finding(NamedTuple):
    """The result of a check. If there is a `doubt`, the chat should be checked again with all the series."""

    result: Verification
    doubt: Doubt | None = None


def check_chat(
    walk: ChainWalk,
    rows: Iterable[StoredRow],
    stretches: list[Stretch],
    stored: Reading,
    coverage: Coverage | None,
    earlier: Doubt | None,
) -> Finding:
    """Take the walk through a chat's rows, which must be read after its stretches. `earlier` is the last check's."""
    chat_id = walk.chat_id
    damage, first_unsigned = _walk(walk, rows, stretches)
    if not damage and chat_id in stored.unnumbered:
        reason = f"event {stored.unnumbered[chat_id]!r} stands outside the chain, with no valid sequence number"
        damage = Damage(0, "inserted", reason)
    if not damage:
        damage = _shortfall(walk, stretches, stored.sink_before)
    if damage or coverage is None:
        return Finding(walk.result(damage))
    if problems := coverage.problems(chat_id):
        return Finding(walk.result(Damage(0, "checkpoint", problems[0])))

    holes = holes_in(stretches, walk.first_number, walk.last_number)
    if damage := _unconfirmed_tombstone(walk, stretches):
        return Finding(walk.result(damage), Doubt(holes, stored.sink_after))
    if first_unsigned and not earlier and _is_new(first_unsigned, coverage, stored.sink_after):
        holes = holes[:-1]
    if not holes:
        return Finding(walk.result(None, stretches))
    doubt = Doubt(holes, stored.sink_after)
    if not coverage.is_whole:
        return Finding(walk.result(None, stretches), doubt)
    return _judge(walk, stretches, coverage, doubt, earlier)


def _walk(walk: ChainWalk, rows: Iterable[StoredRow], stretches: list[Stretch]) -> tuple[Damage | None, Row | None]:
    """Compare the last row of each stretch with what was signed. Also return the first row after all stretches."""
    signed_hashes: dict[int, set[str]] = {}
    for stretch in stretches:
        signed_hashes.setdefault(stretch.last, set()).add(stretch.row_hash)
    last_signed = max(signed_hashes, default=0)
    first_unsigned = None
    vouched = 0
    for values in rows:
        # The last column is the payload's copy. This runs for each row, and a slice is cheaper than unpacking.
        row = Row(*values[:-1])
        payload_column = values[-1] or row.payload_json
        number = row.sequence_number
        if queryable(row.payload_json) != payload_column:
            return Damage(number, "altered", f"the payload of row {number} is not the copy of its payload_exact"), None
        damage = walk.step(row)
        if damage:
            return damage, None
        if number in signed_hashes:
            if signed_hashes[number] != {row.row_hash.hex()}:
                reason = f"row {number} is not the one that was signed: the chain is rewritten after row {vouched}"
                return Damage(number, "rewritten", reason), None
            vouched = number
        elif first_unsigned is None and number > last_signed:
            first_unsigned = row
    return None, first_unsigned


def _shortfall(walk: ChainWalk, stretches: list[Stretch], sink: SinkOffsets) -> Damage | None:
    """Return the damage if signed rows that the sink has stored are gone, or if nothing shows the chat."""
    owed = max((each.last for each in stretches if each.last > walk.last_number and _is_stored(each, sink)), default=0)
    if owed and not walk.rows:
        return Damage(1, "removed", f"the chat has no rows, but a checkpoint has its row {owed}")
    if owed:
        first_gone = walk.last_number + 1
        reason = f"rows {first_gone} to {owed} were signed, and are gone"
        confirmed = max((each.last for each in stretches if each.last <= walk.last_number), default=0)
        if confirmed < walk.last_number:
            reason += f"; without them, the rows after {confirmed} cannot be told from forged ones"
        return Damage(first_gone, "truncated", reason)
    if not walk.rows and not stretches:
        return Damage(1, "missing", "the chat has no rows")
    return None


def _is_stored(stretch: Stretch, sink: SinkOffsets) -> bool:
    partition, _ = partition_of(stretch.series)
    offset = sink.get((stretch.topic_id, partition))
    # A topic that the sink no longer reads will bring no more rows.
    return offset is None or offset > stretch.offset


def _unconfirmed_tombstone(walk: ChainWalk, stretches: list[Stretch]) -> Damage | None:
    """Whoever can delete signed rows can write a tombstone too, so it counts only once it is signed itself."""
    number = walk.first_number
    if not walk.tombstone or not stretches:
        return None
    if any(stretch.first <= number <= stretch.last <= walk.last_number for stretch in stretches):
        return None
    reason = f"no checkpoint has the tombstone in row {number}: it is forged, or the checkpointer has not seen it"
    return Damage(number, "unconfirmed", reason)


def _is_new(row: Row, coverage: Coverage, sink: SinkOffsets) -> bool:
    """Tell whether the row says that it came after its partition's newest checkpoint, and may have.

    That spares a chat in use the wait for the next checkpoint. A forged time stops passing once that is signed.
    """
    since_us = coverage.unsigned_since_us(str(row.chat_id), sink)
    return since_us is not None and since_us - _NEW_ROW_SLACK_US <= row.created_at_us <= now_us() + _NEW_ROW_SLACK_US


def _judge(walk: ChainWalk, stretches: list[Stretch], coverage: Coverage, now: Doubt, earlier: Doubt | None) -> Finding:
    """Tell the holes apart: inserted rows, rows that Kafka may have lost, and rows that may yet be signed."""
    chat_id = walk.chat_id
    unproven_rows = 0
    doubt = None
    for hole in now.holes:
        # The sink moves on under traffic, so rows that were there before are held to the offsets of that time.
        was_there = earlier is not None and any(each.first <= hole.first <= each.last for each in earlier.holes)
        if coverage.has_yet_to_reach(chat_id, hole, earlier.sink if earlier and was_there else now.sink):
            doubt = now if coverage.has_checkpoints else None
        elif coverage.losses_in(chat_id, hole):
            unproven_rows += hole.size
        elif not hole.is_within_one_series() and (problems := coverage.problems()):
            return Finding(walk.result(Damage(0, "checkpoint", problems[0])))
        else:
            return Finding(walk.result(inserted(hole)))
    return Finding(walk.result(None, stretches, unproven_rows), doubt)
