"""Erasing chats, users, sessions and tenants."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import NamedTuple, Self

from turnlog.operations.cluster.catching_up import Workers
from turnlog.operations.removal.archive import Archives
from turnlog.operations.removal.copies import LETTERS_OF_NO_CHAT, SUB_RUN, Copy, exports_of, reach_of
from turnlog.operations.removal.subjects import Holdings, Subject, holdings_of, reminders_of
from turnlog.producers import EventLogWriter
from turnlog.readers import EventLog
from turnlog.runtime import Settings, kafka
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database, Queryable
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.runtime.postgres.sight import LOG, require_tenant
from turnlog.runtime.postgres.tables import held_rows
from turnlog.runtime.postgres.tables.lake import LakePromise, lake_promise
from turnlog.runtime.postgres.tables.stale_chats import is_queued
from turnlog.schemas import Event, Row, TurnlogError
from turnlog.schemas.indexes import SEARCH_REMOVALS, USAGE_REMOVALS
from turnlog.schemas.records.event import NO_CHAT, request_event
from turnlog.schemas.records.removal import ERASED, MAX_LISTED_IDS, Part, RemovalRequest
from turnlog.schemas.times import now_us, to_datetime

# A topic that keeps its records this long, over a thousand years, keeps them for ever.
_FOR_EVER_MS = 2**45
_CATCH_UP_S = 10
_REMOVALS = (SEARCH_REMOVALS, USAGE_REMOVALS)

# Without a store, no sink marks a removal as clean. It is so all the same, unless one of its rows had an artifact.
_IS_CLEAN = f"""
    SELECT FROM turnlog_removals AS removal WHERE (tenant_id, chat_id) = (%s, %s) AND (is_closed OR removed_at >= %s)
        AND (pending_artifacts IS NULL OR (%s AND pending_artifacts = '{{}}' AND NOT {log_table.HAS_WHOLE_ROWS}))
