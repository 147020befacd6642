"""Asking in which of a tenant's chats the usage index is behind."""

from turnlog.readers.queries.selection import Selection
from turnlog.runtime.postgres.tables.stale_chats import StaleChats
from turnlog.schemas.indexes import USAGE

# A chat of NULL stands for all: the index has never been filled, or is being filled.
_STALE = """
    SELECT NULL, 0 WHERE NOT EXISTS (SELECT FROM turnlog_indexes WHERE (name, version) = (%(name)s, %(version)s))
    UNION ALL
    (SELECT CASE WHEN sweep_after IS NULL THEN chat END, min(after)
    FROM turnlog_stale_chats LEFT JOIN unnest(chat_ids, afters) AS stale (chat, after) ON true
    WHERE (index_name, tenant_id) = (%(name)s, %(tenant)s) GROUP BY 1 LIMIT %(limit)s)
"""


def stale_chats(selection: Selection, limit: int) -> StaleChats | None:
    """Return the tenant's stale chats, or None if all are stale, or `limit` of them."""
    parameters = {"name": USAGE.name, "version": USAGE.version, "tenant": selection.tenant_id, "limit": limit}
    stale = dict(selection.database.fetch(_STALE, parameters))
    return None if None in stale or len(stale) >= limit else stale
