"""The commands that remove chats: `erase` on request, and `expire` by each tenant's retention policy."""

import getpass
from argparse import Namespace
from contextlib import closing

from turnlog.cli.output import count, note, print_json, printable, to_the_second
from turnlog.operations.removal import retention
from turnlog.operations.removal.erasure import Eraser
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import DEFAULT_TENANT


def erase(arguments: Namespace) -> None:
    """Erase a chat or a whole tenant, and print how much went and when Kafka will have dropped its copy."""
    if not _names_one_target(arguments):
        raise TurnlogError("name one chat, or pass --all with --tenant")
    if not arguments.yes:
        raise TurnlogError("an erasure cannot be undone, and closes the chat; add --yes")
    by = arguments.by or getpass.getuser()
    with Eraser(Settings.load(), arguments.tenant or DEFAULT_TENANT, arguments.timeout) as eraser:
        tombstones = eraser.erase_tenant(by) if arguments.all else [eraser.erase_chat(arguments.chat, by)]
        rows_by_chat = [tombstone.payload["rows"] for tombstone in tombstones]
        forgets_by = eraser.kafka_forgets_by()
    chats = len(rows_by_chat)
    rows = sum(rows_by_chat)
    if arguments.json:
        print_json({"chats": chats, "rows": rows, "kafkaForgetsBy": forgets_by})
        return
    print(f"erased {count(rows, 'row')} in {count(chats, 'chat')} from Postgres and the artifact store")
    if forgets_by:
        print(f"Kafka's retention will have removed the last copy by {forgets_by:%Y-%m-%d %H:%M} UTC")
    else:
        print("Kafka keeps a copy for ever: a topic has no retention.ms or max.compaction.lag.ms")


def _names_one_target(arguments: Namespace) -> bool:
    """Return whether the arguments name either one chat or a whole tenant. `--all` never takes the default tenant."""
    if arguments.all:
        return arguments.chat is None and bool(arguments.tenant)
    return arguments.chat is not None


def expire(arguments: Namespace) -> int:
    """Expire the idle chats, and print what became of each. The exit status is 1 if one had to be kept."""
    settings = Settings.load()
    policies = _policies_to_apply(settings, arguments)
    if not policies:
        note("no retention is set; `turnlog tenants retention` sets one")
    problems = 0
    for policy in policies:
        for chat, problem in retention.expire(settings, policy, dry_run=arguments.dry_run):
            if problem:
                problems += 1
            outcome = _outcome(problem, dry_run=arguments.dry_run)
            if arguments.json:
                print_json({"tenantId": policy.tenant_id, **chat.as_json(), "outcome": outcome})
            else:
                idle_since = to_the_second(chat.last_at)
                print(printable(f"{policy.tenant_id} {chat.chat_id}: idle since {idle_since}Z; {outcome}"))
    return 1 if problems else 0


def _policies_to_apply(settings: Settings, arguments: Namespace) -> list[retention.Policy]:
    """Return the stored policies of the chosen tenants, or the one that `--older-than` tries out."""
    with closing(Database(settings)) as database:
        stored = [policy for policy in retention.policies(database) if arguments.tenant in (None, policy.tenant_id)]
    if not arguments.older_than:
        return stored
    if not arguments.dry_run:
        raise TurnlogError("--older-than is for --dry-run; `turnlog tenants retention` sets an age")
    export_url = None
    if arguments.tenant and stored:
        export_url = stored[0].export_url
    tenant_id = arguments.tenant or DEFAULT_TENANT
    return [retention.Policy(tenant_id=tenant_id, retention=arguments.older_than, export_url=export_url)]


def _outcome(problem: str | None, *, dry_run: bool) -> str:
    if problem:
        return f"kept, as {problem}"
    if dry_run:
        return "would expire"
    return "expired"
