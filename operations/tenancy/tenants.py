"""Tenants: what they use, their settings, and their analysts."""

from dataclasses import dataclass, field
from datetime import timedelta

from psycopg import sql

from turnlog.projections.cost.report import CostRow
from turnlog.readers.usage.costs import costs_of_all_tenants
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import find_role
from turnlog.runtime.postgres.log_table.reading.totals import totals_by_tenant
from turnlog.runtime.postgres.sight import LOG, require_every_tenant
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import check_id

# The second column names a field of TenantUsage.
_COUNTS = """
    SELECT tenant_id, 'keys', count(*) FILTER (WHERE revoked_at IS NULL) FROM turnlog_api_keys GROUP BY 1
    UNION ALL SELECT tenant_id, 'dead_letters', count(*) FROM turnlog_dead_letters WHERE tenant_id <> '' GROUP BY 1
    UNION ALL SELECT tenant_id, 'rate_limit', rate_limit FROM turnlog_tenants
"""


@dataclass
class TenantUsage:
    """What one tenant has stored and spent, with its number of valid keys and its own rate limit."""

    chats: int = 0
    events: int = 0
    """The number of events that belong to a chat, including those that have been removed."""
    dead_letters: int = 0
    keys: int = 0
    rate_limit: int | None = None
    cost: CostRow = field(default_factory=CostRow)


def usage_by_tenant(database: Database, settings: Settings) -> dict[str, TenantUsage]:
    """Return the usage of each tenant that has chats, costs, dead letters, keys or settings, ordered by id."""
    require_every_tenant(database, LOG, "turnlog_totals", "turnlog_api_keys")
    totals = totals_by_tenant(database.connection)
    tenants = {tenant_id: TenantUsage(chats, events) for tenant_id, (chats, events) in totals.items()}
    for tenant_id, field_name, count in database.fetch(_COUNTS):
        usage = tenants.setdefault(tenant_id, TenantUsage())
        setattr(usage, field_name, count)
    for (tenant_id,), cost in costs_of_all_tenants(settings, ["tenant"]).items():
        usage = tenants.setdefault(tenant_id, TenantUsage())
        usage.cost = cost
    return dict(sorted(tenants.items()))


def set_rate_limit(database: Database, tenant_id: str, rate_limit: int | None) -> None:
    """Set the tenant's own rate limit for the HTTP API, or remove it with None."""
    _set(database, tenant_id, rate_limit=rate_limit)


def set_retention(
    database: Database,
    tenant_id: str,
    retention: timedelta | None,
    export_url: str | None,
    *,
    keep_export: bool = False,
) -> None:
    """Set how long the tenant keeps idle chats, where None is for ever, and where they are exported first.

    With `keep_export`, the place of the exports stays as it is.
    """
    export = {} if keep_export else {"export_url": export_url}
    _set(database, tenant_id, retention=retention, **export)


def _set(database: Database, tenant_id: str, **values: object) -> None:
    require_every_tenant(database, "turnlog_tenants")
    check_id("tenant_id", tenant_id)
    columns = ", ".join(values)
    placeholders = ", ".join("%s" for _ in values)
    assignments = ", ".join(f"{name} = excluded.{name}" for name in values)
    query = f"""
        INSERT INTO turnlog_tenants (tenant_id, {columns}) VALUES (%s, {placeholders})
        ON CONFLICT (tenant_id) DO UPDATE SET {assignments} RETURNING 1
    """
    database.fetch(query, [tenant_id, *values.values()])


def grant_analyst(database: Database, tenant_id: str, role: str) -> None:
    """Let an existing database role read one tenant.

    Raises TurnlogError if there is no such role, or if it can read every tenant already.
    """
    require_every_tenant(database, "turnlog_analysts")
    check_id("tenant_id", tenant_id)
    with database.connection.transaction():
        found = find_role(database, role)
        if found is None:
            raise TurnlogError(f"the database has no role {role!r}; make one with CREATE ROLE … LOGIN PASSWORD …")
        if found.reads_every_tenant:
            raise TurnlogError(f"the role {role!r} can read every tenant as it is; use one with no other rights")
        database.connection.execute(sql.SQL("GRANT turnlog_analyst TO {}").format(sql.Identifier(role)))
        database.connection.execute(
            "INSERT INTO turnlog_analysts VALUES (%s::oid, %s) ON CONFLICT DO NOTHING", [found.oid, tenant_id]
        )


def revoke_analyst(database: Database, tenant_id: str, role: str) -> None:
    """Stop a database role from reading one tenant. Raises TurnlogError if it has no such grant."""
    require_every_tenant(database, "turnlog_analysts")
    query = """
        DELETE FROM turnlog_analysts
        WHERE tenant_id = %s AND analyst = (SELECT oid FROM pg_roles WHERE rolname = %s) RETURNING 1
    """
    if not database.fetch(query, [tenant_id, role]):
        raise TurnlogError(f"the role {role!r} has no grant for the tenant {tenant_id!r}")
