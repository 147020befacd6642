"""The commands and their arguments."""

from argparse import Action, ArgumentParser, _SubParsersAction
from typing import TypeAlias

from turnlog.cli.values import a_count, a_moment, a_name, a_timezone, an_age

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"

_SESSION_HELP = "the id names a session: take all its chats"


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to import

        print(version("turnlog"))
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="turnlog", description="The event log for AI agent runtimes.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    _add_stack(commands)
    _add_deployment(commands)
    _add_tenants(commands)
    _add_events(commands)
    _add_integrity(commands)
    _add_removal(commands)
    _add_state(commands)
    _add_cost(commands)
    _add_artifacts(commands)
    return parser


def _command(
    under: Commands, name: str, handler: str, summary: str, *, tenant: bool = False, json: bool = False
) -> ArgumentParser:
    added = under.add_parser(name, help=summary, description=summary)
    added.set_defaults(handler=handler)
    if tenant:
        added.add_argument("--tenant", type=a_name, help='the tenant (default: "default")')
    if json:
        added.add_argument("--json", action="store_true", help="print JSON")
    return added


def _group(under: Commands, name: str, summary: str) -> Commands:
    return under.add_parser(name, help=summary, description=summary).add_subparsers(required=True, metavar="COMMAND")


def _add_stack(commands: Commands) -> None:
    _command(
        commands,
        "demo",
        "admin.demo.demo",
        "start the local stack, run a simulated agent and verify its chat",
        tenant=True,
    )
    agent = commands.add_parser("demo-agent")  # what `demo` leaves running
    agent.set_defaults(handler="admin.demo.agent")
    agent.add_argument("tenant")
    agent.add_argument("run")
    up = _command(commands, "up", "admin.stack.up", "run Kafka, Postgres and the workers on this machine")
    up.add_argument("--detach", "-d", action="store_true", help="return once ready, and leave the stack running")
    up.add_argument(
        "--no-workers", dest="workers", action="store_false", help="only Kafka and Postgres, as `repair` needs"
    )
    _command(commands, "down", "admin.stack.down", "stop the local stack; its data stays")
    _command(commands, "status", "admin.stack.status", "show the stack's addresses, processes and lag", json=True)


def _add_deployment(commands: Commands) -> None:
    _command(commands, "migrate", "admin.workers.migrate", "create or upgrade the tables and topics")
    repair = _command(
        commands,
        "repair",
        "admin.workers.repair",
        "go on after Kafka has lost records or topics; stop the workers first",
    )
    repair.add_argument("--yes", action="store_true", required=True, help="accept that what Kafka lost stays lost")
    grow = _command(
        commands, "grow", "admin.workers.grow", "give the log more partitions; drain and stop the workers first"
    )
    grow.add_argument("partitions", type=a_count)
    completion = _command(
        commands, "completion", "admin.completion.print_script", "print a script that completes these commands"
    )
    completion.add_argument("shell", choices=["bash", "zsh", "tcsh"])
    spool = _group(commands, "spool", "send the events that writers left on this machine's disk")
    drain = _command(spool, "drain", "admin.spool.drain", "send them")
    drain.add_argument("--timeout", type=float, default=30, metavar="S", help="give up after so long without progress")
    run = _command(commands, "run", "admin.workers.run", "run one worker")
    run.add_argument("role", choices=["stamper", "sink", "projector", "checkpointer", "server"])
    run.add_argument("--host", help="where the server listens (default: 127.0.0.1)")
    run.add_argument("--port", type=int, help="default: 8080; 0 takes a free one")


