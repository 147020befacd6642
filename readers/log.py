"""The reader: one tenant's view of the log in Postgres."""

import weakref
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, Self, Unpack

from turnlog.integrity.chain_walk import Verification
from turnlog.projections import BUILT_IN, Entity, Projection, ProjectionError
from turnlog.projections.fields import mapping
from turnlog.projections.traces.projection import TraceProjection
from turnlog.readers.following.changes import EntityChanges
from turnlog.readers.following.event_wait import EventWait
from turnlog.readers.following.feed import Feed
from turnlog.readers.following.follower import Follower
from turnlog.readers.following.patience import Patience
from turnlog.readers.following.subscription import Subscription, rows_as_they_are
from turnlog.readers.queries.activity import Activity
from turnlog.readers.queries.artifacts import Artifact, artifacts_of, digest_in
from turnlog.readers.queries.call_rows import CallRows, billed_chats
from turnlog.readers.queries.dead_letters import LetterCursor, dead_letter_pages
from turnlog.readers.queries.entities import live_entities
from turnlog.readers.queries.schedule import due_runs
from turnlog.readers.queries.selection import ChatExtent, Filters, Selection, SessionCursor, SessionPage
from turnlog.readers.queries.trace_entities import entities_with_traces
from turnlog.readers.questions.chats import ChatQuestions
from turnlog.readers.questions.outcomes import OutcomeQuestions
from turnlog.readers.questions.search import SearchQuestions
from turnlog.readers.questions.usage import UsageQuestions
from turnlog.readers.verification.anchors import Anchors
from turnlog.readers.verification.export import bundle_lines
from turnlog.readers.verification.verifier import Verifier, stored_manifest
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import LazyStore
from turnlog.runtime.postgres.connections import Database, Queryable
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.runtime.postgres.sight import TenantSight
from turnlog.schemas import Row
from turnlog.schemas.payloads.json_text import from_json
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import DEFAULT_TENANT, check_id
from turnlog.schemas.times import now_us, to_iso


