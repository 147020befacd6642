"""Finding what goes with a chat that is erased, and which other chats and files hold copies of its data."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnlog.conversations.fields import object_at
from turnlog.operations.removal.archive import BY_RETENTION, Archives
from turnlog.operations.removal.ties import CHAT, MADE_FROM, Subject, parents_of, sub_runs_of
from turnlog.readers import EventLog
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Queryable
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.vocabulary import HISTORY_ADDED
from turnlog.schemas.records.event import NO_CHAT, is_id
from turnlog.schemas.records.removal import ERASED, EXPIRED

SUB_RUN = "sub-run"
FORK = "fork"
PARENT_RUN = "parent run"
LATER_TRACE = "later trace"
LATER_RUN = "later run"
SESSION_HISTORY = "session history"
SUB_RUN_OF_A_COPY = "sub-run of a copy"
EXPORT = "export"
ACTED_IN = "acted in"
_LATER_KINDS = {SPAN: LATER_TRACE, "RunStarted": LATER_RUN, HISTORY_ADDED: SESSION_HISTORY}


class Copy(NamedTuple):
    """A chat or an export that holds, or may hold, data of an erased chat."""

    kind: str
    """How it got the data, such as "fork" or "later trace". A "sub-run" was started during the erasure."""
    chat_id: str | None
    file: str | None = None
    """An export's name in its tenant's folder of the archive."""
    problem: str | None = None
    """The reason why the archive could not be searched, or why the export could not be deleted."""

    def as_json(self) -> dict[str, Any]:
        """Return the fields that are set, under their JSON names."""
        fields = {"kind": self.kind, "chatId": self.chat_id, "file": self.file, "problem": self.problem}
        return {name: value for name, value in fields.items() if value}


LETTERS_OF_NO_CHAT = Copy("dead letters of no chat", None)
"""The tenant's dead letters that name no chat. They can be erased only all together."""


@dataclass
class Reach:
    """The chats that one chat's data has reached. Each *round* lists those that were found from the round before."""

    own_rounds: list[list[str]] = field(default_factory=list)
    """The chats themselves, their sub-runs, their sub-runs, and so on."""
    copy_rounds: list[list[str]] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    """The chats of `copy_rounds`, each with the way in which it got its copy."""
    chat_ids: list[str] = field(default_factory=list)
    """All of those chats, and the ones that held a copy until their rows went."""
    has_expired: bool = False
    """Whether one of `chat_ids` has ever expired, or may be tied to a chat in an archive that cannot be searched."""


def reach_of(log: EventLog, database: Queryable, chat_ids: list[str], known_copies: Collection[Copy] = ()) -> Reach:
    """Return the chats that go with some chats, and those that hold copies. It also works after their erasure."""
    suspects = {copy.chat_id: copy.kind for copy in known_copies if copy.chat_id}
    return _Search(log, database).run(chat_ids, suspects)


def exports_of(
    archives: Archives,
    chat_ids: Collection[str] | None,
    subject: Subject | None = None,
    *,
    delete: bool,
    are_expected: bool = True,
) -> list[Copy]:
    """Return the exports of some chats, or of the whole tenant for None, that are left after any deleting.

    Those of the subject's events without a chat are among them.

    An archive that cannot be searched counts as a copy if exports `are_expected`. Its folder does not exist before the
    first one. They are looked for in any case, since an expiry that was void or broke off leaves its export behind.
    """
    left = []
    for archive in archives.places:
        files: dict[str, str | None] = {}
        try:
            files = archive.files(chat_ids)
            if subject:
                files |= {name: None for name, ties in archive.ties(subject).items() if ties.chat_id == NO_CHAT}
            for name, chat_id in sorted(files.items()):
                if delete:
                    archive.delete(name)
                else:
                    left.append(Copy(EXPORT, chat_id, name))
        except TurnlogError as error:
            if files or are_expected:
                left.append(Copy(EXPORT, None, problem=str(error)))
    return left


