"""The commands that read the log."""

import gc
import sys
from argparse import Namespace

from turnlog.cli.output import print_json, print_json_text, printable
from turnlog.readers import EventLog
from turnlog.runtime import Settings
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import DEFAULT_TENANT


def open_log(arguments: Namespace, **settings: object) -> EventLog:
    return EventLog(arguments.tenant or DEFAULT_TENANT, settings=Settings.load(**settings))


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
            print_json_text(row.to_json())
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