class EventLog(ChatQuestions, SearchQuestions, OutcomeQuestions, UsageQuestions):
    """Reads one tenant's rows from Postgres, and needs no Kafka. Threads may share one.

    `settings` default to the environment's, and `database_url` overrides their address. The log connects when it is
    first used; end it with `close` or a `with` block. Given a `database`, it runs its queries there instead, and leaves
    closing that to the caller.

    Every read raises DatabaseUnavailableError if Postgres cannot be reached, NotMigratedError if it lacks turnlog's
    tables, QueryTimeoutError if Postgres cancels it for taking too long, HiddenRowsError if the login may not see the
    tenant, and InvalidEventError for a malformed id. A method that yields may not raise until it is iterated.
    """

    def __init__(
        self,
        tenant_id: str = DEFAULT_TENANT,
        *,
        database_url: str | None = None,
        settings: Settings | None = None,
        database: Queryable | None = None,
    ) -> None:
        check_id("tenant_id", tenant_id)
        self.tenant_id = tenant_id
        self.settings = (settings or Settings.load()).override(database_url=database_url)
        self._own_database = Database(self.settings)
        self._store = LazyStore(self.settings)
        self._database = TenantSight(self._own_database, tenant_id) if database is None else database
        self._selection = Selection(self._database, tenant_id)
        self._feed = Feed(self.settings, self._database)
        # A subscription may outlive a log that is dropped without `close`, and it holds the selection.
        weakref.finalize(self._selection, self._feed.abandon).atexit = False

    def iterate(
        self,
        chat_id: str,
        after: int = 0,
        *,
        types: str | Collection[str] | None = None,
        until: int | None = None,
    ) -> Iterator[Row]:
        """Yield the chat's rows in order, after the sequence number `after`, up to and including `until`.

        `types` is an event type or several, and keeps only their rows. An unknown chat has no rows. Rows are fetched
        a page at a time, with references in place of offloaded values; see `resolve`.
        """
        return chain.from_iterable(self._selection.chat_pages(chat_id, after, {"types": types}, until))

    def iterate_back(
        self, chat_id: str, before: int | None = None, *, types: str | Collection[str] | None = None
    ) -> Iterator[Row]:
        """Yield the chat's rows newest first, from its head or from the row before the sequence number `before`.

        `types` is as for `iterate`. The first page is small, and later ones grow, so the newest rows cost the same in
        a chat of any length.
        """
        return chain.from_iterable(self._selection.chat_pages_back(chat_id, before, {"types": types}))

    def iterate_by_id(self, chat_id: str, start: str, stop: str) -> Iterator[Row]:
        """Yield the chat's rows whose event ids are at least `start` and below `stop`, the greatest id first.

        Ids compare by code point. Pages grow as those of `iterate_back` do.
        """
        return chain.from_iterable(self._selection.chat_pages_by_id(chat_id, start, stop))

    def find_events(self, chat_id: str, event_ids: Collection[str]) -> list[Row]:
        """Return the chat's rows that have these event ids, in any order. An id without a row is left out."""
        return list(chain.from_iterable(self._selection.event_pages(chat_id, event_ids)))

    def chat_ids(self) -> Iterator[str]:
        """Yield the ids of the tenant's chats, in order."""
        return (chat.chat_id for chat in self.chats())

    def query(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> Iterator[Row]:
        """Yield up to `limit` rows that match every filter, by chat and sequence number, then the rows without a chat.

        `Filters` lists the filters, and any other raises TypeError. `since` is inclusive and `before` is not. Without a
        `chat_id` or a `session_id`, the query scans the tenant's rows.
        """
        return islice(chain.from_iterable(self._selection.query_pages(filters)), limit)

    def count_by_type(self, chat_id: str | None = None, *, session_id: str | None = None) -> dict[str, int]:
        """Return the number of rows of each event type in the chat, in the session, or else in the whole tenant."""
        return self._selection.count_by_type({"chat_id": chat_id, "session_id": session_id})

    def session_page(self, session_id: str, after: SessionCursor | None = None, limit: int = PAGE_ROWS) -> SessionPage:
        """Return up to `limit` of a session's `rows` by event id, and the `cursor` to pass as `after` for the next.

        Events can be stored out of the order of their ids, so follow a live chat with `tail` instead.
        """
        return self._selection.session_page(session_id, after, limit)

    def session_chats(self, session_id: str) -> list[str]:
        """Return the ids of the chats that have a row of the session, by the time of the earliest such row."""
        return self._selection.session_chats(session_id)

    def chats(self, after: str | None = None) -> Iterator[ChatExtent]:
        """Yield each chat's id, length, first and last time and status, by id, starting after the chat id `after`."""
        return chain.from_iterable(self._selection.chats(after))

    def latest_chats(
        self,
        *,
        search: str | None = None,
        status: str | None = None,
        only_runs: bool = False,
        before: tuple[str, str] | None = None,
    ) -> Iterator[Activity]:
        """Do as `find_chats` does with three of its filters. Here `before` is what it calls `after`."""
        return self.find_chats(search=search, status=status or None, only_runs=only_runs, after=before)

    def forks(self, run_id: str) -> list[str]:
        """Return the ids of the runs that were forked from the run."""
        forked = self.query(types="RunForked")
        return [
            row.chat_id
            for row in forked
            if row.chat_id and mapping(row.payload.get("forkedFrom")).get("runId") == run_id
        ]

    def due_runs(self, agents: Collection[str]) -> list[Entity]:
        """Return the `schedule` entities of these agents' runs that a worker should take up now, the longest due first.

        They come from the live table, as far as the projector has come.
        """
        return due_runs(self._selection, agents, to_iso(now_us()))

    def last_sequence_number(self, chat_id: str) -> int:
        """Return the sequence number of the chat's last row, or 0 if it has no rows."""
        return self._selection.last_sequence_number(chat_id)

    def dead_letters(self, *, unattributed: bool = False, after: LetterCursor | None = None) -> Iterator[DeadLetter]:
        """Yield the tenant's dead letters, oldest first, starting after the cursor `after`.

        With `unattributed`, it yields those of the records from which no tenant could be read instead.
        """
        tenant_id = "" if unattributed else self.tenant_id
        return chain.from_iterable(dead_letter_pages(self._database, tenant_id, after))

    def first_sequence_number(self, chat_id: str) -> int:
        """Return the sequence number of the chat's first row: above 1 if that is a tombstone, and 0 if it has none."""
        return self._selection.first_sequence_number(chat_id)

    @property
    def has_checkpoints(self) -> bool:
        """Whether an artifact store is configured, in which `verify` can look for signed checkpoints."""
        return self.settings.artifact_address() is not None

    @cached_property
    def _verifier(self) -> Verifier:
        anchors = Anchors(self.settings, self.tenant_id) if self.has_checkpoints else None
        return Verifier(self._selection, self.resolve, anchors)

    def verify(self, chat_id: str) -> Verification:
        """Check the chat against its hash chain, its artifacts and the signed checkpoints.

        The result has `ok`, the number of good `rows`, their `head_hash` and the first `damage`. Damage is returned and
        never raised. It raises StoreUnavailableError if the artifact store cannot be reached.
        """
        check_id("chat_id", chat_id)
        return self._verifier.verify(chat_id)

    def verify_all(self) -> Iterator[Verification]:
        """Yield what `verify` returns for each chat that Postgres or a checkpoint knows.

        A result with an empty chat id follows for each damaged series of checkpoints, and for the `warnings` if there
        is no chat to carry them.
        """
        return self._verifier.verify_all()

    def export(self, chat_id: str, *, timeout: float = 45) -> Iterator[bytes]:
        """Yield the lines of a bundle, which `verify_bundle` can check offline, with every row stored by now.

        It waits up to `timeout` seconds for a checkpoint to cover the rows. It raises BundleError if none does, if the
        chat does not verify, or if no artifact store is configured.
        """
        return bundle_lines(self, chat_id, self._verifier.proof_of(chat_id, timeout))

    def resolve(self, row: Row) -> Row:
        """Return the row with its offloaded values back in the payload, each checked against its hash.

        It raises ArtifactError if a value is missing or altered, StoreUnavailableError if the artifact store cannot be
        reached, and SettingsError if none is configured. A row without offloaded values is returned as it is.
        """
        return self._store.resolve(row)

    def artifacts(self, chat_id: str) -> Iterator[Artifact]:
        """Yield each offloaded value's reference, row, path in the payload, and size, which is None if it is lost."""
        rows = (row for row in self.iterate(chat_id) if row.offloaded)
        return chain.from_iterable(artifacts_of(row, self._store.opened) for row in rows)

    def artifact(self, chat_id: str, reference: str) -> bytes:
        """Return the JSON text of one of the chat's offloaded values, checked against its hash.

        It raises ArtifactError if the reference is malformed, and otherwise what `resolve` raises.
        """
        check_id("chat_id", chat_id)
        return self._store.opened.get((self.tenant_id, chat_id), digest_in(reference))

    def manifest(self, manifest_hash: str) -> dict[str, Any] | None:
        """Return the manifest that a row's `manifest_hash` names, or None if no intact one is stored."""
        text = self.manifest_text(manifest_hash)
        return from_json(text) if text else None

    def manifest_text(self, manifest_hash: str) -> str | None:
        """Return the exact JSON text of what `manifest` returns, or None if no intact manifest is stored."""
        row = stored_manifest(self._selection, manifest_hash)
        return self.resolve(row).payload_json if row else None

    def _call_rows(self, chat_id: str, *, spans: bool) -> Iterator[Row]:
        return CallRows(self._selection, self.resolve, spans).of_chat(chat_id)

    def _billed_chats(self, session_id: str) -> list[str]:
        return billed_chats(self._selection, session_id)

    def entities(
        self,
        projection: Projection | str,
        *,
        chat_id: str | None = None,
        status: str | None = None,
        after: tuple[str, str] | None = None,
    ) -> Iterator[Entity]:
        """Yield a projection's entities from the live table, by chat and key, as far as the projector has come.

        `chat_id` and `status` narrow them, and `after` is the `(chat_id, key)` after which to start. It raises
        ProjectionError if the projection is unknown or no projector runs it.
        """
        found = self._live_projection(projection)
        rows_of = partial(self._rows_for, [found])
        if isinstance(found, TraceProjection):
            return entities_with_traces(self._selection, found, chat_id, status, after, rows_of)
        return live_entities(self._selection, found, chat_id, status, after, rows_of)

    def live(self, projection: Projection | str, chat_id: str) -> Any:
        """Return the state that `fold` gives, from the live table, as far as the projector has come.

        It raises ProjectionError if the projection is unknown or no projector runs it.
        """
        found = self._live_projection(projection)
        entities = live_entities(self._selection, found, chat_id, None, None, partial(self._rows_for, [found]))
        in_order = sorted(entities, key=lambda each: each.first_sequence_number)
        return found.result({each.key: each.state for each in in_order})

    def watch(
        self, projection: Projection | str, chat_id: str, after: int = 0, *, timeout: float | None = None
    ) -> Iterator[Entity]:
        """Yield each entity that has changed since the row `after`, then each again whenever it changes.

        Changes that arrive together come as one. To resume, pass the last entity's `sequence_number` as `after`. It
        folds the rows, so it needs no projector. It waits and raises as `tail` does, and raises what `fold` raises.
        """
        return self._entity_subscription(projection, chat_id, after, timeout).items()

    def _live_projection(self, projection: Projection | str) -> Projection:
        """Return the projection if a projector runs it, because an empty table must not pass for an empty result."""
        found = self.projection(projection)
        if found in BUILT_IN:
            return found
        is_registered = self._database.fetch("SELECT FROM turnlog_projections WHERE name = %s", [found.name])
        if not is_registered:
            raise ProjectionError(
                f"no projector runs {found.name!r}; name its module in TURNLOG_PROJECTIONS, or use `fold`"
            )
        return found

    def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        """Return the row with that event id, once it is stored. `chat_id` is None for an event without a chat.

        It raises EventRejectedError if the event became a dead letter, and TimeoutError after `timeout` seconds; None
        waits for ever. After an `id_conflict`, it returns the earlier row that has the id. Like `tail`, it waits
        through a restart of Postgres, and raises TurnlogError if the log is closed.
        """
        return self._event_wait(chat_id, event_id, timeout).row()

    def tail(
        self,
        chat_id: str,
        after: int = 0,
        *,
        types: str | Collection[str] | None = None,
        timeout: float | None = None,
    ) -> Iterator[Row]:
        """Yield the chat's stored rows after the sequence number `after`, then each new one, with no gap or repeat.

        The chat need not exist yet. `types` keeps only the rows of those event types. It raises TimeoutError after
        `timeout` seconds without a row, and TurnlogError if the log is closed. It waits through a restart of Postgres,
        and raises DatabaseUnavailableError only if its first read fails.
        """
        return self._row_subscription(chat_id, after, types, timeout).items()

    # AsyncEventLog runs the next three in a task.

    def _event_wait(self, chat_id: str | None, event_id: str, timeout: float | None) -> EventWait:
        return EventWait(self._feed, self._selection, chat_id, event_id, timeout)

    def _row_subscription(
        self, chat_id: str, after: int, types: str | Collection[str] | None, timeout: float | None
    ) -> Subscription[Row]:
        follower = Follower(self._feed, self._selection, chat_id, after, types)
        return Subscription(follower, rows_as_they_are, Patience(f"a new row of chat {chat_id!r}", timeout))

    def _entity_subscription(
        self, projection: Projection | str, chat_id: str, after: int, timeout: float | None
    ) -> Subscription[Entity]:
        changes = EntityChanges(self.projection(projection), after, self.resolve)
        follower = Follower(self._feed, self._selection, chat_id, after=0)
        return Subscription(follower, changes.fold, Patience(f"a change in chat {chat_id!r}", timeout))

    def close(self) -> None:
        """Close the log's connections. A `tail`, `watch` or `wait_for` that is under way raises TurnlogError."""
        self._feed.close()
        self._own_database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
