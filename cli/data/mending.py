"""The `turnlog mend` command."""

from argparse import Namespace
from pathlib import Path

from turnlog.cli.data.read import open_log
from turnlog.cli.output import count, note, printable
from turnlog.operations import mending
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import connect
from turnlog.runtime.postgres.tables.held_rows import chats_set_aside
from turnlog.schemas import TurnlogError


def mend(arguments: Namespace) -> None:
    """Mend a chat, or list the chats that are set aside if none is named."""
    if arguments.chat is None:
        _list_chats()
        return
    if not arguments.output or Path(arguments.output).exists():
        raise TurnlogError("--output must name a new file, which gets the rows that are taken out")
    with open_log(arguments) as log:
        mended = mending.mend(log, arguments.chat, Path(arguments.output).absolute(), force=arguments.force)
    print(f"took out {count(mended.intruders, 'inserted row')}, and stored {count(mended.held, 'held row')}")


def _list_chats() -> None:
    with connect(Settings.load()) as connection:
        chats = chats_set_aside(connection)
    for tenant_id, chat_id in sorted(chats):
        print(printable(f"tenant {tenant_id!r} chat {chat_id!r}"))
    if not chats:
        note("no chat is set aside")