"""


class Erasure(NamedTuple):
    """What an erasure has removed, and what it has not."""

    tombstones: list[Row]
    """There is one for each erased chat. That of the chat that was named comes first."""
    copies: list[Copy]
    """The chats and exports that still hold, or may hold, some of the data."""
    chatless_rows: int = 0
    """The number of a user's or a session's events that went although they belonged to no chat."""

    @property
    def is_complete(self) -> bool:
        """Whether no copy is left."""
        return not self.copies

    @property
    def rows(self) -> int:
        """The number of rows that went, in all of the chats and beside them."""
        return self.chatless_rows + sum(int(tombstone.payload["rows"]) for tombstone in self.tombstones)

    def as_json(self) -> dict[str, object]:
        """Return the outcome for a user or a session, as the command line and the HTTP API show it."""
        chat_ids = [tombstone.chat_id for tombstone in self.tombstones]
        return {"chats": len(chat_ids), "rows": self.rows, "chatIds": chat_ids} | self.copies_as_json()

    def copies_as_json(self) -> dict[str, object]:
        """Return the fields `complete` and `copies`, as the command line and the HTTP API show them."""
        return {"complete": self.is_complete, "copies": [copy.as_json() for copy in self.copies]}


class Preview(NamedTuple):
    """What an erasure would remove, and what it would not."""

    chat_ids: list[str]
    rows: int
    copies: list[Copy]

    def as_json(self) -> dict[str, object]:
        """Return the fields as the command line and the HTTP API show them."""
        figures = {"chats": len(self.chat_ids), "rows": self.rows, "chatIds": self.chat_ids}
        return {"dryRun": True, **figures, "copies": [copy.as_json() for copy in self.copies]}


class ChatErasure:
    """The requests that erase a chat, or a subject's holdings, with the sub-runs. `with_copies` adds the copies.

    Send each of the `rounds` once Kafka has the one before it, and call `finish` once all are clean. A chat so goes
    only after those that were found through it, and an erasure that broke off finds the rest when it is repeated.
    """

    def __init__(
        self, log: EventLog, database: Queryable, target: str | Holdings, by: str, *, with_copies: bool
    ) -> None:
        self._log = log
        self._database = database
        self._held = Holdings([target], [], []) if isinstance(target, str) else target
        self._with_copies = with_copies
        self._reach = reach_of(log, database, self._held.chat_ids, self._held.copies)
        others = self._reach.own_rounds[1:]
        left = {copy.chat_id: copy.kind for copy in self._reach.copies[:MAX_LISTED_IDS] if copy.chat_id}
        if with_copies:
            others += self._reach.copy_rounds
            left = {}
        self.rounds = [[erasure_request(log, each, by) for each in chat_ids] for chat_ids in reversed(others)]
        self.rounds.append([erasure_request(log, chat_id, by, left) for chat_id in self._held.chat_ids])
        self.chat_ids = [request.chat_id for request in self.requests]
        """The chats that go, beginning with those that were named."""
        if parts := self._parts():
            self.rounds.insert(0, [part_request(log.tenant_id, part, by) for part in parts])
        if reminders := self._reminders():
            self.rounds.insert(0, reminders)
        if outdated := _parts_of(self._held.reminder_ids):
            self.rounds.append([part_request(log.tenant_id, part, by) for part in outdated])

    @property
    def requests(self) -> list[Event]:
        """The requests for removal in all rounds, beginning with those of the last."""
        return [event for events in reversed(self.rounds) for event in events if event.event_type == ERASED]

    def preview(self) -> Preview:
        """Return what would go, and which copies would be left, if the requests were sent."""
        rows = len(self._held.event_ids)
        for chat_id in self.chat_ids:
            if first := self._log.first_sequence_number(chat_id):
                rows += self._log.last_sequence_number(chat_id) - first + 1
        copies = [] if self._with_copies else self._reach.copies + self._letters_left() + self._exports(delete=False)
        return Preview(self.chat_ids, rows, copies)

    def finish(self) -> Erasure:
        """Delete the exports if copies are to go, and return the outcome. It names what was made meanwhile too."""
        now = reach_of(self._log, self._database, self._held.chat_ids)
        new_sub_runs = set(chain.from_iterable(now.own_rounds)).difference(self.chat_ids)
        copies = [Copy(SUB_RUN, chat_id) for chat_id in sorted(new_sub_runs)]
        copies += now.copies if self._with_copies else dict.fromkeys(self._reach.copies + now.copies)
        copies += self._letters_left() + self._exports(delete=self._with_copies)
        tombstones = [next(self._log.iterate(chat_id)) for chat_id in self.chat_ids]
        return Erasure(tombstones, copies, len(self._held.event_ids))

    def _parts(self) -> list[Part]:
        parts = _parts_of(self._held.event_ids)
        if self._with_copies and LETTERS_OF_NO_CHAT in self._held.copies:
            parts.append(Part(letters_until_us=now_us()))
        return parts

    def _reminders(self) -> list[Event]:
        """Return the events that lead a subject's next erasure to the copies that this one leaves."""
        if self._held.subject is None or self._with_copies:
            return []
        return list(reminders_of(self._log, self._held.subject, self._exports(delete=False) + self._reach.copies))

    def _letters_left(self) -> list[Copy]:
        return [LETTERS_OF_NO_CHAT] if LETTERS_OF_NO_CHAT in self._held.copies and not self._with_copies else []

    def _exports(self, *, delete: bool) -> list[Copy]:
        archives = Archives(self._database, self._log.tenant_id)
        reach = self._reach
        return exports_of(archives, reach.chat_ids, self._held.subject, delete=delete, are_expected=reach.has_expired)


def _parts_of(event_ids: Sequence[str]) -> list[Part]:
    starts = range(0, len(event_ids), MAX_LISTED_IDS)
    return [Part(event_ids=list(event_ids[start : start + MAX_LISTED_IDS])) for start in starts]


def part_request(tenant_id: str, part: Part, by: str) -> Event:
    """Return the event that asks for some of what belongs to no chat to be erased."""
    return request_event(tenant_id, NO_CHAT, ERASED, RemovalRequest(by, chatless_rows=len(part.event_ids), part=part))


