"""The commands that read the log."""

import gc
import sys
from argparse import Namespace
from itertools import chain

from ..readers import EventLog, Verification
from ..schemas import TurnlogError
from ..schemas.event import DEFAULT_TENANT
from ..schemas.times import to_iso
from .output import count, print_json, printable


def open_log(arguments: Namespace) -> EventLog:
    return EventLog(arguments.tenant or DEFAULT_TENANT)


def require_chat(log: EventLog, chat_id: str) -> None:
    if not log.last_sequence_number(chat_id):
        raise TurnlogError(f"the tenant {log.tenant_id!r} has no chat {chat_id!r}; `turnlog list` shows its chats")


def require_session(log: EventLog, session_id: str) -> None:
    if not log.session_page(session_id, limit=1).rows:
        raise TurnlogError(f"the tenant {log.tenant_id!r} has no session {session_id!r}")


def events(arguments: Namespace) -> None:
    gc.set_threshold(20_000)  # a page of rows holds no cycles
    with open_log(arguments) as log:
        if not arguments.follow:
            require_chat(log, arguments.chat)
        rows = (log.tail if arguments.follow else log.iterate)(arguments.chat, arguments.after, types=arguments.types)
        for row in map(log.resolve, rows) if arguments.resolve else rows:
            sys.stdout.write(f"{row.to_json()}\n")
            if arguments.follow:
                sys.stdout.flush()


def list_chats(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        for place, chat in enumerate(log.chats()):
            if arguments.json:
                print_json(chat.as_json())
                continue
            if not place:
                print(f"{'LAST EVENT (UTC)':<19}  {'EVENTS':>9}  {'STATUS':<9}  CHAT")
            print(f"{chat.last_at[:19]}  {chat.rows:>9}  {chat.status or '':<9}  {printable(chat.chat_id)}")


def verify(arguments: Namespace) -> int:
    chats = rows = damaged = 0
    with open_log(arguments) as log:
        one_chat = arguments.chat is not None
        for chat_id in [arguments.chat] if one_chat else (chat.chat_id for chat in log.chats()):
            result = log.verify(chat_id)
            chats, rows, damaged = chats + 1, rows + result.rows, damaged + (not result)
            if arguments.json:
                print_json(result.as_json())
            elif one_chat or not result:
                print(describe_verification(result))
    if not one_chat and not arguments.json:
        print(
            f"{damaged} of {count(chats, 'chat')} damaged"
            if damaged
            else f"verified {count(rows, 'row')} in {count(chats, 'chat')}"
        )
    return 1 if damaged else 0


def describe_verification(result: Verification) -> str:
    if result.damage:
        return printable(f"{result.chat_id}: FAILED: {result.damage.message}")
    return printable(f"{result.chat_id}: verified {count(result.rows, 'row')}, head {result.head_hash}")


def dead_letters(arguments: Namespace) -> None:
    with open_log(arguments) as log:
        # Whoever asks for no tenant in particular also gets the records that name none.
        letters = chain(log.dead_letters(), () if arguments.tenant else log.dead_letters(unattributed=True))
        for letter in letters:
            if arguments.json:
                print_json(letter.as_json())
            else:
                source = f"partition {letter.source_partition} offset {letter.source_offset}"
                names = f" chat {letter.chat_id!r} event {letter.event_id!r}" if letter.tenant_id else ""
                print(printable(f"{to_iso(letter.rejected_at_us)} {source}{names}: {letter.code}: {letter.reason}"))
