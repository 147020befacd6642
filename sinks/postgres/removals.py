"""What the sink does for a tombstone, and for whatever arrives late for a chat that has one."""

from collections.abc import Collection, Iterator

from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.postgres.connections import Connection
from turnlog.runtime.postgres.log_table import CHAT_KEY, columns_of
from turnlog.schemas.payloads.offloading import Offloaded
from turnlog.schemas.records.dead_letter import CHAT_ERASED
from turnlog.schemas.records.event import Chat
from turnlog.schemas.records.removal import ERASED, TOMBSTONES
from turnlog.schemas.records.row import RowRecord
from turnlog.schemas.times import to_datetime

# A chat's rows, letters and entities come in different topics, and so perhaps through different sinks.
_LOCK = "hashtext('turnlog removals')"
_CHATS_PER_PASS = 100

_RECORD = """
    INSERT INTO turnlog_removals AS earlier VALUES (%(tenant)s, %(chat)s, %(number)s, %(closed)s, %(at)s, %(notes)s)
    ON CONFLICT (tenant_id, chat_id) DO UPDATE
    SET sequence_number = excluded.sequence_number, is_closed = excluded.is_closed, removed_at = excluded.removed_at,
        pending_artifacts = earlier.pending_artifacts || excluded.pending_artifacts
"""
_DELETE_ROWS = f"""
    WITH gone AS (
        DELETE FROM harness_event_log WHERE tenant_id = %(tenant)s AND {CHAT_KEY} = %(chat)s RETURNING offloaded
    )
    UPDATE turnlog_removals
    SET pending_artifacts = pending_artifacts || ARRAY(SELECT offloaded FROM gone WHERE offloaded IS NOT NULL)
    WHERE (tenant_id, chat_id) = (%(tenant)s, %(chat)s)
"""
_DELETE_ENTITIES = """
    DELETE FROM turnlog_entities WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s
        AND projection = ANY (ARRAY(SELECT name FROM turnlog_projections)) AND first_sequence_number < %(number)s
"""
_REMOVED = """
    SELECT * FROM turnlog_removals WHERE (tenant_id, chat_id) IN (SELECT * FROM unnest(%s::text[], %s::text[]))
"""
_CLEAN_LETTERS = (
    f"""
    DELETE FROM turnlog_dead_letters AS letter USING ({_REMOVED}) AS removal
    WHERE (letter.tenant_id, letter.chat_id) = (removal.tenant_id, removal.chat_id)
        AND rejected_at <= removed_at AND code <> 'chat_erased'
    """,
    f"""
    UPDATE turnlog_dead_letters AS letter SET code = 'chat_erased', reason = '{CHAT_ERASED}', record = ''
    FROM ({_REMOVED}) AS removal
    WHERE (letter.tenant_id, letter.chat_id) = (removal.tenant_id, removal.chat_id) AND is_closed AND record <> ''
    """,
    # A late event's writer has stored its artifacts before the event was refused.
    """
    UPDATE turnlog_removals SET pending_artifacts = '{}'
    WHERE is_closed AND (tenant_id, chat_id) IN (SELECT * FROM unnest(%s::text[], %s::text[]))
    """,
)


def apply_tombstones(connection: Connection, rows: list[RowRecord]) -> list[RowRecord]:
    """Remove what each tombstone covers, and return the rows of the batch that are still to be stored."""
    last = {row.event.key[:2]: place for place, row in enumerate(rows) if row.event.event_type in TOMBSTONES}
    if not last:
        return rows
    connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
    kept, notes = [], {chat: list[str]() for chat in last}
    for place, row in enumerate(rows):
        if place >= last.get(chat := row.event.key[:2], 0):
            kept.append(row)
        elif note := row.event.attributes.get("offloaded"):
            notes[chat].append(note)
    for (tenant_id, chat_id), place in last.items():
        event, number = rows[place].event, rows[place].sequence_number
        values = {"tenant": tenant_id, "chat": chat_id, "number": number, "at": to_datetime(event.created_at_us)}
        values |= {"closed": bool(chat_id) and event.event_type == ERASED, "notes": notes[tenant_id, chat_id]}
        for statement in (_RECORD, _DELETE_ROWS, _DELETE_ENTITIES):
            connection.execute(statement, values, prepare=False)
    clean_letters(connection, last)
    return kept


def wait_for_removals(connection: Connection) -> None:
    """From here to the commit, the transaction sees every removal."""
    connection.execute(f"SELECT pg_advisory_xact_lock_shared({_LOCK})")


def clean_letters(connection: Connection, chats: Collection[Chat]) -> None:
    """A closed chat keeps only the fact that a later event was refused."""
    for statement in _CLEAN_LETTERS:
        connection.execute(statement, columns_of(chats), prepare=False)


def clean_artifacts(connection: Connection, store: ArtifactStore) -> bool:
    """After the commit, so that a store that is away stops no partition. False if there was nothing to do."""
    query = f"""
        SELECT tenant_id, chat_id, is_closed, removed_at, pending_artifacts FROM turnlog_removals
        WHERE pending_artifacts IS NOT NULL LIMIT {_CHATS_PER_PASS} FOR UPDATE SKIP LOCKED
    """
    with connection.transaction():
        pending = connection.execute(query).fetchall()
        for tenant_id, chat_id, is_closed, removed_at, notes in pending:
            store.remove((tenant_id, chat_id), None if is_closed else removed_at, set(_digests(notes)))
            connection.execute(
                "UPDATE turnlog_removals SET pending_artifacts = NULL WHERE (tenant_id, chat_id) = (%s, %s)",
                [tenant_id, chat_id],
            )
    return bool(pending)


def _digests(notes: list[str]) -> Iterator[str]:
    return (digest for note in notes for _, digest in Offloaded.parse(note).artifacts)
