"""The commands that fold a chat into its state, and query, rebuild and audit the live projections."""

from argparse import Namespace
from contextlib import closing

from turnlog.cli.data.read import open_log, require_chat, require_session
from turnlog.cli.output import count, print_json, print_table, printable
from turnlog.operations.projections import LiveProjections, ProjectionStatus
from turnlog.projections.loading import find_projection, load_projections
from turnlog.runtime import Settings
from turnlog.schemas import TurnlogError


def state(arguments: Namespace) -> None:
    """Fold the stored rows of a chat or a session, and print the state as JSON."""
    if arguments.session and (arguments.projection or arguments.at is not None):
        raise TurnlogError("--projection and --at are for one chat, not for a session")
    with open_log(arguments) as log:
        if arguments.session:
            require_session(log, arguments.chat)
            print_json(log.hydrate_session(arguments.chat))
            return
        require_chat(log, arguments.chat)
        if arguments.projection:
            print_json(log.fold(arguments.projection, arguments.chat, until=arguments.at).state)
        else:
            print_json(log.hydrate(arguments.chat, until=arguments.at))


def query(arguments: Namespace) -> None:
    """Print a live projection's entities, one JSON object a line."""
    with open_log(arguments) as log:
        for entity in log.entities(arguments.name, chat_id=arguments.chat, status=arguments.status):
            print_json(entity.as_json())


def list_projections(arguments: Namespace) -> None:
    """List the live projections, with the numbers of their entities over all tenants."""
    with closing(LiveProjections(Settings.load())) as live:
        statuses = live.statuses()
    if arguments.json:
        for status in statuses:
            print_json(_status_as_json(status))
    else:
        headings = ["NAME", "VERSION", "ENTITIES", "DEFERRED", "STATE"]
        print_table(headings, [_status_cells(status) for status in statuses])


def _status_as_json(status: ProjectionStatus) -> dict[str, object]:
    return {
        "name": status.name,
        "version": status.version,
        "entities": status.entities,
        "deferred": status.deferred,
        "reason": status.reason,
        "state": _condition(status),
    }


def _status_cells(status: ProjectionStatus) -> list[object]:
    condition = _condition(status)
    if status.reason:
        condition += f"; {status.reason}"
    return [status.name, status.version, status.entities, status.deferred, condition]


def _condition(status: ProjectionStatus) -> str:
    return "live" if status.is_built else "building"


def rebuild(arguments: Namespace) -> None:
    """Have the projectors fold a projection again from Postgres, and wait until they have."""
    with closing(LiveProjections(Settings.load(), arguments.timeout)) as live:
        live.rebuild(arguments.name)
    print(f"rebuilt {arguments.name}")


def audit(arguments: Namespace) -> int:
    """Compare live entities with fresh folds, and print each difference. The exit status is 1 if there is one."""
    settings = Settings.load()
    projections = [find_projection(name, settings.projections) for name in arguments.names]
    differences = 0
    with closing(LiveProjections(settings, arguments.timeout)) as live:
        if not projections:
            projections = list(load_projections(settings.projections).values())
        for difference in live.audit(projections, arguments.tenant):
            differences += 1
            entity = f"tenant {difference.tenant_id!r} chat {difference.chat_id!r} key {difference.key!r}"
            print(printable(f"{difference.projection}: {entity}: {difference.problem}"))
    print(f"{count(differences, 'difference')} in {count(live.chats_audited, 'chat')}")
    return 1 if differences else 0
