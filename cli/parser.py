"""The commands and their arguments."""

from argparse import ArgumentParser, ArgumentTypeError
from zoneinfo import ZoneInfo

ROLES = {"stamper": "processors.stamper.Stamper", "sink": "sinks.postgres.PostgresSink"}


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

    def command(name: str, handler: str, summary: str, *, tenant: bool = False, json: bool = False) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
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
    command("run", "workers.run", "run one worker").add_argument("role", choices=ROLES)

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
    return parser