def _add_tenants(commands: Commands) -> None:
    keys = _group(commands, "keys", "create, list and revoke API keys")
    create = _command(keys, "create", "admin.tenants.create_key", "print a new key; it is shown only once", tenant=True)
    create.add_argument(
        "--scope",
        dest="scopes",
        nargs="+",
        action="extend",
        choices=["write", "read", "admin"],
        help="default: write read",
    )
    create.add_argument("--name", default="", help="what it is for")
    listing = _command(keys, "list", "admin.tenants.list_keys", "list them", json=True)
    revoke = _command(keys, "revoke", "admin.tenants.revoke_key", "revoke one for good")
    revoke.add_argument("id", help="its id, or the key itself")
    for each in (listing, revoke):
        each.add_argument("--tenant", type=a_name, help="default: all tenants")

    tenants = _command(
        commands, "tenants", "admin.tenants.list_tenants", "list the tenants with their usage", json=True
    ).add_subparsers(metavar="COMMAND")
    limit = _command(tenants, "limit", "admin.tenants.set_rate_limit", "set a tenant's HTTP rate limit", tenant=True)
    limit.add_argument("rate", type=a_count, help="events a second at each server; 0 goes back to the default")
    kept = _command(tenants, "retention", "admin.tenants.set_retention", "expire a tenant's idle chats", tenant=True)
    kept.add_argument("age", type=an_age, help="such as 90d or 12h; or off")
    kept.add_argument("--export-to", metavar="URL", help="a folder or bucket that gets each chat's bundle first")
    for name, summary in (("grant", "let a database role read a tenant"), ("revoke", "take that right back")):
        _command(tenants, name, f"admin.tenants.{name}", summary, tenant=True).add_argument("role")


def _add_events(commands: Commands) -> None:
    ingest = _command(
        commands,
        "ingest",
        "data.ingest.ingest",
        "store events, transcripts, traces or AG-UI streams from files",
        tenant=True,
        json=True,
    )
    ingest.add_argument("files", nargs="*", metavar="FILE", help="standard input if none is given, or for -")
    ingest.add_argument("--chat", type=a_name, metavar="ID", help="put every event in this chat")
    ingest.add_argument("--timezone", type=a_timezone, metavar="ZONE", help="for times that name no zone")
    ingest.add_argument(
        "--timeout",
        type=float,
        default=120,
        metavar="S",
        help="give up after so long without progress (default: 120)",
    )

    events = _command(
        commands, "events", "data.read.events", "print a chat's events, one JSON object a line", tenant=True
    )
    events.add_argument("chat")
    events.add_argument("--type", action="append", dest="types", metavar="T", help="only this type; may be repeated")
    events.add_argument("--after", type=int, default=0, metavar="N", help="start after this sequence number")
    events.add_argument("--resolve", action="store_true", help="put offloaded values in place of their references")
    events.add_argument("--follow", "-f", action="store_true", help="go on printing events as they are stored")

    _command(commands, "list", "data.read.list_chats", "list the chats", tenant=True, json=True)


def _add_integrity(commands: Commands) -> None:
    verify = _command(
        commands,
        "verify",
        "data.integrity.verify",
        "check chains against checkpoints; exit 1 on tampering",
        tenant=True,
        json=True,
    )
    verify.add_argument("chat", nargs="?", help="default: every chat of the tenant")
    verify.add_argument("--bundle", metavar="FILE", help="check this export instead, offline")
    verify.add_argument("--public-key", metavar="FILE", help="the trusted keys, in PEM")
    export = _command(
        commands, "export", "data.integrity.export", "write a chat and its proof as one bundle", tenant=True
    )
    export.add_argument("chat")
    export.add_argument("--output", "-o", metavar="FILE", help="default: standard output")
    export.add_argument("--timeout", type=float, default=45, metavar="S", help="for a checkpoint to cover the chat")
    signing = _group(commands, "checkpoints", "the keys that sign checkpoints")
    _command(signing, "key", "data.integrity.print_keys", "print the trusted public keys")
    _command(signing, "new-key", "data.integrity.new_key", "make a signing key, the first or the next")


