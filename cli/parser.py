"""The commands and their arguments."""

import re
from argparse import Action, ArgumentParser, ArgumentTypeError
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo


def _timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ArgumentTypeError(f"{name!r} is not a time zone such as UTC or Europe/Paris") from None


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date such as 2026-03-14") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _name(text: str) -> str:
    if not text:
        raise ArgumentTypeError("it is empty")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise ArgumentTypeError(f"{text!r} is not a whole number below 2^31")
    return int(text)


def _age(text: str) -> timedelta | None:
    units = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
    if found := re.fullmatch(r"([1-9][0-9]{0,4}) ?([smhd])", text):
        return timedelta(**{units[found[2]]: int(found[1])})
    if text != "off":
        raise ArgumentTypeError(f"{text!r} is not an age such as 90d, 12h, 30m (minutes) or off")
    return None


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to import

        print(version("turnlog"))
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="turnlog", description="The event log for AI agent runtimes.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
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
    agent = commands.add_parser("demo-agent")  # what `demo` leaves running
    agent.set_defaults(handler="demo.agent")
    agent.add_argument("tenant")
    agent.add_argument("run")
    up = command("up", "stack.up", "run Kafka, Postgres and the workers on this machine")
    up.add_argument("--detach", "-d", action="store_true", help="return once ready, and leave the stack running")
    up.add_argument(
        "--no-workers", dest="workers", action="store_false", help="only Kafka and Postgres, as `repair` needs"
    )
    command("down", "stack.down", "stop the local stack; its data stays")
    command("status", "stack.status", "show the stack's addresses, processes and lag", json=True)
    command("migrate", "workers.migrate", "create or upgrade the tables and topics")
    repair = command("repair", "workers.repair", "go on after Kafka has lost records or topics; stop the workers first")
    repair.add_argument("--yes", action="store_true", required=True, help="accept that what Kafka lost stays lost")
    grow = command("grow", "workers.grow", "give the log more partitions; drain and stop the workers first")
    grow.add_argument("partitions", type=_count)
    completion = command("completion", "completion.print_script", "print a script that completes these commands")
    completion.add_argument("shell", choices=["bash", "zsh", "tcsh"])
    spool = command("spool", "", "send the events that writers left on this machine's disk")
    drain = command("drain", "spool.drain", "send them", under=spool.add_subparsers(required=True, metavar="COMMAND"))
    drain.add_argument("--timeout", type=float, default=30, metavar="S", help="give up after so long without progress")
    run = command("run", "workers.run", "run one worker")
    run.add_argument("role", choices=["stamper", "sink", "projector", "checkpointer", "server"])
    run.add_argument("--host", help="where the server listens (default: 127.0.0.1)")
    run.add_argument("--port", type=int, help="default: 8080; 0 takes a free one")

    keys = command("keys", "", "create, list and revoke API keys").add_subparsers(required=True, metavar="COMMAND")
    create = command("create", "tenants.create_key", "print a new key; it is shown only once", tenant=True, under=keys)
    create.add_argument(
        "--scope",
        dest="scopes",
        nargs="+",
        action="extend",
        choices=["write", "read", "admin"],
        help="default: write read",
    )
    create.add_argument("--name", default="", help="what it is for")
    listing = command("list", "tenants.list_keys", "list them", json=True, under=keys)
    revoke = command("revoke", "tenants.revoke_key", "revoke one for good", under=keys)
    revoke.add_argument("id", help="its id, or the key itself")
    for each in (listing, revoke):
        each.add_argument("--tenant", type=_name, help="default: all tenants")

    tenants = command("tenants", "tenants.list_tenants", "list the tenants with their usage", json=True).add_subparsers(
        metavar="COMMAND"
    )
    limit = command("limit", "tenants.set_rate_limit", "set a tenant's HTTP rate limit", tenant=True, under=tenants)
    limit.add_argument("rate", type=_count, help="events a second at each server; 0 goes back to the default")
    kept = command("retention", "tenants.set_retention", "expire a tenant's idle chats", tenant=True, under=tenants)
    kept.add_argument("age", type=_age, help="such as 90d or 12h; or off")
    kept.add_argument("--export-to", metavar="URL", help="a folder or bucket that gets each chat's bundle first")
    for name, summary in (("grant", "let a database role read a tenant"), ("revoke", "take that right back")):
        command(name, f"tenants.{name}", summary, tenant=True, under=tenants).add_argument("role")

    ingest = command(
        "ingest",
        "ingest.ingest",
        "store events, transcripts, traces or AG-UI streams from files",
        tenant=True,
        json=True,
    )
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
    events.add_argument("--resolve", action="store_true", help="put offloaded values in place of their references")
    events.add_argument("--follow", "-f", action="store_true", help="go on printing events as they are stored")

    command("list", "read.list_chats", "list the chats", tenant=True, json=True)
    verify = command(
        "verify", "integrity.verify", "check chains against checkpoints; exit 1 on tampering", tenant=True, json=True
    )
    verify.add_argument("chat", nargs="?", help="default: every chat of the tenant")
    verify.add_argument("--bundle", metavar="FILE", help="check this export instead, offline")
    verify.add_argument("--public-key", metavar="FILE", help="the trusted keys, in PEM")
    export = command("export", "integrity.export", "write a chat and its proof as one bundle", tenant=True)
    export.add_argument("chat")
    export.add_argument("--output", "-o", metavar="FILE", help="default: standard output")
    export.add_argument("--timeout", type=float, default=45, metavar="S", help="for a checkpoint to cover the chat")
    signing = command("checkpoints", "", "the keys that sign checkpoints").add_subparsers(
        required=True, metavar="COMMAND"
    )
    command("key", "integrity.print_keys", "print the trusted public keys", under=signing)
    command("new-key", "integrity.new_key", "make a signing key, the first or the next", under=signing)

    erase = command("erase", "erasure.erase", "erase a chat or a tenant for good", tenant=True, json=True)
    erase.add_argument("chat", nargs="?", type=_name)
    erase.add_argument("--all", action="store_true", help="everything of the tenant")
    erase.add_argument("--yes", action="store_true", help="confirm it")
    erase.add_argument("--by", type=_name, metavar="WHO", help="for the tombstone (default: your user name)")
    erase.add_argument("--timeout", type=float, default=120, metavar="S", help="stop waiting after so long")
    expire = command("expire", "erasure.expire", "apply the tenants' retention now", json=True)
    expire.add_argument("--tenant", type=_name, help="default: all that have one")
    expire.add_argument("--dry-run", action="store_true", help="only list the chats")
    expire.add_argument("--older-than", type=_age, metavar="AGE", help="with --dry-run: try this age")
    letters = command("dead-letters", "dead_letters.dead_letters", "list rejected records", tenant=True, json=True)
    letters.add_argument("--events", action="store_true", help="print them as events, to correct and ingest again")

    state = command("state", "projections.state", "fold a chat, and print its state as JSON", tenant=True)
    state.add_argument("chat")
    state.add_argument("--projection", metavar="NAME", help="only this one, instead of the whole session state")
    state.add_argument("--at", type=int, metavar="N", help="as it was at this sequence number")

    timeline = command("timeline", "timeline.timeline", "show a run's steps and calls", tenant=True, json=True)
    step = command("step", "timeline.step", "show a step's attempts, input, output and calls", tenant=True, json=True)
    for each in (timeline, step):
        each.add_argument("run")
        each.add_argument("--table", action="store_true", help="print a table, in a pipe too")
    step.add_argument("path")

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

    report = command("report", "cost.report", "print a run's tokens and cost by step, as JSON", tenant=True)
    report.add_argument("run")
    report.add_argument("--include-subruns", action="store_true", help="add the steps of the runs that it started")
    costs = command("costs", "cost.costs", "print tokens and cost across runs, one JSON object a line", tenant=True)
    costs.add_argument("--by", nargs="+", choices=["tenant", "chat", "day", "model"], help="default: day model")
    costs.add_argument("--all-tenants", action="store_true")
    costs.add_argument("--since", type=_moment, metavar="DATE", help="in UTC, unless it names a zone")
    costs.add_argument("--before", type=_moment, metavar="DATE")
    for each in (state, report):
        each.add_argument("--session", action="store_true", help="the id names a session: take all its chats")
    for each in (report, costs):
        each.add_argument("--table", action="store_true", help="print a table instead")
        each.add_argument("--prices", metavar="FILE", help="your own prices, which override the built-in ones")

    stored = command("artifacts", "", "list and print a chat's offloaded values").add_subparsers(
        required=True, metavar="COMMAND"
    )
    command("list", "artifacts.list_artifacts", "list them", tenant=True, json=True, under=stored).add_argument("chat")
    cat = command("cat", "artifacts.cat", "print one, after checking its hash", tenant=True, under=stored)
    cat.add_argument("chat")
    cat.add_argument("reference")
    return parser
