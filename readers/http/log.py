"""The reader for a process that has a key and the server's address, and no access to Postgres."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from functools import partial
from typing import Self

import msgspec

from turnlog.integrity.chain_walk import Verification
from turnlog.projections import Entity, Projection
from turnlog.readers.chat_reader import ChatReader, EventRejectedError
from turnlog.readers.following.changes import EntityChanges
from turnlog.readers.following.patience import Deadline, Patience
from turnlog.readers.http.routes import Routes
from turnlog.runtime import Settings
from turnlog.runtime.http.client import RequestRefusedError
from turnlog.runtime.http.messages import KEYS_TENANT, MAX_WANTED_IDS, EventOutcome, Page, WantedEvents
from turnlog.runtime.http.refusals import refusal_of
from turnlog.schemas import Row
from turnlog.schemas.limits import MAX_SEQUENCE_NUMBER
from turnlog.schemas.payloads.offloading import ArtifactError, checked, join
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import NO_CHAT, check_id, is_id, record_key

_VERIFY_S = 600
_BAD_ARTIFACT = 409


class HttpLog(ChatReader):
    """Reads the chats of a key's tenant through the server. Its methods give what those of `EventLog` give.

    It has the reads of one chat or session, and not the lists, the search or the other questions across chats.

    `url` and `key` default to the settings TURNLOG_URL and TURNLOG_API_KEY. The log connects when it is first used; end
    it with `close` or a `with` block. Threads may share one, and it works on both sides of a fork. Folds and reports
    run in this process, with its own projections and prices.

    Every read raises ServerUnavailableError, which is a DatabaseUnavailableError, if the server or what it needs is
    away; KeyRefusedError if the key is unknown or may not read; and InvalidEventError for a malformed id. It waits out
    the rate limit for up to 30 s. A method that yields may not raise until it is iterated.
    """

    def __init__(self, url: str | None = None, key: str | None = None, *, settings: Settings | None = None) -> None:
        self.settings = (settings or Settings.load()).override(url=url, api_key=key)
        self._routes = Routes(self.settings)

    @property
    def tenant_id(self) -> str:  # type: ignore[override]
        """The key's tenant, for which the server is asked once."""
        return self._routes.tenant_id()

    def iterate(
        self, chat_id: str, after: int = 0, *, types: str | Collection[str] | None = None, until: int | None = None
    ) -> Iterator[Row]:
        """Yield the chat's rows in order, after the sequence number `after`, up to and including `until`.

        `types` is an event type or several, and keeps only their rows. An unknown chat has no rows. Rows are fetched
        a page at a time, with references in place of offloaded values; see `resolve`.
        """
        check_id("chat_id", chat_id)
        selection = {"chat": chat_id, "after": _in_range(after), "until": _in_range(until), "type": _listed(types)}
        return self._routes.items("rows", Page[Row], selection)

    def iterate_back(
        self, chat_id: str, before: int | None = None, *, types: str | Collection[str] | None = None
    ) -> Iterator[Row]:
        """Yield the chat's rows newest first, from its head or from the row before the sequence number `before`.

        `types` is as for `iterate`. The first page is small, and later ones grow.
        """
        check_id("chat_id", chat_id)
        selection = {"chat": chat_id, "before": _in_range(before), "type": _listed(types)}
        return self._routes.items_back("rows-back", Page[Row], selection)

    def iterate_by_id(self, chat_id: str, start: str, stop: str) -> Iterator[Row]:
        """Yield the chat's rows whose event ids are at least `start` and below `stop`, the greatest id first."""
        check_id("chat_id", chat_id)
        check_id("start", start)
        check_id("stop", stop)
        return self._routes.items_back("rows-by-id", Page[Row], {"chat": chat_id, "start": start, "before": stop})

    def find_events(self, chat_id: str, event_ids: Collection[str]) -> list[Row]:
        """Return the chat's rows that have these event ids, in any order. An id without a row is left out."""
        check_id("chat_id", chat_id)
        ids = sorted({each for each in event_ids if is_id(each)})
        rows: list[Row] = []
        start = 0
        while batch := ids[start : start + MAX_WANTED_IDS]:
            page = self._routes.get("lookups", Page[Row], {}, body=WantedEvents(chat_id, batch))
            rows += page.items
            last_id = batch[-1] if page.next is None else str(page.next)
            start = bisect_right(ids, last_id)
        return rows

    def chat_ids(self) -> Iterator[str]:
        """Yield the ids of the tenant's chats, in order."""
        return self._routes.items("chat-ids", Page[str], {})

    def last_sequence_number(self, chat_id: str) -> int:
        """Return the sequence number of the chat's last row, or 0 if it has no rows."""
        check_id("chat_id", chat_id)
        return self._routes.get("head", int, {"chat": chat_id})

    def session_chats(self, session_id: str) -> list[str]:
        """Return the ids of the chats that have a row of the session, by the time of the earliest such row."""
        check_id("session_id", session_id)
        chat_ids = self._routes.items("session-chats", Page[str], {"session": session_id})
        return list(dict.fromkeys(chat_ids))  # a chat that joins between two pages can repeat another

    def _call_rows(self, chat_id: str, *, spans: bool) -> Iterator[Row]:
        check_id("chat_id", chat_id)
        return self._routes.items("spans" if spans else "calls", Page[Row], {"chat": chat_id})

    def _billed_chats(self, session_id: str) -> list[str]:
        check_id("session_id", session_id)
        return list(dict.fromkeys(self._routes.items("billed-chats", Page[str], {"session": session_id})))

    def due_runs(self, agents: Collection[str]) -> list[Entity]:
        """Return the schedules of these agents' runs that a worker should take up now, the longest due first."""
        return list(self._routes.items("due-runs", Page[Entity], {"agent": list(agents)}))

    def dead_letters(self) -> Iterator[DeadLetter]:
        """Yield the tenant's dead letters, oldest first."""
        return self._routes.items("dead-letters", Page[DeadLetter], {})

    def verify(self, chat_id: str) -> Verification:
        """Have the server check the chat against its hash chain, its artifacts and the signed checkpoints."""
        check_id("chat_id", chat_id)
        return self._routes.get("verification", Verification, {"chat": chat_id}, timeout_s=_VERIFY_S)

    def resolve(self, row: Row) -> Row:
        """Return the row with its offloaded values back in the payload, each checked against its hash.

        It raises ArtifactError if a value is missing or altered. A row without offloaded values is returned as it is.
        """
        if not row.offloaded:
            return row
        payload_json = join(row.payload_json, row.offloaded, partial(self._artifact, row.chat_id))
        return msgspec.structs.replace(row, payload_json=payload_json, offloaded=None)

    def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        """Return the row with that event id, once it is stored. `chat_id` is None for an event without a chat.

        It raises EventRejectedError if the event became a dead letter, RequestRefusedError if the server has refused it
        from a writer of this process, and TimeoutError after `timeout` seconds; None waits for ever. It waits through
        a restart of a server that it has reached before, and raises TurnlogError if the log is closed.
        """
        check_id("event_id", event_id)
        if chat_id:
            check_id("chat_id", chat_id)
        patience = Patience(f"event {event_id!r} of chat {chat_id or NO_CHAT!r}", timeout)
        awaited = {"chat": chat_id or None, "id": event_id}
        for outcome in self._routes.polls("outcome", EventOutcome, awaited, patience, Deadline(timeout)):
            if outcome.row:
                return outcome.row
            if outcome.letter:
                raise EventRejectedError(outcome.letter)
            for tenant_id in (self.tenant_id, KEYS_TENANT):
                if reason := refusal_of(self._routes.url, record_key(tenant_id, chat_id or NO_CHAT), event_id):
                    raise RequestRefusedError(f"event {event_id!r} was not written: {reason}")
        raise patience.timeout_error()

    def tail(
        self, chat_id: str, after: int = 0, *, types: str | Collection[str] | None = None, timeout: float | None = None
    ) -> Iterator[Row]:
        """Yield the chat's stored rows after the sequence number `after`, then each new one, with no gap or repeat.

        The chat need not exist yet. `types` keeps only the rows of those event types. It raises TimeoutError after
        `timeout` seconds without a row, and otherwise waits and raises as `wait_for` does.
        """
        patience = Patience(f"a new row of chat {chat_id!r}", timeout)
        while True:
            page = self._next_rows(chat_id, after, types, patience, Deadline(timeout))
            after = page.items[-1].sequence_number
            yield from page.items

    def watch(
        self, projection: Projection | str, chat_id: str, after: int = 0, *, timeout: float | None = None
    ) -> Iterator[Entity]:
        """Yield each entity that has changed since the row `after`, then each again whenever it changes.

        Changes that arrive together come as one. To resume, pass the last entity's `sequence_number` as `after`. It
        waits and raises as `tail` does, and raises what `fold` raises.
        """
        changes = EntityChanges(self.projection(projection), after, self.resolve)
        patience = Patience(f"a change in chat {chat_id!r}", timeout)
        position = 0
        for row in self.iterate(chat_id):
            changes.fold([row], is_behind=True)
            position = row.sequence_number
        entities = changes.fold([], is_behind=False)
        while True:
            yield from entities
            entities = []
            deadline = Deadline(timeout)
            while not entities:
                page = self._next_rows(chat_id, position, None, patience, deadline)
                position = page.items[-1].sequence_number
                entities = changes.fold(page.items, is_behind=False)

    def close(self) -> None:
        """Close the log's connections. A wait that is under way raises TurnlogError within a few seconds."""
        self._routes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _artifact(self, chat_id: str | None, digest: str) -> bytes:
        try:
            return checked(self._routes.fetch("artifact", {"chat": chat_id, "digest": digest}), digest)
        except RequestRefusedError as error:
            if error.status == _BAD_ARTIFACT:
                raise ArtifactError(str(error)) from None
            raise

    def _next_rows(
        self, chat_id: str, after: int, types: str | Collection[str] | None, patience: Patience, deadline: Deadline
    ) -> Page[Row]:
        """Return a page of at least one row, or raise TimeoutError at the deadline."""
        check_id("chat_id", chat_id)
        selection = {"chat": chat_id, "after": _in_range(after), "type": _listed(types)}
        for page in self._routes.polls("tail", Page[Row], selection, patience, deadline):
            if page.items:
                return page
        raise patience.timeout_error()


def _in_range(sequence_number: int | None) -> int | None:
    if sequence_number is None:
        return None
    return min(max(sequence_number, 0), MAX_SEQUENCE_NUMBER)


def _listed(types: str | Collection[str] | None) -> list[str] | None:
    if types is None:
        return None
    given = [types] if isinstance(types, str) else types
    # A query cannot hold an empty list, so that becomes the empty type, which no row has.
    return [each for each in given if is_id(each)] or [""]
