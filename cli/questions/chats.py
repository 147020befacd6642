"""The commands that list chats, sessions and users, and write datasets.

Their columns have fixed widths, so that each line is printed as soon as it is read.
"""

from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import TypeVar, cast

from turnlog.cli.data.read import open_log
from turnlog.cli.output import count, note, print_json, printable, to_the_second
from turnlog.readers import Activity, ChatExtent, ChatFilters, Session, User
from turnlog.readers.queries.chat_filters import tags_in

T = TypeVar("T", ChatExtent, Activity, Session, User)

_LAST_EVENT = f"{'LAST EVENT (UTC)':<19}"


def list_chats(arguments: Namespace) -> None:
    """List a tenant's chats: all by id, straight from the log, or those that match the filters by their summaries."""
    filters = _filters_in(arguments)
    heading = f"{_LAST_EVENT}  {'EVENTS':>9}  {'STATUS':<9}  CHAT"
    with open_log(arguments) as log:
        if filters or arguments.latest:
            _print_each(arguments, log.find_chats(**filters), heading, _activity_line)
        else:
            _print_each(arguments, log.chats(), heading, _extent_line)


def sessions(arguments: Namespace) -> None:
    """List the sessions that have a matching chat, the latest first."""
    heading = f"{_LAST_EVENT}  {'CHATS':>6}  {'EVENTS':>9}  {'ERRORS':>6}  SESSION"
    with open_log(arguments) as log:
        _print_each(arguments, log.sessions(**_filters_in(arguments)), heading, _session_line)


def users(arguments: Namespace) -> None:
    """List the end users by id."""
    with open_log(arguments) as log:
        _print_each(arguments, log.users(), f"{_LAST_EVENT}  USER", _user_line)


def dataset(arguments: Namespace) -> None:
    """Write the conversations of the matching chats, one a line, and say how many chats had none."""
    written = 0
    silent_chats = 0
    with open_log(arguments) as log, ExitStack() as files:
        chat_ids = log.find_chat_ids(**_filters_in(arguments))  # A bad filter must not cost the user an earlier file.
        if arguments.output:
            file = files.enter_context(Path(arguments.output).open("w", encoding="utf-8"))
            files.enter_context(redirect_stdout(file))
        for chat_id in chat_ids:
            if written == arguments.limit:
                break
            examples = log.examples(chat_id)
            silent_chats += not examples
            room = None if arguments.limit is None else arguments.limit - written
            for example in examples[:room]:
                print_json(example)
                written += 1
    left_out = f"; left out {count(silent_chats, 'chat')} in which no prompt was answered" if silent_chats else ""
    note(f"wrote {count(written, 'conversation')}{left_out}")


def _filters_in(arguments: Namespace) -> ChatFilters:
    """Return the filters that the options give."""
    given = {name: value for name in ChatFilters.__annotations__ if (value := getattr(arguments, name))}
    if "tags" in given:
        given["tags"] = tags_in(given["tags"])
    return cast(ChatFilters, given)


def _print_each(arguments: Namespace, items: Iterable[T], heading: str, line_of: Callable[[T], str]) -> None:
    for place, item in enumerate(islice(items, arguments.limit)):
        if arguments.json:
            print_json(item.as_json())
            continue
        if place == 0:
            print(heading)
        print(f"{to_the_second(item.last_at)}  {printable(line_of(item))}")


def _extent_line(chat: ChatExtent) -> str:
    return f"{chat.rows:>9}  {chat.status or '':<9}  {chat.chat_id}"


def _activity_line(chat: Activity) -> str:
    labels = _labels(user=chat.user_id, session=chat.session_id)
    tags = "".join(f"  {name}={value}" for name, value in chat.tags.items())
    return f"{chat.events:>9}  {chat.status:<9}  {chat.chat_id}{labels}{tags}"


def _session_line(session: Session) -> str:
    totals = f"{session.chats:>6}  {session.events:>9}  {session.errors:>6}"
    return f"{totals}  {session.session_id}{_labels(user=session.user_id)}"


def _user_line(user: User) -> str:
    return user.user_id


def _labels(**labels: str | None) -> str:
    return "".join(f"  {name}: {value}" for name, value in labels.items() if value)
