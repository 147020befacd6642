"""Finding the chats that there are to erase, and deleting their rows."""

from itertools import starmap

from turnlog.runtime.postgres.connections import Connection, Queryable, fetch
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY
from turnlog.runtime.postgres.log_table.names import LOG
from turnlog.runtime.postgres.log_table.removing.spend import move_to_spend
from turnlog.runtime.postgres.log_table.sight import require_tenant

_ERASED_TABLES = (LOG, "turnlog_dead_letters", "turnlog_removals")

_OF_CHAT = "tenant_id = %(tenant)s AND chat_id = %(chat)s"

_HAS_DATA = """
    SELECT FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s
    UNION ALL SELECT FROM turnlog_dead_letters WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s LIMIT 1
"""

_OPEN_CHATS = """
    SELECT chat_id FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id IS NOT NULL
    UNION SELECT chat_id FROM turnlog_dead_letters WHERE tenant_id = %(tenant)s AND chat_id <> ''
    EXCEPT SELECT chat_id FROM turnlog_removals WHERE tenant_id = %(tenant)s AND is_closed
"""

_CHATLESS_NOTES = f"""
    SELECT offloaded FROM harness_event_log WHERE tenant_id = %(tenant)s AND {CHAT_KEY} = '' AND offloaded IS NOT NULL
    UNION SELECT offloaded FROM turnlog_spend WHERE tenant_id = %(tenant)s AND chat_id = '' AND offloaded IS NOT NULL
"""

_DELETE_ROWS = """
    WITH gone AS (DELETE FROM harness_event_log WHERE {condition} RETURNING offloaded)
    UPDATE turnlog_removals
    SET pending_artifacts = pending_artifacts || ARRAY(SELECT offloaded FROM gone WHERE offloaded IS NOT NULL)
    WHERE (tenant_id, chat_id) = (%(tenant)s, %(chat)s) AND EXISTS (SELECT FROM gone WHERE offloaded IS NOT NULL)
"""


def chat_has_data(database: Queryable, tenant_id: str, chat_id: str) -> bool:
    """Return whether the chat has a row or a dead letter."""
    require_tenant(database, tenant_id, *_ERASED_TABLES)
    return bool(database.fetch(_HAS_DATA, {"tenant": tenant_id, "chat": chat_id}))


def open_chats(database: Queryable, tenant_id: str) -> list[str]:
    """Return the ids of the tenant's chats that have rows or dead letters, and that no erasure has closed."""
    require_tenant(database, tenant_id, *_ERASED_TABLES)
    return [chat_id for (chat_id,) in database.fetch(_OPEN_CHATS, {"tenant": tenant_id})]


def delete_chat_rows(connection: Connection, tenant_id: str, chat_id: str, event_ids: list[str] | None = None) -> None:
    """Delete the chat's rows with these ids, or else all, and add their artifacts to those that are still to delete.

    Calls and spans move to `turnlog_spend`. The removal must be in `turnlog_removals` already, or the table's trigger
    refuses the DELETE.
    """
    parameters: dict[str, object] = {"tenant": tenant_id, "chat": chat_id, "ids": event_ids}
    condition = f"tenant_id = %(tenant)s AND {CHAT_KEY} = %(chat)s"
    if event_ids is not None:
        condition += " AND id = ANY(%(ids)s::text[])"
    # With the plain column, Postgres can use the index of the calls.
    move_to_spend(connection, f"{condition} AND chat_id = %(chat)s" if chat_id else condition, parameters)
    connection.execute(_DELETE_ROWS.format(condition=condition), parameters, prepare=False)


def delete_numbered_rows(connection: Connection, tenant_id: str, chat_id: str, first: int, last: int) -> None:
    """Do as `delete_chat_rows` does for the piece of a chat from `first` to `last`, and note that it is gone."""
    parameters: dict[str, object] = {"tenant": tenant_id, "chat": chat_id, "first": first, "last": last}
    _delete_where(connection, "sequence_number BETWEEN %(first)s AND %(last)s", parameters)
    connection.execute(f"UPDATE turnlog_removals SET gone_from = %(first)s WHERE {_OF_CHAT}", parameters, prepare=False)


def gone_numbers(connection: Connection, tenant_id: str, chat_id: str) -> range | None:
    """Return the sequence numbers that pieces have taken from a chat, or None if no removal is under way."""
    query = f"SELECT gone_from, sequence_number FROM turnlog_removals WHERE {_OF_CHAT} AND gone_from IS NOT NULL"
    return next(starmap(range, fetch(connection, query, {"tenant": tenant_id, "chat": chat_id})), None)


def delete_rows_around(connection: Connection, tenant_id: str, chat_id: str, gone: range) -> None:
    """Do as `delete_chat_rows` does, but without stepping through the index entries of the rows that are `gone`."""
    parameters: dict[str, object] = {"tenant": tenant_id, "chat": chat_id, "start": gone.start, "stop": gone.stop}
    for numbers in ("sequence_number < %(start)s", "sequence_number >= %(stop)s", "sequence_number IS NULL"):
        _delete_where(connection, numbers, parameters)


def _delete_where(connection: Connection, numbers: str, parameters: dict[str, object]) -> None:
    condition = f"{_OF_CHAT} AND {numbers}"
    move_to_spend(connection, condition, parameters)
    connection.execute(_DELETE_ROWS.format(condition=condition), parameters, prepare=False)


def chatless_notes(database: Queryable, tenant_id: str) -> list[str]:
    """Return the `offloaded` notes of the tenant's rows of no chat, and of removed ones that are not reduced yet."""
    return [note for (note,) in database.fetch(_CHATLESS_NOTES, {"tenant": tenant_id})]
