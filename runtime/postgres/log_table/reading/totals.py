"""Each tenant's numbers of chats and events, which triggers keep as rows are stored and removed."""

from turnlog.runtime.postgres.connections import Connection, fetch
from turnlog.schemas.records.removal import ERASED, EXPIRED

_MARK = "'00000000-0000-0000-0000-000000000000'"
_IS_MARKED = f"SELECT FROM turnlog_totals WHERE share = {_MARK}"
_IS_TOMBSTONE = f"event_type IN ('{ERASED}', '{EXPIRED}')"

# It counts as the triggers do. Being one statement, it sees the log and the totals at one moment while sinks go on.
_ADD_EARLIER_ROWS = f"""
    WITH marked AS (INSERT INTO turnlog_totals VALUES ({_MARK}, '', 0, 0) ON CONFLICT DO NOTHING RETURNING 1)
    INSERT INTO turnlog_totals (tenant_id, chats, events)
    SELECT tenant_id, sum(chats), sum(events) FROM (
        SELECT tenant_id, count(*) FILTER (WHERE sequence_number = 1 OR {_IS_TOMBSTONE}) AS chats,
            sum(CASE WHEN {_IS_TOMBSTONE} THEN least(greatest(sequence_number, 1), {10**12}) ELSE 1 END) AS events
        FROM harness_event_log WHERE chat_id IS NOT NULL GROUP BY 1
        UNION ALL SELECT tenant_id, -chats, -events FROM turnlog_totals
    ) AS uncounted WHERE EXISTS (SELECT FROM marked) GROUP BY 1
"""
_TOTALS = """
    SELECT tenant_id, sum(chats)::bigint, sum(events)::bigint FROM turnlog_totals GROUP BY 1 HAVING sum(events) > 0
"""


def totals_by_tenant(connection: Connection) -> dict[str, tuple[int, int]]:
    """Return the numbers of chats and of their events, removed ones included, of each tenant that has a chat.

    The first call on a log from release 0.1.0 reads all of it.
    """
    if not fetch(connection, _IS_MARKED):
        with connection.transaction():
            connection.execute("SET LOCAL statement_timeout = 0")
            connection.execute(_ADD_EARLIER_ROWS, prepare=False)
    return {tenant_id: (chats, events) for tenant_id, chats, events in fetch(connection, _TOTALS)}
