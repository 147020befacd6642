"""The commands that remove chats."""

import getpass
from argparse import Namespace
from contextlib import closing

from turnlog.cli.output import count, note, print_json, printable
from turnlog.operations.removal import retention
from turnlog.operations.removal.erasure import Eraser
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import DEFAULT_TENANT


def erase(arguments: Namespace) -> None:
    if arguments.all == (arguments.chat is not None) or (arguments.all and not arguments.tenant):
        raise TurnlogError("name one chat, or pass --all with --tenant")
    if not arguments.yes:
        raise TurnlogError("an erasure cannot be undone, and closes the chat; add --yes")
    by = arguments.by or getpass.getuser()
    with Eraser(Settings.load(), arguments.tenant or DEFAULT_TENANT, arguments.timeout) as eraser:
        tombstones = eraser.erase_tenant(by) if arguments.all else [eraser.erase_chat(arguments.chat, by)]
        sizes = [row.payload["rows"] for row in tombstones]
        forgets_by = eraser.kafka_forgets_by()
    if arguments.json:
        print_json({"chats": len(sizes), "rows": sum(sizes), "kafkaForgetsBy": forgets_by})
        return
    print(f"erased {count(sum(sizes), 'row')} in {count(len(sizes), 'chat')} from Postgres and the artifact store")
    if forgets_by:
        print(f"Kafka's retention will have removed the last copy by {forgets_by:%Y-%m-%d %H:%M} UTC")
    else:
        print("Kafka keeps a copy for ever: a topic has no retention.ms or max.compaction.lag.ms")


def expire(arguments: Namespace) -> int:
    settings, problems = Settings.load(), 0
    with closing(Database(settings)) as database:
        policies = [each for each in retention.policies(database) if arguments.tenant in (None, each.tenant_id)]
    if arguments.older_than:
        export_url = policies[0].export_url if arguments.tenant and policies else None
        policies = [retention.Policy(arguments.tenant or DEFAULT_TENANT, arguments.older_than, export_url)]
        if not arguments.dry_run:
            raise TurnlogError("--older-than is for --dry-run; `turnlog tenants retention` sets an age")
    if not policies:
        note("no retention is set; `turnlog tenants retention` sets one")
    for policy in policies:
        for chat, problem in retention.expire(settings, policy, dry_run=arguments.dry_run):
            problems += bool(problem)
            fate = f"kept, as {problem}" if problem else "would expire" if arguments.dry_run else "expired"
            if arguments.json:
                print_json({"tenantId": policy.tenant_id, **chat.as_json(), "outcome": fate})
            else:
                print(printable(f"{policy.tenant_id} {chat.chat_id}: idle since {chat.last_at[:19]}Z; {fate}"))
    return 1 if problems else 0
