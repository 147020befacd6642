"""Which checks apply to a role, and their order."""

from collections.abc import Iterator
from contextlib import closing

from turnlog.operations.doctor.files import check_keys, check_store
from turnlog.operations.doctor.findings import Finding, Remark, findings_of
from turnlog.operations.doctor.kafka import check_kafka, check_registry
from turnlog.operations.doctor.lake import check_lake_address, check_lake_progress
from turnlog.operations.doctor.needs import NEEDS, OPERATOR, Needs
from turnlog.operations.doctor.postgres import check_postgres
from turnlog.operations.doctor.trip import check_trip
from turnlog.runtime import Settings
from turnlog.runtime.http.client import ServerClient
from turnlog.runtime.postgres.connections import Database


def examine(settings: Settings, role: str = OPERATOR, timeout_s: float = 60) -> Iterator[Finding]:
    """Yield what the checks find, with the logins and files that the settings name, for one of the roles in `NEEDS`.

    An operator's checks end with an event's trip, which may take `timeout_s`. Settings that name a server and no
    cluster are a client's, so only the server and the key are checked.
    """
    if settings.url:
        yield from findings_of("server", _check_server(settings))
        if not (settings.database_url or settings.bootstrap_servers or settings.stack_file.exists()):
            return
    needs = NEEDS[role]
    with closing(Database(settings)) as database:
        of_postgres = list(findings_of("Postgres", check_postgres(database, needs))) if needs.database_role else []
        yield from of_postgres
        is_usable = bool(of_postgres) and _are_sound(of_postgres)
        of_kafka = list(_kafka_findings(settings, needs, database if is_usable else None))
        yield from of_kafka
        yield from _file_findings(settings, needs)
        if is_usable and role == "lake":
            yield from findings_of("lake", check_lake_address(settings, database))
        if is_usable and role in ("lake", OPERATOR):
            yield from findings_of("lake", check_lake_progress(database))
        if role != OPERATOR:
            return
        if is_usable and _are_sound(of_kafka):
            yield from findings_of("pipeline", check_trip(settings, database, timeout_s))
        else:
            yield Finding("pipeline", "warning", "no event was sent, because of the problems above")


def _are_sound(findings: list[Finding]) -> bool:
    return all(finding.verdict != "problem" for finding in findings)


def _check_server(settings: Settings) -> Iterator[Remark]:
    with closing(ServerClient(settings)) as client:
        key = client.key_info()
    yield "ok", f"the key is one of tenant {key.tenant_id}, and may {', '.join(key.scopes)}"


def _kafka_findings(settings: Settings, needs: Needs, database: Database | None) -> Iterator[Finding]:
    if not needs.topics:
        return
    yield from findings_of("Kafka", check_kafka(settings, needs, database))
    if settings.schema_registry_url:
        yield from findings_of("registry", check_registry(settings))


def _file_findings(settings: Settings, needs: Needs) -> Iterator[Finding]:
    if needs.store:
        yield from findings_of("store", check_store(settings, needs))
    if needs.has_public_keys and settings.artifact_address():
        yield from findings_of("keys", check_keys(settings, needs))
