"""Finding the chats that there are to erase, and deleting their rows."""

from turnlog.runtime.postgres.connections import Connection, Queryable
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY

_HAS_DATA = """
    SELECT FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s
    UNION ALL SELECT FROM turnlog_dead_letters WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s LIMIT 1
"""

_OPEN_CHATS = """
    SELECT chat_id FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id IS NOT NULL
    UNION SELECT chat_id FROM turnlog_dead_letters WHERE tenant_id = %(tenant)s AND chat_id <> ''
    EXCEPT SELECT chat_id FROM turnlog_removals WHERE tenant_id = %(tenant)s AND is_closed
"""

_DELETE_ROWS = f"""
    WITH gone AS (
        DELETE FROM harness_event_log WHERE tenant_id = %(tenant)s AND {CHAT_KEY} = %(chat)s RETURNING offloaded
    )
    UPDATE turnlog_removals
    SET pending_artifacts = pending_artifacts || ARRAY(SELECT offloaded FROM gone WHERE offloaded IS NOT NULL)
    WHERE (tenant_id, chat_id) = (%(tenant)s, %(chat)s)
"""


def chat_has_data(database: Queryable, tenant_id: str, chat_id: str) -> bool:
    """Return whether the chat has a row or a dead letter."""
    return bool(database.fetch(_HAS_DATA, {"tenant": tenant_id, "chat": chat_id}))


def open_chats(database: Queryable, tenant_id: str) -> list[str]:
    """Return the ids of the tenant's chats that have rows or dead letters, and that no erasure has closed."""
    return [chat_id for (chat_id,) in database.fetch(_OPEN_CHATS, {"tenant": tenant_id})]


def delete_chat_rows(connection: Connection, tenant_id: str, chat_id: str) -> None:
    """Delete all of the chat's rows, and add their artifacts to those that its removal has still to delete.

    The removal must be in `turnlog_removals` already, or the table's trigger refuses the DELETE.
    """
    connection.execute(_DELETE_ROWS, {"tenant": tenant_id, "chat": chat_id}, prepare=False)
