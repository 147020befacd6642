"""The commands and their arguments."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any
from zoneinfo import ZoneInfo


def _timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ArgumentTypeError(f"{name!r} is not a time zone such as UTC or Europe/Paris") from None


def _name(text: str) -> str:
    if not text:
        raise ArgumentTypeError("it is empty")
    return text


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="turnlog", description="The event log for AI agent runtimes.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(
        name: str, handler: str, summary: str, *, tenant: bool = False, json: bool = False, under: Any = commands
    ) -> ArgumentParser:
        added: ArgumentParser = under.add_parser(name, help=summary, description=summary)
        added.set_defaults(handler=handler)
        if tenant:
            added.add_argument("--tenant", type=_name, help='the tenant (default: "default")')
        if json:
            added.add_argument("--json", action="store_true", help="print JSON")
        return added

    command("demo", "demo.demo", "start the local stack, run a simulated agent and verify its chat", tenant=True)
    up = command("up", "stack.up", "run Kafka, Postgres and the workers on this machine")
    up.add_argument("--detach", "-d", action="store_true", help="return once ready, and leave the stack running")
    command("down", "stack.down", "stop the local stack; its data stays")
    command("status", "stack.status", "show the stack's addresses, processes and lag", json=True)
    command("migrate", "workers.migrate", "create or upgrade the tables and topics")
    command("run", "workers.run", "run one worker").add_argument("role", choices=["stamper", "sink", "projector"])

    ingest = command("ingest", "ingest.ingest", "store events or transcripts from JSON files", tenant=True, json=True)
    ingest.add_argument("files", nargs="*", metavar="FILE", help="standard input if none is given, or for -")
    ingest.add_argument("--chat", type=_name, metavar="ID", help="put every event in this chat")
    ingest.add_argument("--timezone", type=_timezone, metavar="ZONE", help="for times that name no zone")
    ingest.add_argument(
        "--timeout",
        type=float,
        default=120,
        metavar="S",
        help="give up after so long without progress (default: 120)",
    )

    events = command("events", "read.events", "print a chat's events, one JSON object a line", tenant=True)
    events.add_argument("chat")
    events.add_argument("--type", action="append", dest="types", metavar="T", help="only this type; may be repeated")
    events.add_argument("--after", type=int, default=0, metavar="N", help="start after this sequence number")
    events.add_argument("--follow", "-f", action="store_true", help="go on printing events as they are stored")

    command("list", "read.list_chats", "list the chats", tenant=True, json=True)
    verify = command("verify", "read.verify", "check hash chains; exit 1 on tampering", tenant=True, json=True)
    verify.add_argument("chat", nargs="?", help="default: every chat of the tenant")
    command("dead-letters", "read.dead_letters", "list rejected records and the reasons", tenant=True, json=True)

    state = command("state", "projections.state", "fold a chat, and print its state as JSON", tenant=True)
    state.add_argument("chat")
    state.add_argument("--projection", metavar="NAME", help="only this one, instead of the whole session state")
    state.add_argument("--at", type=int, metavar="N", help="as it was at this sequence number")

    group = command("projections", "", "query, rebuild and audit the live projections")
    live = group.add_subparsers(required=True, metavar="COMMAND")
    command("list", "projections.list_projections", "list them, with counts over all tenants", json=True, under=live)
    query = command(
        "query", "projections.query", "print live entities, one JSON object a line", tenant=True, under=live
    )
    query.add_argument("name")
    query.add_argument("--chat", type=_name, metavar="ID")
    query.add_argument("--status", type=_name, help="such as pending")
    rebuild = command("rebuild", "projections.rebuild", "fold one again from Postgres, for all tenants", under=live)
    rebuild.add_argument("name")
    rebuild.add_argument("--timeout", type=float, default=3600, metavar="S", help="stop waiting after so long")
    audit = command("audit", "projections.audit", "compare them with fresh folds; exit 1 on a difference", under=live)
    audit.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    audit.add_argument("--tenant", type=_name, help="default: all tenants")
    audit.add_argument("--timeout", type=float, default=120, metavar="S", help="for the workers to catch up")
    return parser