def erasure_request(log: EventLog, chat_id: str, by: str, copies: dict[str, str] | None = None) -> Event:
    """Return the event that asks for a chat to be erased. The tombstone keeps `by`, who asks, and the `copies` left."""
    removed_before = max(log.first_sequence_number(chat_id) - 1, 0)
    return request_event(log.tenant_id, chat_id, ERASED, RemovalRequest(by, removed_before, copies=copies or {}))


def is_clean(database: Queryable, settings: Settings, request: Event) -> bool:
    """Return whether the request, or an erasure before it, has been carried out in Postgres and the artifact store."""
    has_no_store = not settings.artifact_address()
    requested_at = to_datetime(request.created_at_us)
    if not database.fetch(_IS_CLEAN, [request.tenant_id, request.chat_id, requested_at, has_no_store]):
        return False
    return not any(is_queued(database, kind, request.tenant_id, request.chat_id) for kind in _REMOVALS)


def kafka_forgets_by(settings: Settings, database: Queryable) -> datetime | None:
    """Return when Kafka will have dropped its last copy of what is erased now, or None if a topic names no limit."""
    admin = kafka.admin(settings)
    longest_ms = 0
    for (name,) in database.fetch("SELECT name FROM turnlog_topics"):
        config = kafka.topic_config(admin, name)
        limit = "max.compaction.lag.ms" if config.get("cleanup.policy") == "compact" else "retention.ms"
        kept_ms = int(config.get(limit, -1))
        if kept_ms < 0 or kept_ms >= _FOR_EVER_MS or "segment.ms" not in config:
            return None
        longest_ms = max(longest_ms, kept_ms + int(config["segment.ms"]))  # Kafka drops whole segments
    return datetime.now(UTC) + timedelta(milliseconds=longest_ms)


