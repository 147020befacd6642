"""The commands for tenants and their keys."""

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
    with _database() as database:
        scopes = arguments.scopes or keys.DEFAULT_SCOPES
        print(keys.create_key(database, arguments.tenant or DEFAULT_TENANT, scopes, arguments.name))


def list_keys(arguments: Namespace) -> None:
    with _database() as database:
        found = keys.list_keys(database, arguments.tenant)
    if arguments.json:
        for key in found:
            print_json(dict(zip(("id", "tenantId", "scopes", "name", "createdAt", "revokedAt"), key, strict=True)))
        return
    print_table(
        ["ID", "TENANT", "SCOPES", "CREATED", "STATE", "NAME"],
        [
            [
                key.id,
                key.tenant_id,
                ",".join(key.scopes),
                f"{key.created_at:%F}",
                "revoked" if key.revoked_at else "active",
                key.name,
            ]
            for key in found
        ],
    )


def revoke_key(arguments: Namespace) -> None:
    with _database() as database:
        keys.revoke_key(database, arguments.id, arguments.tenant)
    time.sleep(keys.TRUSTED_FOR_S)  # so that no server accepts it once this returns
    note("revoked")


def list_tenants(arguments: Namespace) -> None:
    settings = Settings.load()
    with _database() as database:
        usages = tenants.usage_by_tenant(database, settings)
    rows = []
    for tenant_id, usage in usages.items():
        counts = {"chats": usage.chats, "events": usage.events, "deadLetters": usage.dead_letters, "keys": usage.keys}
        counts["rateLimit"] = usage.rate_limit or settings.rate_limit
        if arguments.json:
            print_json({"tenantId": tenant_id, **counts, **usage.cost.as_json()})
        rows.append([tenant_id, *counts.values(), *usage.cost.tokens[:2], dollars(usage.cost.cost_usd)])
    if not arguments.json:
        print_table(
            ["TENANT", "CHATS", "EVENTS", "DEAD LETTERS", "KEYS", "RATE LIMIT", "IN", "OUT", "COST (USD)"], rows
        )


def set_rate_limit(arguments: Namespace) -> None:
    with _database() as database:
        tenants.set_rate_limit(database, arguments.tenant or DEFAULT_TENANT, arguments.rate or None)


def set_retention(arguments: Namespace) -> None:
    url = arguments.export_to
    if url and "://" not in url:
        url = str(Path(url).expanduser().absolute())  # a worker has another working folder
    with _database() as database:
        tenants.set_retention(database, arguments.tenant or DEFAULT_TENANT, arguments.age, url)


def grant(arguments: Namespace) -> None:
    with _database() as database:
        tenants.grant_analyst(database, arguments.tenant or DEFAULT_TENANT, arguments.role)


def revoke(arguments: Namespace) -> None:
    with _database() as database:
        tenants.revoke_analyst(database, arguments.tenant or DEFAULT_TENANT, arguments.role)
