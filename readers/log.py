"""The reader: one tenant's view of the log, from Postgres alone."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self, Unpack

from turnlog.integrity.chain_walk import Verification
from turnlog.projections import BUILT_IN, ChatState, Entity, Projection, ProjectionError
from turnlog.projections.builtin.runs import UNKNOWN
from turnlog.projections.cost.price_file import PriceFile
from turnlog.projections.cost.report import Dimension, Report
from turnlog.projections.fields import mapping
from turnlog.projections.views.chat_state import join_states
from turnlog.readers.chat_reader import ChatReader
from turnlog.readers.following.polls import poll_entities, poll_event, poll_rows
from turnlog.readers.following.waiting import Poll, follow
from turnlog.readers.queries.activity import Activity, latest_chats
from turnlog.readers.queries.artifacts import Artifact, artifacts_of, digest_in
from turnlog.readers.queries.costs import Costs, costs_of
from turnlog.readers.queries.dead_letters import LetterCursor, dead_letter_pages
from turnlog.readers.queries.entities import Watch, live_entities
from turnlog.readers.queries.selection import ChatExtent, Filters, Selection, SessionCursor, SessionPage
from turnlog.readers.verification.anchors import Anchors
from turnlog.readers.verification.export import bundle_lines
from turnlog.readers.verification.verifier import Verifier, stored_manifest
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.runtime.postgres.wakeups import Wakeups
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import from_json
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import DEFAULT_TENANT, check_id


class EventLog(ChatReader):
    """Threads may share one. It connects when it is first used."""

    def __init__(
        self,
        tenant_id: str = DEFAULT_TENANT,
        *,
        database_url: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        check_id("tenant_id", tenant_id)
        self.tenant_id = tenant_id
        self.settings = (settings or Settings.load()).override(database_url=database_url)
        self._database = self._open_database()
        self._selection = Selection(self._database, tenant_id)
        self._wakeups = Wakeups(self.settings)

    def _open_database(self) -> Database:
        return Database(self.settings)

    def iterate(
        self,
        chat_id: str,
        after: int = 0,
        *,
        types: str | Collection[str] | None = None,
        until: int | None = None,
    ) -> Iterator[Row]:
        return chain.from_iterable(self._selection.chat_pages(chat_id, after, {"types": types}, until))

    def query(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> Iterator[Row]:
        """The rows that match, by chat and sequence number."""
        return islice(chain.from_iterable(self._selection.query_pages(filters)), limit)

    def count_by_type(self, chat_id: str | None = None, *, session_id: str | None = None) -> dict[str, int]:
        return self._selection.count_by_type({"chat_id": chat_id, "session_id": session_id})

    def session_page(self, session_id: str, after: SessionCursor | None = None, limit: int = PAGE_ROWS) -> SessionPage:
        """A session's rows across its chats, by event id."""
        return self._selection.session_page(session_id, after, limit)

    def session_chats(self, session_id: str) -> list[str]:
        """The chats that have a row of the session, in the order of those rows' times."""
        return self._selection.session_chats(session_id)

    def hydrate_session(self, session_id: str) -> ChatState:
        return join_states((chat_id, self.hydrate(chat_id)) for chat_id in self.session_chats(session_id))

    def session_report(self, session_id: str, *, prices: PriceFile = None) -> Report:
        """Over the whole of each of the session's chats."""
        chat_ids = self.session_chats(session_id)
        return self._report(session_id, chat_ids, self._status(chat_ids[-1]) if chat_ids else UNKNOWN, prices)

    def chats(self, after: str | None = None) -> Iterator[ChatExtent]:
        """By id."""
        return chain.from_iterable(self._selection.chats(after))

    def latest_chats(
        self,
        *,
        search: str | None = None,
        status: str | None = None,
        only_runs: bool = False,
        before: tuple[str, str] | None = None,
    ) -> Iterator[Activity]:
        """By last activity, as far as the projector has come. `search` is a part of the id."""
        return latest_chats(self._selection, search, status, only_runs, before)

    def forks(self, run_id: str) -> list[str]:
        forked = self.query(types="RunForked")
        return [
            row.chat_id
            for row in forked
            if row.chat_id and mapping(row.payload.get("forkedFrom")).get("runId") == run_id
        ]

    def last_sequence_number(self, chat_id: str) -> int:
        """0 for a chat with no rows."""
        return self._selection.last_sequence_number(chat_id)

    def dead_letters(self, *, unattributed: bool = False, after: LetterCursor | None = None) -> Iterator[DeadLetter]:
        """This tenant's, oldest first; or else the records from which no tenant could be read."""
        return chain.from_iterable(dead_letter_pages(self._database, "" if unattributed else self.tenant_id, after))

    def first_sequence_number(self, chat_id: str) -> int:
        """Above 1 if the chat begins with a tombstone; 0 if it has no rows."""
        return self._selection.first_sequence_number(chat_id)

    @property
    def has_checkpoints(self) -> bool:
        return self.settings.artifact_address() is not None

    @cached_property
    def _verifier(self) -> Verifier:
        anchors = Anchors(self.settings, self.tenant_id) if self.has_checkpoints else None
        return Verifier(self._selection, self.resolve, anchors)

    def verify(self, chat_id: str) -> Verification:
        check_id("chat_id", chat_id)
        return self._verifier.verify(chat_id)

    def verify_all(self) -> Iterator[Verification]:
        """Each chat that Postgres or a checkpoint knows; then, with no chat id, each damaged series of checkpoints."""
        return self._verifier.verify_all()

    def export(self, chat_id: str, *, timeout: float = 45) -> Iterator[bytes]:
        """The lines of a bundle with every row stored by now. It waits for a checkpoint to cover them."""
        return bundle_lines(self, chat_id, *self._verifier.proof_of(chat_id, timeout))

    @cached_property
    def _store(self) -> ArtifactStore:
        return ArtifactStore.of(self.settings)

    def resolve(self, row: Row) -> Row:
        return self._store.resolve(row) if row.offloaded else row

    def artifacts(self, chat_id: str) -> Iterator[Artifact]:
        return chain.from_iterable(artifacts_of(row, self._store) for row in self.iterate(chat_id) if row.offloaded)

    def artifact(self, chat_id: str, reference: str) -> bytes:
        """The JSON text of an offloaded value, checked against its hash."""
        check_id("chat_id", chat_id)
        return self._store.get((self.tenant_id, chat_id), digest_in(reference))

    def manifest(self, manifest_hash: str) -> dict[str, Any] | None:
        return from_json(text) if (text := self.manifest_text(manifest_hash)) else None

    def manifest_text(self, manifest_hash: str) -> str | None:
        row = stored_manifest(self._selection, manifest_hash)
        return self.resolve(row).payload_json if row else None

    def costs(
        self,
        by: Sequence[Dimension] = ("day", "model"),
        *,
        since: datetime | None = None,
        before: datetime | None = None,
        prices: PriceFile = None,
        chat_ids: Sequence[str] | None = None,
    ) -> Costs:
        """Across the tenant's runs."""
        return costs_of([self._selection], by, since, before, prices or self.settings.price_file, chat_ids)

    def entities(
        self,
        projection: Projection | str,
        *,
        chat_id: str | None = None,
        status: str | None = None,
        after: tuple[str, str] | None = None,
    ) -> Iterator[Entity]:
        """From the live table, by chat and key; `after` is such a pair."""
        found = self._live_projection(projection)
        return live_entities(self._selection, found, chat_id, status, after, lambda chat: self._rows_for([found], chat))

    def live(self, projection: Projection | str, chat_id: str) -> Any:
        """The state that `fold` gives, as far as the projector has come, without reading the rows."""
        entities = sorted(self.entities(projection, chat_id=chat_id), key=lambda each: each.first_sequence_number)
        return self.projection(projection).result({each.key: each.state for each in entities})

    def watch(
        self, projection: Projection | str, chat_id: str, after: int = 0, *, timeout: float | None = None
    ) -> Iterator[Entity]:
        """Each entity that has changed since row `after`, then each again whenever it changes."""
        return follow(self._wakeups, self._poll_entities(projection, chat_id, after), timeout)

    def _live_projection(self, projection: Projection | str) -> Projection:
        """An empty table must not pass for an empty result."""
        found = self.projection(projection)
        if found not in BUILT_IN and not self._database.fetch(
            "SELECT FROM turnlog_projections WHERE name = %s", [found.name]
        ):
            raise ProjectionError(
                f"no projector runs {found.name!r}; name its module in TURNLOG_PROJECTIONS, or use `fold`"
            )
        return found

    def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        return next(follow(self._wakeups, poll_event(self._selection, chat_id, event_id, timeout), timeout))

    def tail(
        self,
        chat_id: str,
        after: int = 0,
        *,
        types: str | Collection[str] | None = None,
        timeout: float | None = None,
    ) -> Iterator[Row]:
        """The stored rows, then each new one. Raises TimeoutError after `timeout` seconds without a row."""
        return follow(self._wakeups, poll_rows(self._selection, chat_id, after, types), timeout)

    def _poll_entities(self, projection: Projection | str, chat_id: str, after: int) -> Poll[Entity]:
        found = self.projection(projection)
        return poll_entities(
            Watch(found, chat_id, after),
            lambda seen: self._rows_for([found], chat_id, seen, self.last_sequence_number(chat_id)),
        )

    def close(self) -> None:
        self._wakeups.close()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