class Eraser:
    """Sends one tenant's requests for removal, and waits until they are carried out.

    Use it in a `with` block. Each wait raises TurnlogError after `timeout_s` seconds.
    """

    def __init__(self, settings: Settings, tenant_id: str, timeout_s: float = 120) -> None:
        self.log = EventLog(tenant_id, settings=settings)
        self._settings = settings
        self._timeout_s = timeout_s
        self.database = Database(settings)
        self.workers = Workers(settings, self.database, timeout_s)
        # No spool: an erasure must not happen some time after it has been reported as failed.
        self._writer = EventLogWriter(tenant_id, settings=settings.override(spool_max_bytes=0))

    def erase_chat(self, chat_id: str, by: str, *, with_copies: bool = False) -> Erasure:
        """Erase a chat and its sub-runs, and return once Postgres and the artifact store are clean of them.

        The result names the forks, later traces and exports that hold copies. `with_copies` erases those too.
        Raises TurnlogError if the tenant has no such chat, even after the workers have caught up.
        """
        if log_table.chat_has_data(self.database, self.log.tenant_id, chat_id):
            # A copy may be on its way, but a partition that has stopped must not prevent the erasure.
            with suppress(TurnlogError):
                Workers(self._settings, self.database, min(self._timeout_s, _CATCH_UP_S)).await_stored()
        else:
            self.workers.await_stored()
            if not log_table.chat_has_data(self.database, self.log.tenant_id, chat_id):
                raise TurnlogError(f"the tenant {self.log.tenant_id!r} has no chat {chat_id!r}")
        return self._finish(ChatErasure(self.log, self.database, chat_id, by, with_copies=with_copies))

    def erase_user(self, user_id: str, by: str, *, with_copies: bool = False) -> Erasure:
        """Do as `erase_chat` does for each chat that has ever been labelled with the user, of which there may be none.

        The user's events of no chat go too. Other chats in which the user was an actor count as copies.
        """
        return self.erase_subject(Subject("user", user_id), by, with_copies=with_copies)

    def erase_session(self, session_id: str, by: str, *, with_copies: bool = False) -> Erasure:
        """Do as `erase_user` does for each chat that has a row of the session."""
        return self.erase_subject(Subject("session", session_id), by, with_copies=with_copies)

    def erase_subject(self, subject: Subject, by: str, *, with_copies: bool = False) -> Erasure:
        """Erase a user or a session."""
        return self._finish(self._erasure_of(subject, by, with_copies=with_copies))

    def preview(self, subject: Subject, *, with_copies: bool = False) -> Preview:
        """Return what `erase_subject` would erase and leave. This changes nothing."""
        return self._erasure_of(subject, "nobody", with_copies=with_copies).preview()

    def _erasure_of(self, subject: Subject, by: str, *, with_copies: bool) -> ChatErasure:
        require_tenant(self.database, self.log.tenant_id, LOG, "turnlog_dead_letters")
        self.workers.await_stored()  # A label that is still on its way would be missed.
        holdings = holdings_of(self.log, self.database, subject)
        return ChatErasure(self.log, self.database, holdings, by, with_copies=with_copies)

    def _finish(self, erasure: ChatErasure) -> Erasure:
        for requests in erasure.rounds:
            self.send(requests)
        for request in erasure.requests:
            self.await_clean(request)
        return erasure.finish()

    def erase_tenant(self, by: str, *, with_copies: bool = False) -> Erasure:
        """Erase every open chat, and then the events that belong to no chat. `with_copies` deletes the exports too."""
        self.workers.await_stored()
        chat_ids = log_table.open_chats(self.database, self.log.tenant_id)
        tombstones = []
        for start in range(0, len(chat_ids), PAGE_ROWS):
            page = chat_ids[start : start + PAGE_ROWS]
            self._carry_out([erasure_request(self.log, chat_id, by) for chat_id in page])
            tombstones += [next(self.log.iterate(chat_id)) for chat_id in page]
        chatless_rows = log_table.count_chatless_rows(self.database, self.log.tenant_id)
        request = RemovalRequest(by, chatless_rows=chatless_rows)
        self._carry_out([request_event(self.log.tenant_id, NO_CHAT, ERASED, request)])
        archives = Archives(self.database, self.log.tenant_id)
        return Erasure(tombstones, exports_of(archives, None, delete=with_copies))

    def erase_dead_letters(self, by: str, *, unattributed: bool = False) -> int:
        """Erase the tenant's dead letters that name no chat, or those that name no tenant, and return their number."""
        self.workers.await_stored()
        query = "SELECT count(*) FROM turnlog_dead_letters WHERE (tenant_id, chat_id) = (%s, '')"
        [(count,)] = self.database.fetch(query, ["" if unattributed else self.log.tenant_id])
        self.erase_part(Part(letters_until_us=now_us(), unattributed=unattributed), by)
        return int(count)

    def erase_part(self, part: Part, by: str) -> None:
        """Erase some of what belongs to no chat, and wait until that is done."""
        request = part_request(self.log.tenant_id, part, by)
        self.send([request])
        self.workers.await_stored()
        if not part.unattributed:  # What has no tenant has no artifacts.
            self.await_clean(request)

    def send(self, requests: list[Event]) -> None:
        """Send the requests, and wait until Kafka has them. Raises TurnlogError if it does not take them."""
        for request in requests:
            self._writer.send(request)
        result = self._writer.flush(self._timeout_s)
        if not result:
            raise TurnlogError(f"Kafka has not taken the request ({result.problem}); run the command again")

    def _carry_out(self, requests: list[Event]) -> None:
        self.send(requests)
        for request in requests:
            self.await_clean(request)

    def await_clean(self, request: Event) -> None:
        """Wait until the sink has carried out a request in Postgres and in the artifact store."""
        awaited = (
            "the indexer or the sink, which needs the artifact store too (see its log), "
            "and will still carry the request out"
        )
        self.workers.wait(lambda: self._is_clean(request), awaited)

    def _is_clean(self, request: Event) -> bool:
        if is_clean(self.database, self._settings, request):
            return True
        if held_rows.first_number(self.database, (request.tenant_id, request.chat_id)) is not None:
            raise TurnlogError(f"the removal of chat {request.chat_id!r} has to wait: {held_rows.SET_ASIDE}")
        return False

    def kafka_forgets_by(self) -> datetime | None:
        """Return when Kafka will have dropped its last copy of what is erased now, or None if it never will."""
        return kafka_forgets_by(self._settings, self.database)

    def lake_promise(self) -> LakePromise | None:
        """Return when the lake will have deleted its last copy of what is erased now, or None if there is no lake."""
        return lake_promise(self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close(timeout=1)
        self.database.close()
        self.log.close()
