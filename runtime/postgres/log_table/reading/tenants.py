"""Listing tenants and their chats by stepping through an index, at a cost that does not depend on their rows."""

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.names import LOG
from turnlog.runtime.postgres.log_table.sight import require_every_tenant

_TENANTS_OF = """
    WITH RECURSIVE tenants (id) AS (
        SELECT min(tenant_id) FROM {table}
        UNION ALL
        SELECT (SELECT min(tenant_id) FROM {table} WHERE tenant_id > tenants.id) FROM tenants WHERE id IS NOT NULL
    )
    SELECT id FROM tenants WHERE id IS NOT NULL
"""
_CHATS = """
    WITH RECURSIVE chats (id) AS (
        SELECT min(chat_id) FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id > %(after)s
        UNION ALL
        SELECT (SELECT min(chat_id) FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id > chats.id)
        FROM chats WHERE id IS NOT NULL
    )
    SELECT id FROM chats WHERE id IS NOT NULL LIMIT %(limit)s
"""


def tenant_ids(database: Queryable) -> list[str]:
    """Return the ids of the tenants that have a row, or the spend of a removed one, in order."""
    tables = (LOG, "turnlog_spend")
    require_every_tenant(database, *tables)
    queries = [_TENANTS_OF.format(table=table) for table in tables]
    return sorted({tenant_id for query in queries for (tenant_id,) in database.fetch(query)})


def chat_ids_after(database: Queryable, tenant_id: str, after: str, limit: int) -> list[str]:
    """Return the first ids of the tenant's chats that are greater than `after`, in order."""
    return [chat_id for (chat_id,) in database.fetch(_CHATS, {"tenant": tenant_id, "after": after, "limit": limit})]
