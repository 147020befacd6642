"""The commands that manage tenants and their API keys."""

import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from turnlog.cli.data.cost import dollars
from turnlog.cli.output import note, print_json, print_table
from turnlog.operations.tenancy import keys, tenants
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas.records.event import DEFAULT_TENANT


def _database() -> closing[Database]:
    return closing(Database(Settings.load()))


def create_key(arguments: Namespace) -> None:
    """Create an API key and print it. Only its hash is stored, so it cannot be shown again."""
    tenant_id = arguments.tenant or DEFAULT_TENANT
    scopes = arguments.scopes or keys.DEFAULT_SCOPES
    with _database() as database:
        print(keys.create_key(database, tenant_id, scopes, arguments.name))


def list_keys(arguments: Namespace) -> None:
    """List the API keys of one tenant or of all, revoked keys included."""
    with _database() as database:
        found = keys.list_keys(database, arguments.tenant)
    if arguments.json:
        for key in found:
            print_json(_key_as_json(key))
    else:
        print_table(["ID", "TENANT", "SCOPES", "CREATED", "STATE", "NAME"], [_key_cells(key) for key in found])


def _key_as_json(key: keys.ApiKey) -> dict[str, object]:
    return {
        "id": key.id,
        "tenantId": key.tenant_id,
        "scopes": key.scopes,
        "name": key.name,
        "createdAt": key.created_at,
        "revokedAt": key.revoked_at,
    }


def _key_cells(key: keys.ApiKey) -> list[object]:
    state = "revoked" if key.revoked_at else "active"
    return [key.id, key.tenant_id, ",".join(key.scopes), f"{key.created_at:%F}", state, key.name]


def revoke_key(arguments: Namespace) -> None:
    """Revoke an API key, and return once no server accepts it from its cache."""
    with _database() as database:
        keys.revoke_key(database, arguments.id, arguments.tenant)
    time.sleep(keys.TRUSTED_FOR_S)
    note("revoked")


def list_tenants(arguments: Namespace) -> None:
    """List every tenant with its counts, its rate limit and the cost of its model calls."""
    settings = Settings.load()
    with _database() as database:
        usages = tenants.usage_by_tenant(database, settings)
    if arguments.json:
        for tenant_id, usage in usages.items():
            print_json(_usage_as_json(tenant_id, usage, settings))
    else:
        headings = ["TENANT", "CHATS", "EVENTS", "DEAD LETTERS", "KEYS", "RATE LIMIT", "IN", "OUT", "COST (USD)"]
        print_table(headings, [_usage_cells(tenant_id, usage, settings) for tenant_id, usage in usages.items()])


def _usage_as_json(tenant_id: str, usage: tenants.TenantUsage, settings: Settings) -> dict[str, object]:
    return {
        "tenantId": tenant_id,
        "chats": usage.chats,
        "events": usage.events,
        "deadLetters": usage.dead_letters,
        "keys": usage.keys,
        "rateLimit": usage.rate_limit or settings.rate_limit,
        **usage.cost.as_json(),
    }


def _usage_cells(tenant_id: str, usage: tenants.TenantUsage, settings: Settings) -> list[object]:
    return [
        tenant_id,
        usage.chats,
        usage.events,
        usage.dead_letters,
        usage.keys,
        usage.rate_limit or settings.rate_limit,
        usage.cost.tokens.input,
        usage.cost.tokens.output,
        dollars(usage.cost.cost_usd),
    ]


def set_rate_limit(arguments: Namespace) -> None:
    """Set a tenant's HTTP rate limit. A rate of 0 goes back to the default."""
    with _database() as database:
        tenants.set_rate_limit(database, arguments.tenant or DEFAULT_TENANT, arguments.rate or None)


def set_retention(arguments: Namespace) -> None:
    """Set or turn off the age at which a tenant's idle chats expire, and say where they are exported first."""
    url = arguments.export_to
    if url and "://" not in url:
        url = str(Path(url).expanduser().absolute())  # a worker has another working folder
    keep_export = not (url or arguments.no_export)
    with _database() as database:
        tenants.set_retention(database, arguments.tenant or DEFAULT_TENANT, arguments.age, url, keep_export=keep_export)


def grant(arguments: Namespace) -> None:
    """Let a database role read a tenant's data by SQL."""
    with _database() as database:
        tenants.grant_analyst(database, arguments.tenant or DEFAULT_TENANT, arguments.role)


def revoke(arguments: Namespace) -> None:
    """Take back a database role's right to read a tenant's data."""
    with _database() as database:
        tenants.revoke_analyst(database, arguments.tenant or DEFAULT_TENANT, arguments.role)
