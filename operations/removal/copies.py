"""Finding what goes with a chat that is erased, and which other chats and files hold copies of its data."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnlog.conversations.fields import object_at, text_at
from turnlog.operations.removal.archive import Archive
from turnlog.projections import fold, run_state
from turnlog.projections.builtin.runs import STARTS_A_RUN, SUB_RUN_TYPES
from turnlog.readers import EventLog
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Queryable
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.vocabulary import HISTORY_ADDED
from turnlog.schemas.records.event import is_id
from turnlog.schemas.records.removal import ERASED, EXPIRED, TOMBSTONES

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
    """Whether one of `chat_ids` has ever expired."""


def reach_of(log: EventLog, database: Queryable, chat_ids: list[str], known_copies: Collection[Copy] = ()) -> Reach:
    """Return the chats that go with some chats, and those that hold copies. It also works after their erasure."""
    suspects = {copy.chat_id: copy.kind for copy in known_copies if copy.chat_id}
    return _Search(log, database).run(chat_ids, suspects)


def exports_of(
    archive: Archive | None, chat_ids: Collection[str] | None, *, delete: bool, are_expected: bool = True
) -> list[Copy]:
    """Return the exports of some chats, or of the whole tenant for None, that are left after any deleting.

    An archive that cannot be searched counts as a copy if exports `are_expected`. Its folder does not exist before the
    first one. They are looked for in any case, since an expiry that was void or broke off leaves its export behind.
    """
    if archive is None:
        return []
    files = {}
    try:
        files = archive.files(chat_ids)
        if not delete:
            return [Copy(EXPORT, chat_id, name) for name, chat_id in sorted(files.items())]
        for name in files:
            archive.delete(name)
    except TurnlogError as error:
        return [Copy(EXPORT, None, problem=str(error))] if files or are_expected else []
    return []


class _Search:
    def __init__(self, log: EventLog, database: Queryable) -> None:
        self._log = log
        self._database = database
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
            holding = [each for each in found if self._has_rows(each) or self._has_only_letters(each, suspects[each])]
            self._reach.copy_rounds.append(holding)
            self._reach.copies += [Copy(suspects[each], each) for each in holding]
            # A history also has earlier turns, whose runs hold nothing of the erased chat.
            self._later.update(each for each in found if suspects[each] == SESSION_HISTORY)
            sub_runs, holders = self._next_to(found)
            suspects = dict.fromkeys(sub_runs, SUB_RUN_OF_A_COPY) | holders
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

    def _has_rows(self, chat_id: str) -> bool:
        first = self._first_rows.get(chat_id)
        if first is None or first.event_type == ERASED:
            return False
        return first.event_type not in TOMBSTONES or self._log.last_sequence_number(chat_id) > first.sequence_number

    def _has_only_letters(self, chat_id: str, kind: str) -> bool:
        """Tell whether the chat was named for a user's dead letter, and has no row by which to tell."""
        return kind == ACTED_IN and chat_id not in self._first_rows

    def _next_to(self, chat_ids: list[str]) -> tuple[list[str], dict[str, str]]:
        """Return the chats' sub-runs, and the kind of each chat that got a copy straight from one of them."""
        tenant_id = self._log.tenant_id
        sub_runs, forks = log_table.runs_made_from(self._database, tenant_id, chat_ids)
        holders = dict.fromkeys(forks, FORK)
        for chat_id in chat_ids:
            sub_runs += self._sub_runs_named_by(chat_id)
            holders |= dict.fromkeys(self._parents_of(chat_id), PARENT_RUN)
            holders |= self._remembered_by(chat_id)
        earliest = [chat_id for chat_id in chat_ids if chat_id not in self._later]
        later = log_table.later_in_session(self._database, tenant_id, earliest)
        self._later.update(later)
        return sub_runs, holders | {each: _LATER_KINDS[later[each]] for each in later if each not in holders}

    def _sub_runs_named_by(self, run_id: str) -> list[str]:
        """Return the runs that the run's own calls started. A fork's sub-run may name another run as its parent."""
        rows = filter(_may_start_a_run, self._log.iterate(run_id, types=SUB_RUN_TYPES))
        return [each["runId"] for each in fold(run_state, rows).state["subRuns"] if not each["inherited"]]

    def _parents_of(self, run_id: str) -> Iterator[str]:
        """Yield the run that started a sub-run, and so has its input and its output."""
        for row in self._log.iterate(run_id, types="RunStarted"):
            if "inheritedFrom" not in row.payload:
                yield text_at(row.payload, "parentRunId")

    def _remembered_by(self, chat_id: str) -> dict[str, str]:
        """Return the copies that an erased chat's tombstone lists. The rows that led to them are gone."""
        first = self._first_rows.get(chat_id)
        return object_at(first.payload, "copies") if first and first.event_type == ERASED else {}


def _may_start_a_run(row: Row) -> bool:
    # A model chooses the arguments of other tools, so a run's id among those proves nothing.
    return row.event_type != "harness.tool_call.started" or row.payload.get("toolName") in STARTS_A_RUN


def _has_expired(first: Row) -> bool:
    """Tell from a chat's first row whether it has ever expired. An erasure counts only the rows since then."""
    if first.event_type == ERASED:
        return bool(first.payload.get("rows") != first.sequence_number - 1)
    return first.event_type == EXPIRED
