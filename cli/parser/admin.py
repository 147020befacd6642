"""The arguments of the commands in `turnlog.cli.admin`."""

from pathlib import Path

from turnlog.cli.parser.commands import Commands, add_command, add_group
from turnlog.cli.parser.values import a_count, a_name, an_age

_WORKERS = ("stamper", "sink", "projector", "checkpointer", "indexer", "lake", "server")


def add_admin_commands(commands: Commands) -> None:
    """Add the commands that run turnlog and manage its tenants, in the order in which the help lists them."""
    _add_stack(commands)
    _add_deployment(commands)
    _add_keys(commands)
    _add_tenants(commands)


def _add_stack(commands: Commands) -> None:
    add_command(
        commands,
        "demo",
        "admin.demo.demo",
        "start the local stack, run a simulated agent and verify its chat",
        tenant=True,
    )

    agent = commands.add_parser("demo-agent")  # `demo` leaves this running; with no summary, the help omits it
    agent.set_defaults(handler="admin.demo.agent")
    agent.add_argument("tenant")
    agent.add_argument("run")

    up = add_command(commands, "up", "admin.stack.up", "run Kafka, Postgres and the workers on this machine")
    up.add_argument("--detach", "-d", action="store_true", help="return once ready, and leave the stack running")
    up.add_argument(
        "--no-workers", dest="workers", action="store_false", help="only Kafka and Postgres, as `repair` needs"
    )

    add_command(commands, "down", "admin.stack.down", "stop the local stack; its data stays")

    add_command(commands, "status", "admin.stack.status", "show the stack's addresses, processes and lag", json=True)


def _add_deployment(commands: Commands) -> None:
    add_command(commands, "migrate", "admin.workers.migrate", "create or upgrade the tables and topics")

    doctor = add_command(
        commands, "doctor", "admin.doctor.doctor", "check a deployment, and say what to change", json=True
    )
    doctor.add_argument(
        "--role",
        choices=["operator", "writer", *_WORKERS],
        default="operator",
        help="check what this role needs, with the logins of this environment (default: operator)",
    )
    doctor.add_argument(
        "--timeout", type=float, default=60, metavar="S", help="how long an event's trip may take (default: 60)"
    )

    repair = add_command(
        commands,
        "repair",
        "admin.workers.repair",
        "go on after Kafka has lost records or topics; stop the workers first",
    )
    repair.add_argument("--yes", action="store_true", required=True, help="accept that what Kafka lost stays lost")

    grow = add_command(
        commands, "grow", "admin.workers.grow", "give the log more partitions; drain and stop the workers first"
    )
    grow.add_argument("partitions", type=a_count)

    completion = add_command(
        commands, "completion", "admin.completion.print_script", "print a script that completes these commands"
    )
    completion.add_argument("shell", choices=["bash", "zsh", "tcsh"])

    spool = add_group(commands, "spool", "send the events that writers left on this machine's disk")

    drain = add_command(spool, "drain", "admin.spool.drain", "send them")
    drain.add_argument("--timeout", type=float, default=30, metavar="S", help="give up after so long without progress")
    drain.add_argument(
        "--from", dest="folder", type=Path, help="send this spool folder, whichever cluster it was written for"
    )

    run = add_command(commands, "run", "admin.workers.run", "run one worker")
    run.add_argument("role", choices=_WORKERS)
    run.add_argument("--host", help="where the server listens (default: 127.0.0.1)")
    run.add_argument("--port", type=int, help="default: 8080; 0 takes a free one")


def _add_keys(commands: Commands) -> None:
    keys = add_group(commands, "keys", "create, list and revoke API keys")

    create = add_command(
        keys, "create", "admin.tenants.create_key", "print a new key; it is shown only once", tenant=True
    )
    create.add_argument(
        "--scope",
        dest="scopes",
        nargs="+",
        action="extend",
        choices=["write", "read", "admin"],
        help="default: write read",
    )
    create.add_argument("--name", default="", help="what it is for")

    listing = add_command(keys, "list", "admin.tenants.list_keys", "list them", json=True)

    revoke = add_command(keys, "revoke", "admin.tenants.revoke_key", "revoke one for good")
    revoke.add_argument("id", help="its id, or the key itself")
    for command in (listing, revoke):
        command.add_argument("--tenant", type=a_name, help="default: all tenants")


def _add_tenants(commands: Commands) -> None:
    listing = add_command(
        commands, "tenants", "admin.tenants.list_tenants", "list the tenants with their usage", json=True
    )
    # Unlike a group, `tenants` also runs without a subcommand.
    tenants = listing.add_subparsers(metavar="COMMAND")

    limit = add_command(tenants, "limit", "admin.tenants.set_rate_limit", "set a tenant's HTTP rate limit", tenant=True)
    limit.add_argument("rate", type=a_count, help="events a second at each server; 0 goes back to the default")

    retention = add_command(
        tenants, "retention", "admin.tenants.set_retention", "expire a tenant's idle chats", tenant=True
    )
    retention.add_argument("age", type=an_age, help="such as 90d or 12h; or off")
    exports = retention.add_mutually_exclusive_group()
    exports.add_argument("--export-to", metavar="URL", help="a folder or bucket that gets each chat's bundle first")
    exports.add_argument("--no-export", action="store_true", help="stop exporting, and forget where the exports are")

    grant = add_command(tenants, "grant", "admin.tenants.grant", "let a database role read a tenant", tenant=True)
    grant.add_argument("role")

    revoke = add_command(tenants, "revoke", "admin.tenants.revoke", "take that right back", tenant=True)
    revoke.add_argument("role")
