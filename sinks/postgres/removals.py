"""What the sink does for a tombstone, and for whatever arrives late for a chat that has one."""

from collections.abc import Collection
from itertools import chain

import msgspec

from turnlog.integrity.stamping import closes, part_of
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.postgres.log_table import Removal, columns_of
from turnlog.runtime.postgres.tables import locks
from turnlog.runtime.postgres.tables.stale_chats import add_stale
from turnlog.schemas import Row
from turnlog.schemas.indexes import USAGE, USAGE_REMOVALS
from turnlog.schemas.meanings.spend import CALL_TYPES
from turnlog.schemas.records.dead_letter import CHAT_ERASED
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.removal import TOMBSTONES, Part
from turnlog.schemas.records.row import RowRecord
from turnlog.schemas.times import to_datetime

_NO_TENANT = ""

_RECORD_REMOVAL = """
    INSERT INTO turnlog_removals AS earlier
        (tenant_id, chat_id, sequence_number, is_closed, removed_at, pending_artifacts, letters_until)
    VALUES (%(tenant)s, %(chat)s, %(number)s, %(closed)s, %(at)s, %(notes)s, %(letters_until)s)
    ON CONFLICT (tenant_id, chat_id) DO UPDATE
    SET sequence_number = excluded.sequence_number, is_closed = excluded.is_closed, gone_from = NULL, tombstone = NULL,
        removed_at = greatest(earlier.removed_at, excluded.removed_at),
        pending_artifacts = earlier.pending_artifacts || excluded.pending_artifacts,
        letters_until = greatest(coalesce(earlier.letters_until, earlier.removed_at), excluded.letters_until)
"""
_DELETE_ENTITIES = """
    DELETE FROM turnlog_entities WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s
        AND projection = ANY (ARRAY(SELECT name FROM turnlog_projections)) AND first_sequence_number < %(number)s
"""
_REMOVED = """
    SELECT * FROM turnlog_removals WHERE (tenant_id, chat_id) IN (SELECT * FROM unnest(%s::text[], %s::text[]))
"""
_DELETE_EARLIER_LETTERS = f"""
    DELETE FROM turnlog_dead_letters AS letter USING ({_REMOVED}) AS removal
    WHERE (letter.tenant_id, letter.chat_id) = (removal.tenant_id, removal.chat_id)
        AND rejected_at <= coalesce(letters_until, removed_at) AND code <> 'chat_erased'
"""
_BLANK_LATER_LETTERS = f"""
    UPDATE turnlog_dead_letters AS letter SET code = 'chat_erased', reason = '{CHAT_ERASED}', record = ''
    FROM ({_REMOVED}) AS removal
    WHERE (letter.tenant_id, letter.chat_id) = (removal.tenant_id, removal.chat_id) AND is_closed AND record <> ''
"""
# A late event's writer has stored its artifacts before the event was refused.
_CLEAN_ARTIFACTS_AGAIN = """
    UPDATE turnlog_removals SET pending_artifacts = coalesce(pending_artifacts, '{}')
    WHERE is_closed AND (tenant_id, chat_id) IN (SELECT * FROM unnest(%s::text[], %s::text[]))
"""


def apply_tombstones(connection: Connection, rows: list[RowRecord]) -> list[RowRecord]:
    """Remove what each tombstone covers, and return the rows of the batch that are still to be stored."""
    # A chat's entities, and the letters of records on a wrong partition, may come through another sink than its rows.
    locks.lock(connection, locks.REMOVALS)
    to_store: dict[Chat, list[RowRecord]] = {}
    removed: set[Chat] = set()
    for row in rows:
        chat = (row.event.tenant_id, row.event.chat_id)
        earlier = to_store.setdefault(chat, [])
        if row.event.event_type not in TOMBSTONES:
            earlier.append(row)
        elif part := part_of(row.event):
            # Its tombstone is not stored, since it lists the ids that are to go.
            listed = set(part.event_ids)
            to_store[chat] = [each for each in earlier if each.event.id not in listed]
            removed.add(_remove(connection, row, [each for each in earlier if each.event.id in listed], part))
        else:
            to_store[chat] = [row]
            removed.add(_remove(connection, row, earlier, None))
    clean_letters(connection, removed)
    return list(chain.from_iterable(to_store.values()))


def removal_of(tombstone: RowRecord) -> Removal:
    """Return what a tombstone covers."""
    event = tombstone.event
    part = part_of(event)
    return Removal(
        tenant_id=_NO_TENANT if part and part.unattributed else event.tenant_id,
        chat_id=event.chat_id,
        number=tombstone.sequence_number,
        letters_until=to_datetime(part.letters_until_us if part else event.created_at_us),
        is_partial=part is not None,
        tombstone=msgspec.msgpack.encode(tombstone),
    )


def _remove(connection: Connection, tombstone: RowRecord, unstored: list[RowRecord], part: Part | None) -> Chat:
    """Record a removal, delete the rows and entities that it covers, and return its chat.

    The `unstored` rows of the batch never reach the table, but their artifacts are in the store and their calls count.
    """
    event = tombstone.event
    covered = removal_of(tombstone)
    tenant_id = covered.tenant_id
    rows = [Row.from_record(each) for each in unstored]
    removal = {
        "tenant": tenant_id,
        "chat": event.chat_id,
        "number": tombstone.sequence_number,
        "closed": closes(event),
        "at": to_datetime(event.created_at_us),
        "notes": [row.offloaded for row in rows if row.offloaded],
        "letters_until": covered.letters_until,
    }
    gone = log_table.gone_numbers(connection, tenant_id, event.chat_id)
    connection.execute(_RECORD_REMOVAL, removal, prepare=False)
    if gone:
        log_table.delete_rows_around(connection, tenant_id, event.chat_id, gone)
    else:
        log_table.delete_chat_rows(connection, tenant_id, event.chat_id, part.event_ids if part else None)
    log_table.add_to_spend(connection, [row for row in rows if row.event_type in CALL_TYPES])
    connection.execute(_DELETE_ENTITIES, removal, prepare=False)
    if part and part.event_ids:  # No tombstone is stored for these, which would tell the indexer.
        for kind in (USAGE, USAGE_REMOVALS):
            add_stale(connection, kind, tenant_id, {event.chat_id: 0})
    return tenant_id, event.chat_id


def wait_for_removals(connection: Connection) -> None:
    """Wait for the removals that are under way, and hold off new ones until this transaction ends."""
    locks.lock_shared(connection, locks.REMOVALS)


def clean_letters(connection: Connection, chats: Collection[Chat]) -> None:
    """Delete the dead letters from before each chat's removal, if it has had one.

    Of a later letter, a closed chat keeps only the fact that an event was refused.
    """
    parameters = columns_of(chats)
    for statement in (_DELETE_EARLIER_LETTERS, _BLANK_LATER_LETTERS, _CLEAN_ARTIFACTS_AGAIN):
        connection.execute(statement, parameters, prepare=False)