def _add_removal(commands: Commands) -> None:
    erase = _command(
        commands, "erase", "data.erasure.erase", "erase a chat or a tenant for good", tenant=True, json=True
    )
    erase.add_argument("chat", nargs="?", type=a_name)
    erase.add_argument("--all", action="store_true", help="everything of the tenant")
    erase.add_argument("--yes", action="store_true", help="confirm it")
    erase.add_argument("--by", type=a_name, metavar="WHO", help="for the tombstone (default: your user name)")
    erase.add_argument("--timeout", type=float, default=120, metavar="S", help="stop waiting after so long")
    expire = _command(commands, "expire", "data.erasure.expire", "apply the tenants' retention now", json=True)
    expire.add_argument("--tenant", type=a_name, help="default: all that have one")
    expire.add_argument("--dry-run", action="store_true", help="only list the chats")
    expire.add_argument("--older-than", type=an_age, metavar="AGE", help="with --dry-run: try this age")
    letters = _command(
        commands, "dead-letters", "data.dead_letters.dead_letters", "list rejected records", tenant=True, json=True
    )
    letters.add_argument("--events", action="store_true", help="print them as events, to correct and ingest again")


def _add_state(commands: Commands) -> None:
    state = _command(
        commands, "state", "data.projections.state", "fold a chat, and print its state as JSON", tenant=True
    )
    state.add_argument("chat")
    state.add_argument("--session", action="store_true", help=_SESSION_HELP)
    state.add_argument("--projection", metavar="NAME", help="only this one, instead of the whole session state")
    state.add_argument("--at", type=int, metavar="N", help="as it was at this sequence number")

    timeline = _command(
        commands, "timeline", "data.timeline.timeline", "show a run's steps and calls", tenant=True, json=True
    )
    step = _command(
        commands,
        "step",
        "data.timeline.step",
        "show a step's attempts, input, output and calls",
        tenant=True,
        json=True,
    )
    for each in (timeline, step):
        each.add_argument("run")
        each.add_argument("--table", action="store_true", help="print a table, in a pipe too")
    step.add_argument("path")

    live = _group(commands, "projections", "query, rebuild and audit the live projections")
    _command(live, "list", "data.projections.list_projections", "list them, with counts over all tenants", json=True)
    query = _command(
        live, "query", "data.projections.query", "print live entities, one JSON object a line", tenant=True
    )
    query.add_argument("name")
    query.add_argument("--chat", type=a_name, metavar="ID")
    query.add_argument("--status", type=a_name, help="such as pending")
    rebuild = _command(live, "rebuild", "data.projections.rebuild", "fold one again from Postgres, for all tenants")
    rebuild.add_argument("name")
    rebuild.add_argument("--timeout", type=float, default=3600, metavar="S", help="stop waiting after so long")
    audit = _command(live, "audit", "data.projections.audit", "compare them with fresh folds; exit 1 on a difference")
    audit.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    audit.add_argument("--tenant", type=a_name, help="default: all tenants")
    audit.add_argument("--timeout", type=float, default=120, metavar="S", help="for the workers to catch up")


def _add_cost(commands: Commands) -> None:
    report = _command(
        commands, "report", "data.cost.report", "print a run's tokens and cost by step, as JSON", tenant=True
    )
    report.add_argument("run")
    report.add_argument("--session", action="store_true", help=_SESSION_HELP)
    report.add_argument("--include-subruns", action="store_true", help="add the steps of the runs that it started")
    costs = _command(
        commands, "costs", "data.cost.costs", "print tokens and cost across runs, one JSON object a line", tenant=True
    )
    costs.add_argument("--by", nargs="+", choices=["tenant", "chat", "day", "model"], help="default: day model")
    costs.add_argument("--all-tenants", action="store_true")
    costs.add_argument("--since", type=a_moment, metavar="DATE", help="in UTC, unless it names a zone")
    costs.add_argument("--before", type=a_moment, metavar="DATE")
    for each in (report, costs):
        each.add_argument("--table", action="store_true", help="print a table instead")
        each.add_argument("--prices", metavar="FILE", help="your own prices, which override the built-in ones")


def _add_artifacts(commands: Commands) -> None:
    stored = _group(commands, "artifacts", "list and print a chat's offloaded values")
    _command(stored, "list", "data.artifacts.list_artifacts", "list them", tenant=True, json=True).add_argument("chat")
    cat = _command(stored, "cat", "data.artifacts.cat", "print one, after checking its hash", tenant=True)
    cat.add_argument("chat")
    cat.add_argument("reference")
