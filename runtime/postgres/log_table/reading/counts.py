"""Counting and grouping rows."""

from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY
from turnlog.runtime.postgres.log_table.reading.filters import Filters, where_clause


def count_by_type(database: Queryable, tenant_id: str, filters: Filters) -> dict[str, int]:
    """Return how many of the tenant's matching rows have each event type, ordered by type."""
    where, parameters = where_clause(tenant_id, filters)
    query = f"SELECT event_type, count(*) FROM harness_event_log WHERE {where} GROUP BY 1 ORDER BY 1"
    return dict(database.fetch(query, parameters))


def count_chatless_rows(database: Queryable, tenant_id: str) -> int:
    """Return how many of the tenant's rows belong to no chat."""
    query = f"SELECT count(*) FROM harness_event_log WHERE tenant_id = %s AND {CHAT_KEY} = ''"
    [(count,)] = database.fetch(query, [tenant_id])
    return int(count)
