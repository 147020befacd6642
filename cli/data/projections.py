"""The commands for projections."""

from argparse import Namespace
from contextlib import closing

from turnlog.cli.data.read import open_log, require_chat, require_session
from turnlog.cli.output import count, print_json, print_table, printable
from turnlog.operations.projections import LiveProjections
from turnlog.projections.loading import find_projection, load_projections
from turnlog.runtime import Settings
from turnlog.schemas import TurnlogError


def state(arguments: Namespace) -> None:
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
    with open_log(arguments) as log:
        for entity in log.entities(arguments.name, chat_id=arguments.chat, status=arguments.status):
            print_json(entity.as_json())


def list_projections(arguments: Namespace) -> None:
    with closing(LiveProjections(Settings.load())) as live:
        statuses = live.statuses()
    rows = []
    for each in statuses:
        condition = "live" if each.is_built else "building"
        if arguments.json:
            fields = {name: value for name, value in each._asdict().items() if name != "is_built"}
            print_json(fields | {"state": condition})
        state = f"{condition}; {each.reason}" if each.reason else condition
        rows.append([each.name, each.version, each.entities, each.deferred, state])
    if not arguments.json:
        print_table(["NAME", "VERSION", "ENTITIES", "DEFERRED", "STATE"], rows)


def rebuild(arguments: Namespace) -> None:
    with closing(LiveProjections(Settings.load(), arguments.timeout)) as live:
        live.rebuild(arguments.name)
    print(f"rebuilt {arguments.name}")


def audit(arguments: Namespace) -> int:
    settings, differences = Settings.load(), 0
    named = [find_projection(name, settings.projections) for name in arguments.names]
    with closing(LiveProjections(settings, arguments.timeout)) as live:
        for each in live.audit(named or load_projections(settings.projections).values(), arguments.tenant):
            differences += 1
            entity = f"tenant {each.tenant_id!r} chat {each.chat_id!r} key {each.key!r}"
            print(printable(f"{each.projection}: {entity}: {each.problem}"))
    print(f"{count(differences, 'difference')} in {count(live.chats_audited, 'chat')}")
    return 1 if differences else 0
