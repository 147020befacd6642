"""The commands that verify, export and sign."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from turnlog.cli.data.read import open_log, require_chat
from turnlog.cli.output import count, note, print_json, printable
from turnlog.readers import Verification, verify_bundle
from turnlog.runtime import Settings, checkpoints
from turnlog.runtime.files import write_durably
from turnlog.schemas import TurnlogError


def verify(arguments: Namespace) -> int:
    if arguments.bundle:
        return _report([_verify_bundle(arguments)], arguments.json, one_chat=True)
    with open_log(arguments, public_keys=arguments.public_key) as log:
        if not log.has_checkpoints:
            note("no artifact store is set, so there are no checkpoints to compare with; only the chains are checked")
        if arguments.chat is not None:
            return _report([log.verify(arguments.chat)], arguments.json, one_chat=True)
        return _report(log.verify_all(), arguments.json, one_chat=False)


def _verify_bundle(arguments: Namespace) -> Verification:
    if not arguments.public_key:
        raise TurnlogError("--bundle needs --public-key: a file from the log's owner, by another way than the bundle")
    with Path(arguments.bundle).open("rb") as lines:
        return verify_bundle(lines, Path(arguments.public_key).read_bytes())


def _report(results: Iterable[Verification], as_json: bool, *, one_chat: bool) -> int:
    chats = rows = damaged = anchored = awaited = 0
    for result in results:
        chats, rows, damaged = chats + 1, rows + result.rows, damaged + (not result)
        anchored, awaited = anchored + result.anchored_rows, awaited + result.awaited_rows
        if as_json:
            print_json(result.as_json())
        elif one_chat or not result:
            print(describe_verification(result))
    if not one_chat and not as_json:
        whole = f"verified {count(rows, 'row')} in {count(chats, 'chat')}; {anchored:,} are anchored{_awaited(awaited)}"
        print(f"{damaged} of {count(chats, 'chat')} damaged" if damaged else whole)
    return 1 if damaged else 0


def _awaited(rows: int) -> str:
    return f"; {count(rows, 'signed row')} more must still come from the sink" if rows else ""


def describe_verification(result: Verification) -> str:
    if result.damage:
        return printable(f"{result.chat_id}: FAILED ({result.damage.kind}): {result.damage.message}".removeprefix(": "))
    anchored = f"anchored through row {result.anchored_through} at {result.anchored_at}"
    text = f"{result.chat_id}: verified {count(result.rows, 'row')}, head {result.head_hash}; "
    text += (anchored if result.anchored_through else "not anchored yet") + _awaited(result.awaited_rows)
    if tombstone := result.tombstone:
        text += f"; {count(tombstone['rows'] or 0, 'row')} " + "{reason} by {by} at {at}".format_map(tombstone)
    return printable(text)


def export(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        require_chat(log, arguments.chat)
        lines = log.export(arguments.chat, timeout=arguments.timeout)
        if arguments.output:
            write_durably(Path(arguments.output).absolute(), lines)
        else:
            sys.stdout.buffer.writelines(lines)


def print_keys(arguments: Namespace) -> None:
    settings = Settings.load()
    checkpoints.public_keys(settings)
    sys.stdout.buffer.write(checkpoints.public_keys_file(settings).read_bytes())


def new_key(arguments: Namespace) -> None:
    settings = Settings.load()
    key_id = checkpoints.new_signing_key(settings)
    note(f"the key {key_id} is in {checkpoints.signing_key_file(settings)}")
    note(f"give every verifier {checkpoints.public_keys_file(settings)}, which has the earlier keys too")
