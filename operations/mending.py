"""Mending a chat into which rows were inserted: the intruders go into a file, and its held rows into the log."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from turnlog.integrity.stamping import frees_ids
from turnlog.integrity.stretches import Stretch
from turnlog.operations.cluster.catching_up import Workers
from turnlog.readers import EventLog
from turnlog.readers.verification.anchors import Anchors
from turnlog.runtime.files import write_durably
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import ROWS_CHANNEL, Connection, Database, connect
from turnlog.runtime.postgres.tables import held_rows
from turnlog.runtime.postgres.tables.stale_chats import add_stale
from turnlog.schemas import TurnlogError
from turnlog.schemas.indexes import INDEX_KINDS
from turnlog.schemas.records.block import RowColumns
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.row import RowRecord
from turnlog.sinks.postgres.tables import write_rows

_CATCH_UP_S = 60


class Mended(NamedTuple):
    """How many intruders were taken out of the log, and how many held rows were put in."""

    intruders: int
    held: int


class _Claim(NamedTuple):
    """What belongs to a chat's true rows: every number from `first` on, and the ids and hashes of the held ones."""

    first: int
    ids: set[str]
    hashes: set[str]


def mend(log: EventLog, chat_id: str, file: Path, *, force: bool = False) -> Mended:
    """Mend a chat while the workers run. It needs the login that owns the tables, and is safe to repeat.

    The intruders are saved as JSON Lines in `file`, which must not exist. Raises TurnlogError, and changes nothing,
    if there is nothing that can be mended, or if a checkpoint has signed an intruder and `force` is not given.
    """
    chat = (log.tenant_id, chat_id)
    with connect(log.settings) as connection, connect(log.settings) as onlooker:
        ends = _ends_of(onlooker, chat)
        claim = _claim_of_held_rows(connection, chat) or _claim_after_signed_rows(log, chat_id)
        stretches = _stretches_of(log, chat_id)
        with connection.transaction():
            intruders = log_table.take_out(connection, chat, claim.first, claim.ids)
            # The sink, or another mending, may have stored true rows since the claim was made.
            if _ends_of(onlooker, chat) != ends:
                raise TurnlogError("the chat has changed meanwhile; run this again")
            lost_hashes = {row_hash.hex() for row_hash, _ in intruders} - claim.hashes
            if not force and any(stretch.row_hash in lost_hashes for stretch in stretches):
                raise TurnlogError(
                    "a checkpoint has signed rows that are in the way, so they too went through the log. "
                    "`--force` takes them out all the same, and the chat will then never verify."
                )
            if intruders:
                write_durably(file, (f"{text}\n".encode() for _, text in intruders), replace=False)
                # The indexes may hold what the intruders said.
                for kind in INDEX_KINDS:
                    add_stale(connection, kind, log.tenant_id, {chat_id: 0})
        return Mended(len(intruders), _store_held_rows(connection, chat))


def _ends_of(connection: Connection, chat: Chat) -> tuple[int, RowRecord | None]:
    """Return the number of the chat's last stored row, and its oldest held row, even if it is half removed."""
    last = log_table.stored_heads(connection, [chat])[chat].sequence_number
    return last, next(held_rows.rows_of(connection, chat), None)


def _stretches_of(log: EventLog, chat_id: str) -> list[Stretch]:
    if not log.has_checkpoints:
        return []
    return Anchors(log.settings, log.tenant_id).checked_coverage().stretches_of(chat_id)


def _claim_of_held_rows(connection: Connection, chat: Chat) -> _Claim | None:
    claim = None
    is_emptied = False
    for row in held_rows.rows_of(connection, chat):
        claim = claim or _Claim(row.sequence_number, set(), set())
        claim.hashes.add(row.row_hash.hex())
        if not is_emptied:  # After an expiry, a held row may have the id of a true row from before it.
            claim.ids.add(row.event.id)
            is_emptied = frees_ids(row.event)
    return claim


def _claim_after_signed_rows(log: EventLog, chat_id: str) -> _Claim:
    """Find the intruders of a chat that is not set aside. Only those on which no true row is built can go."""
    damage = log.verify(chat_id).damage
    if damage is None:
        raise TurnlogError("the chat is not set aside, and it verifies")
    if damage.kind != "inserted":
        raise TurnlogError(f"{damage.message}. Only inserted rows can be mended; restore any others from a backup.")
    is_unnumbered = damage.sequence_number == 0
    if is_unnumbered:
        return _Claim(log.last_sequence_number(chat_id) + 1, set(), set())
    # `verify` may have waited for a checkpoint, so the stretches are read after it.
    if any(stretch.last > damage.sequence_number for stretch in _stretches_of(log, chat_id)):
        raise TurnlogError(f"{damage.message}, but later rows are built on that, so it stays as evidence")
    # A true row that is built on an intruder may still be in Kafka. Once it is stored, `mend` sees the chat change.
    with closing(Database(log.settings)) as database:
        Workers(log.settings, database, _CATCH_UP_S).await_stored()
    return _Claim(damage.sequence_number, set(), set())


def _store_held_rows(connection: Connection, chat: Chat) -> int:
    """Move the held rows into the log, a few in each transaction, so that the sinks never wait for long."""
    count = 0
    while True:
        with connection.transaction():
            held_rows.lock(connection, "SHARE ROW EXCLUSIVE")
            rows = held_rows.take_oldest(connection, chat)
            if not rows:
                return count
            write_rows(connection, RowColumns.of(rows))
            connection.execute(f"NOTIFY {ROWS_CHANNEL}")
        count += len(rows)
