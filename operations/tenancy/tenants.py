"""Tenants: what they use, their settings, and their analysts."""

from dataclasses import dataclass, field
from datetime import timedelta

from psycopg import sql

from turnlog.projections.cost.report import CostRow
from turnlog.readers.queries.costs import costs_of_all_tenants
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import PAGE_ROWS, chat_lengths
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import check_id

_COUNTS = """
    SELECT tenant_id, 'keys', count(*) FILTER (WHERE revoked_at IS NULL) FROM turnlog_api_keys GROUP BY 1
    UNION ALL SELECT tenant_id, 'dead_letters', count(*) FROM turnlog_dead_letters WHERE tenant_id <> '' GROUP BY 1
    UNION ALL SELECT tenant_id, 'rate_limit', rate_limit FROM turnlog_tenants
"""


@dataclass
class TenantUsage:
    chats: int = 0
    events: int = 0
    """Those that belong to a chat."""
    dead_letters: int = 0
    keys: int = 0
    rate_limit: int | None = None
    cost: CostRow = field(default_factory=CostRow)


def usage_by_tenant(database: Database, settings: Settings) -> dict[str, TenantUsage]:
    tenants: dict[str, TenantUsage] = {}
    after = ("", "")
    while lengths := chat_lengths(database.connection, after, 10 * PAGE_ROWS):
        for after, length in lengths.items():
            usage = tenants.setdefault(after[0], TenantUsage())
            usage.chats += 1
            usage.events += length
    for tenant_id, name, count in database.fetch(_COUNTS):
        setattr(tenants.setdefault(tenant_id, TenantUsage()), name, count)
    for (tenant_id,), cost in costs_of_all_tenants(settings, ["tenant"]).items():
        tenants.setdefault(tenant_id, TenantUsage()).cost = cost
    return dict(sorted(tenants.items()))


def set_rate_limit(database: Database, tenant_id: str, rate_limit: int | None) -> None:
    _set(database, tenant_id, rate_limit=rate_limit)


def set_retention(database: Database, tenant_id: str, retention: timedelta | None, export_url: str | None) -> None:
    _set(database, tenant_id, retention=retention, export_url=export_url)


def _set(database: Database, tenant_id: str, **values: object) -> None:
    check_id("tenant_id", tenant_id)
    query = f"""
        INSERT INTO turnlog_tenants (tenant_id, {", ".join(values)}) VALUES (%s{", %s" * len(values)})
        ON CONFLICT (tenant_id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in values)} RETURNING 1
    """
    database.fetch(query, [tenant_id, *values.values()])


def grant_analyst(database: Database, tenant_id: str, role: str) -> None:
    """Let an existing database role read one tenant."""
    check_id("tenant_id", tenant_id)
    query = """
        SELECT oid, rolsuper OR rolbypassrls OR pg_has_role(oid, 'turnlog_server', 'MEMBER')
            OR pg_has_role(oid, (SELECT relowner FROM pg_class WHERE oid = 'harness_event_log'::regclass), 'MEMBER')
        FROM pg_roles WHERE rolname = %s
    """
    with database.connection.transaction():
        if not (found := database.fetch(query, [role])):
            raise TurnlogError(f"the database has no role {role!r}; make one with CREATE ROLE … LOGIN PASSWORD …")
        [(role_oid, sees_all)] = found
        if sees_all:
            raise TurnlogError(f"the role {role!r} can read every tenant as it is; use one with no other rights")
        database.connection.execute(sql.SQL("GRANT turnlog_analyst TO {}").format(sql.Identifier(role)))
        database.connection.execute(
            "INSERT INTO turnlog_analysts VALUES (%s::oid, %s) ON CONFLICT DO NOTHING", [role_oid, tenant_id]
        )


def revoke_analyst(database: Database, tenant_id: str, role: str) -> None:
    query = """
        DELETE FROM turnlog_analysts
        WHERE tenant_id = %s AND analyst = (SELECT oid FROM pg_roles WHERE rolname = %s) RETURNING 1
    """
    if not database.fetch(query, [tenant_id, role]):
        raise TurnlogError(f"the role {role!r} has no grant for the tenant {tenant_id!r}")
