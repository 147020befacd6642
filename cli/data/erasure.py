"""The commands that remove chats: `erase` on request, and `expire` by each tenant's retention policy."""

import getpass
from argparse import Namespace
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC

from turnlog.cli.output import count, note, print_json, printable, to_the_second
from turnlog.operations.removal import retention
from turnlog.operations.removal.copies import Copy
from turnlog.operations.removal.erasure import Eraser, Preview
from turnlog.operations.removal.subjects import Subject
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import DEFAULT_TENANT


def erase(arguments: Namespace) -> int:
    """Erase what the arguments name, and print what went. The exit status is 1 if a copy is left, or without --yes."""
    if not _names_one_target(arguments):
        raise TurnlogError(
            "name one chat, or pass --all or --dead-letters with --tenant, or one of --user, --session, --unattributed"
        )
    subject = _subject_in(arguments)
    if not arguments.yes and not subject:
        raise TurnlogError("an erasure cannot be undone, and closes the chat; add --yes")
    by = arguments.by or getpass.getuser()
    with Eraser(Settings.load(), arguments.tenant or DEFAULT_TENANT, arguments.timeout) as eraser:
        if arguments.dead_letters or arguments.unattributed:
            letters = eraser.erase_dead_letters(by, unattributed=arguments.unattributed)
            _print_gone(arguments, eraser, {"deadLetters": letters}, count(letters, "dead letter"))
            return 0
        if subject and not arguments.yes:
            _print_preview(arguments, eraser.preview(subject, with_copies=arguments.with_copies))
            return 1
        if subject:
            erasure = eraser.erase_subject(subject, by, with_copies=arguments.with_copies)
        elif arguments.all:
            erasure = eraser.erase_tenant(by, with_copies=arguments.with_copies)
        else:
            erasure = eraser.erase_chat(arguments.chat, by, with_copies=arguments.with_copies)
        chats = len(erasure.tombstones)
        figures = erasure.as_json() if subject else {"chats": chats, "rows": erasure.rows} | erasure.copies_as_json()
        amount = f"{count(erasure.rows, 'row')} in {count(chats, 'chat')}"
        if subject and not arguments.json:
            _print_chats([tombstone.chat_id or "" for tombstone in erasure.tombstones])
        if subject and not erasure.rows and not chats and erasure.is_complete:
            note(f"the tenant {eraser.log.tenant_id!r} has nothing of the {subject.kind} {subject.id!r}")
        if erasure.is_complete:
            _print_gone(arguments, eraser, figures, amount)
            return 0
    if arguments.json:
        print_json(figures)
    else:
        print(f"removed {amount}, but the data is not gone. These hold copies, or may:")
        _print_copies(erasure.copies)
    note("the erasure is not complete; run the command again with --with-copies to erase the copies too")
    return 1


def _subject_in(arguments: Namespace) -> Subject | None:
    if arguments.user:
        return Subject("user", arguments.user)
    return Subject("session", arguments.session) if arguments.session else None


def _print_preview(arguments: Namespace, preview: Preview) -> None:
    if arguments.json:
        print_json(preview.as_json())
    else:
        _print_chats(preview.chat_ids)
        print(f"would erase {count(preview.rows, 'row')} in {count(len(preview.chat_ids), 'chat')}")
        if preview.copies:
            print("These hold copies, or may, and would stay without --with-copies:")
            _print_copies(preview.copies)
    note("nothing was erased. An erasure cannot be undone, and closes the chats; add --yes")


def _print_chats(chat_ids: list[str]) -> None:
    for chat_id in chat_ids:
        print(printable(f"chat {chat_id}"))


def _print_copies(copies: list[Copy]) -> None:
    for copy in copies:
        print(printable(f"  {copy.kind}: {copy.problem or copy.file or copy.chat_id or 'see --dead-letters'}"))


def _print_gone(arguments: Namespace, eraser: Eraser, figures: Mapping[str, object], amount: str) -> None:
    forgets_by = eraser.kafka_forgets_by()
    lake = eraser.lake_promise()
    if arguments.json:
        print_json({**figures, "kafkaForgetsBy": forgets_by, **(lake.as_json() if lake else {})})
        return
    print(f"erased {amount} from Postgres and the artifact store")
    if lake and lake.forgets_by:
        time = f"{lake.forgets_by.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        print(f"the lake will have deleted its last copy by {time}, if it keeps running")
    elif lake:
        print("the lake is stopped or behind, and keeps its copy until `turnlog run lake` has caught up")
    if forgets_by:
        print(f"Kafka's retention will have removed the last copy by {forgets_by:%Y-%m-%d %H:%M} UTC")
    else:
        print("Kafka may keep a copy for ever: a topic shows no retention.ms, max.compaction.lag.ms or segment.ms")


def _names_one_target(arguments: Namespace) -> bool:
    """Return whether the arguments name exactly one thing to erase. What has no id does not take the default tenant."""
    ids = [bool(each) for each in (arguments.chat, arguments.user, arguments.session)]
    targets = [*ids, arguments.all, arguments.dead_letters, arguments.unattributed]
    if targets.count(True) != 1:
        return False
    if arguments.unattributed:
        return not arguments.tenant
    return any(ids) or bool(arguments.tenant)


def expire(arguments: Namespace) -> int:
    """Expire the idle chats, and print what became of each. The exit status is 1 if one stays, or a tenant fails."""
    settings = Settings.load()
    policies = _policies_to_apply(settings, arguments)
    if not policies:
        note("no retention is set; `turnlog tenants retention` sets one")
    status = 0
    for policy in policies:
        try:
            for expiry in retention.expire(settings, policy, dry_run=arguments.dry_run):
                _print_expiry(arguments, policy.tenant_id, expiry)
                if expiry.problem:
                    status = 1
        except BrokenPipeError:
            raise
        except Exception as error:
            note(printable(f"retention failed for the tenant {policy.tenant_id!r}: {error}"))
            status = 1
    return status


def _print_expiry(arguments: Namespace, tenant_id: str, expiry: retention.Expiry) -> None:
    chat = expiry.chat
    outcome = _outcome(expiry.problem, dry_run=arguments.dry_run)
    if arguments.json:
        print_json({"tenantId": tenant_id, **chat.as_json(), "chatId": chat.chat_id or None, "outcome": outcome})
    elif chat.chat_id:
        print(printable(f"{tenant_id} {chat.chat_id}: idle since {to_the_second(chat.last_at)}Z; {outcome}"))
    else:
        print(printable(f"{tenant_id}: {count(chat.rows, 'event')} without a chat; {outcome}"))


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