class _Search:
    def __init__(self, log: EventLog, database: Queryable) -> None:
        self._log = log
        self._database = database
        self._archives = Archives(database, log.tenant_id)
        self._reach = Reach()
        self._seen: set[str] = set()
        self._first_rows: dict[str, Row] = {}
        self._later: set[str] = set()
        """These chats' sessions are not searched. What follows them follows the erased chat too, and was found."""

    def run(self, chat_ids: list[str], suspects: dict[str, str]) -> Reach:
        own = self._enter(chat_ids)
        while own:
            self._reach.own_rounds.append(own)
            sub_runs, holders = self._next_to(own)
            suspects |= holders
            own = self._enter(sub_runs)

        while found := self._enter(suspects):
            # A chat whose rows have gone holds nothing, but may have passed its copy on.
            holding = [each for each in found if self._may_hold(each, suspects[each])]
            self._reach.copy_rounds.append(holding)
            self._reach.copies += [Copy(suspects[each], each) for each in holding]
            # A history also has earlier turns, whose runs hold nothing of the erased chat.
            self._later.update(each for each in found if suspects[each] == SESSION_HISTORY)
            sub_runs, holders = self._next_to(found)
            suspects = dict.fromkeys(sub_runs, SUB_RUN_OF_A_COPY) | holders
        if self._archives.has_failed:
            self._reach.has_expired |= log_table.has_expired_by(self._database, self._log.tenant_id, BY_RETENTION)
        return self._reach

    def _enter(self, chat_ids: Collection[str]) -> list[str]:
        """Note the chats that have not been seen yet, and return them."""
        new = [each for each in dict.fromkeys(chat_ids) if is_id(each) and each not in self._seen]
        self._seen.update(new)
        for chat_id in new:
            if first := next(self._log.iterate(chat_id, until=self._log.first_sequence_number(chat_id)), None):
                self._first_rows[chat_id] = first
                self._reach.chat_ids.append(chat_id)
                self._reach.has_expired |= _has_expired(first)
        return new

    def _may_hold(self, chat_id: str, kind: str) -> bool:
        """Tell whether a suspect has rows, has only the user's dead letter, or has expired into an export."""
        first = self._first_rows.get(chat_id)
        if first is None:
            return kind == ACTED_IN
        if first.event_type != EXPIRED:
            return first.event_type != ERASED
        has_rows = self._log.last_sequence_number(chat_id) > first.sequence_number
        return has_rows or bool(self._archives.ties((CHAT, chat_id)))

    def _next_to(self, chat_ids: list[str]) -> tuple[list[str], dict[str, str]]:
        """Return the chats' sub-runs, and the kind of each chat that got a copy straight from one of them."""
        sub_runs, forks = log_table.runs_made_from(self._database, self._log.tenant_id, chat_ids)
        holders = dict.fromkeys(forks, FORK)
        for chat_id in chat_ids:
            sub_runs += sub_runs_of(self._log, chat_id)
            holders |= dict.fromkeys(sorted(parents_of(self._log, chat_id)), PARENT_RUN)
            for own in self._archives.ties((CHAT, chat_id)):
                sub_runs += own.sub_runs
                holders |= dict.fromkeys(sorted(own.parents), PARENT_RUN)
            for made in self._archives.ties((MADE_FROM, chat_id)):
                if chat_id in made.origins:
                    holders[made.chat_id] = FORK
                else:
                    sub_runs.append(made.chat_id)
            holders |= self._remembered_by(chat_id)
        later = self._later_in_session([chat_id for chat_id in chat_ids if chat_id not in self._later])
        self._later.update(later)
        return sub_runs, holders | {each: _LATER_KINDS[later[each]] for each in later if each not in holders}

    def _later_in_session(self, chat_ids: list[str]) -> dict[str, str]:
        """Return the chats, stored or exported, that may repeat these, each with the type of the row that shows it."""
        began_us = log_table.beginnings_by_session(self._database, self._log.tenant_id, chat_ids)
        for chat_id in chat_ids:
            for own in self._archives.ties((CHAT, chat_id)):
                for session_id in (label.id for label in own.labels if label.kind == "session"):
                    began_us[session_id] = min(own.began_us, began_us.get(session_id, own.began_us))
        later = log_table.later_in_session(self._database, self._log.tenant_id, began_us)
        for session_id, since_us in began_us.items():
            for member in self._archives.ties(Subject("session", session_id)):
                for event_type, until_us in member.repeats_until_us.items():
                    if since_us <= until_us:
                        later.setdefault(member.chat_id, event_type)
        return later

    def _remembered_by(self, chat_id: str) -> dict[str, str]:
        """Return the copies that an erased chat's tombstone lists. The rows that led to them are gone."""
        first = self._first_rows.get(chat_id)
        return object_at(first.payload, "copies") if first and first.event_type == ERASED else {}


def _has_expired(first: Row) -> bool:
    """Tell from a chat's first row whether it has ever expired. An erasure counts only the rows since then."""
    if first.event_type == ERASED:
        return bool(first.payload.get("rows") != first.sequence_number - 1)
    return first.event_type == EXPIRED
