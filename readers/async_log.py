"""The reader for asyncio.

Its methods are spelled out, since an editor shows only the signatures and docstrings that stand in the source. A test
keeps them equal to EventLog's.
"""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any, Self, Unpack

from turnlog.integrity.chain_walk import Verification
from turnlog.projections import ChatState, Entity, FoldResult, Projection
from turnlog.projections.cost.pricing.price_file import PriceFile
from turnlog.projections.cost.report import Report
from turnlog.projections.views.timeline import Timeline
from turnlog.readers.log import EventLog
from turnlog.readers.queries.activity import Activity
from turnlog.readers.queries.artifacts import Artifact
from turnlog.readers.queries.dead_letters import LetterCursor
from turnlog.readers.queries.selection import ChatExtent, Filters, SessionCursor, SessionPage
from turnlog.readers.questions.asking import streamed
from turnlog.readers.questions.chats import AsyncChatQuestions
from turnlog.readers.questions.outcomes import AsyncOutcomeQuestions
from turnlog.readers.questions.search import AsyncSearchQuestions
from turnlog.readers.questions.usage import AsyncUsageQuestions
from turnlog.runtime import Settings
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.schemas import Row
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.event import DEFAULT_TENANT


class AsyncEventLog(AsyncChatQuestions, AsyncSearchQuestions, AsyncOutcomeQuestions, AsyncUsageQuestions):
    """EventLog's methods for asyncio: await those that return, and `async for` those that yield.

    Reads run in threads, so they do not block the event loop, and a task that waits in `tail`, `watch` or `wait_for`
    holds no thread. `settings` default to the environment's, and `database_url` overrides their address. The log
    connects when it is first used; end it with `close` or an `async with` block.

    Every read raises DatabaseUnavailableError if Postgres cannot be reached, NotMigratedError if it lacks turnlog's
    tables, QueryTimeoutError if Postgres cancels it for taking too long, and InvalidEventError for a malformed id. A
    method that yields may not raise until it is iterated.
    """

    _log: EventLog

    def __init__(
        self, tenant_id: str = DEFAULT_TENANT, *, database_url: str | None = None, settings: Settings | None = None
    ) -> None:
        self._log = EventLog(tenant_id, database_url=database_url, settings=settings)

    def iterate(
        self,
        chat_id: str,
        after: int = 0,
        *,
        types: str | Collection[str] | None = None,
        until: int | None = None,
    ) -> AsyncIterator[Row]:
        """Yield the chat's rows in order, after the sequence number `after`, up to and including `until`.

        `types` is an event type or several, and keeps only their rows. An unknown chat has no rows. Rows are fetched
        a page at a time, with references in place of offloaded values; see `resolve`.
        """
        return streamed(self._log.iterate, chat_id, after, types=types, until=until)

    def iterate_back(
        self, chat_id: str, before: int | None = None, *, types: str | Collection[str] | None = None
    ) -> AsyncIterator[Row]:
        """Yield the chat's rows newest first, from its head or from the row before the sequence number `before`.

        `types` is as for `iterate`. The first page is small, and later ones grow, so the newest rows cost the same in
        a chat of any length.
        """
        return streamed(self._log.iterate_back, chat_id, before, types=types)

    def iterate_by_id(self, chat_id: str, start: str, stop: str) -> AsyncIterator[Row]:
        """Yield the chat's rows whose event ids are at least `start` and below `stop`, the greatest id first.

        Ids compare by code point. Pages grow as those of `iterate_back` do.
        """
        return streamed(self._log.iterate_by_id, chat_id, start, stop)

    async def find_events(self, chat_id: str, event_ids: Collection[str]) -> list[Row]:
        """Return the chat's rows that have these event ids, in any order. An id without a row is left out."""
        return await asyncio.to_thread(self._log.find_events, chat_id, event_ids)

    def chat_ids(self) -> AsyncIterator[str]:
        """Yield the ids of the tenant's chats, in order."""
        return streamed(self._log.chat_ids)

    def query(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> AsyncIterator[Row]:
        """Yield up to `limit` rows that match every filter, by chat and sequence number, then the rows without a chat.

        `Filters` lists the filters, and any other raises TypeError. `since` is inclusive and `before` is not. Without a
        `chat_id` or a `session_id`, the query scans the tenant's rows.
        """
        return streamed(self._log.query, limit=limit, **filters)

    async def count_by_type(self, chat_id: str | None = None, *, session_id: str | None = None) -> dict[str, int]:
        """Return the number of rows of each event type in the chat, in the session, or else in the whole tenant."""
        return await asyncio.to_thread(self._log.count_by_type, chat_id, session_id=session_id)

    async def session_page(
        self, session_id: str, after: SessionCursor | None = None, limit: int = PAGE_ROWS
    ) -> SessionPage:
        """Return up to `limit` of a session's `rows` by event id, and the `cursor` to pass as `after` for the next.

        Events can be stored out of the order of their ids, so follow a live chat with `tail` instead.
        """
        return await asyncio.to_thread(self._log.session_page, session_id, after, limit)

    async def session_chats(self, session_id: str) -> list[str]:
        """Return the ids of the chats that have a row of the session, by the time of the earliest such row."""
        return await asyncio.to_thread(self._log.session_chats, session_id)

    async def hydrate_session(self, session_id: str) -> ChatState:
        """Return the states that `hydrate` gives for the session's chats, joined into one.

        The session's traces make one conversation, which has each turn once, however many of them repeat it.
        """
        return await asyncio.to_thread(self._log.hydrate_session, session_id)

    async def session_report(self, session_id: str, *, prices: PriceFile = None) -> Report:
        """Return what `report` does, over the whole of each of the session's chats, with the last chat's status."""
        return await asyncio.to_thread(self._log.session_report, session_id, prices=prices)

    def chats(self, after: str | None = None) -> AsyncIterator[ChatExtent]:
        """Yield each chat's id, length, first and last time and status, by id, starting after the chat id `after`."""
        return streamed(self._log.chats, after)

    def latest_chats(
        self,
        *,
        search: str | None = None,
        status: str | None = None,
        only_runs: bool = False,
        before: tuple[str, str] | None = None,
    ) -> AsyncIterator[Activity]:
        """Do as `find_chats` does with three of its filters. Here `before` is what it calls `after`."""
        return streamed(self._log.latest_chats, search=search, status=status, only_runs=only_runs, before=before)

    async def forks(self, run_id: str) -> list[str]:
        """Return the ids of the runs that were forked from the run."""
        return await asyncio.to_thread(self._log.forks, run_id)

    async def due_runs(self, agents: Collection[str]) -> list[Entity]:
        """Return the `schedule` entities of these agents' runs that a worker should take up now, the longest due first.

        They come from the live table, as far as the projector has come.
        """
        return await asyncio.to_thread(self._log.due_runs, agents)

    async def last_sequence_number(self, chat_id: str) -> int:
        """Return the sequence number of the chat's last row, or 0 if it has no rows."""
        return await asyncio.to_thread(self._log.last_sequence_number, chat_id)

    def dead_letters(
        self, *, unattributed: bool = False, after: LetterCursor | None = None
    ) -> AsyncIterator[DeadLetter]:
        """Yield the tenant's dead letters, oldest first, starting after the cursor `after`.

        With `unattributed`, it yields those of the records from which no tenant could be read instead.
        """
        return streamed(self._log.dead_letters, unattributed=unattributed, after=after)

    async def first_sequence_number(self, chat_id: str) -> int:
        """Return the sequence number of the chat's first row: above 1 if that is a tombstone, and 0 if it has none."""
        return await asyncio.to_thread(self._log.first_sequence_number, chat_id)

    async def verify(self, chat_id: str) -> Verification:
        """Check the chat against its hash chain, its artifacts and the signed checkpoints.

        The result has `ok`, the number of good `rows`, their `head_hash` and the first `damage`. Damage is returned and
        never raised. It raises StoreUnavailableError if the artifact store cannot be reached.
        """
        return await asyncio.to_thread(self._log.verify, chat_id)

    def verify_all(self) -> AsyncIterator[Verification]:
        """Yield what `verify` returns for each chat that Postgres or a checkpoint knows.

        A result with an empty chat id follows for each damaged series of checkpoints, and for the `warnings` if there
        is no chat to carry them.
        """
        return streamed(self._log.verify_all)

    def export(self, chat_id: str, *, timeout: float = 45) -> AsyncIterator[bytes]:
        """Yield the lines of a bundle, which `verify_bundle` can check offline, with every row stored by now.

        It waits up to `timeout` seconds for a checkpoint to cover the rows. It raises BundleError if none does, if the
        chat does not verify, or if no artifact store is configured.
        """
        return streamed(self._log.export, chat_id, timeout=timeout)

    async def resolve(self, row: Row) -> Row:
        """Return the row with its offloaded values back in the payload, each checked against its hash.

        It raises ArtifactError if a value is missing or altered, StoreUnavailableError if the artifact store cannot be
        reached, and SettingsError if none is configured. A row without offloaded values is returned as it is.
        """
        return await asyncio.to_thread(self._log.resolve, row)

    def artifacts(self, chat_id: str) -> AsyncIterator[Artifact]:
        """Yield each offloaded value's reference, row, path in the payload, and size, which is None if it is lost."""
        return streamed(self._log.artifacts, chat_id)

    async def artifact(self, chat_id: str, reference: str) -> bytes:
        """Return the JSON text of one of the chat's offloaded values, checked against its hash.

        It raises ArtifactError if the reference is malformed, and otherwise what `resolve` raises.
        """
        return await asyncio.to_thread(self._log.artifact, chat_id, reference)

    async def manifest(self, manifest_hash: str) -> dict[str, Any] | None:
        """Return the manifest that a row's `manifest_hash` names, or None if no intact one is stored."""
        return await asyncio.to_thread(self._log.manifest, manifest_hash)

    async def manifest_text(self, manifest_hash: str) -> str | None:
        """Return the exact JSON text of what `manifest` returns, or None if no intact manifest is stored."""
        return await asyncio.to_thread(self._log.manifest_text, manifest_hash)

    def entities(
        self,
        projection: Projection | str,
        *,
        chat_id: str | None = None,
        status: str | None = None,
        after: tuple[str, str] | None = None,
    ) -> AsyncIterator[Entity]:
        """Yield a projection's entities from the live table, by chat and key, as far as the projector has come.

        `chat_id` and `status` narrow them, and `after` is the `(chat_id, key)` after which to start. It raises
        ProjectionError if the projection is unknown or no projector runs it.
        """
        return streamed(self._log.entities, projection, chat_id=chat_id, status=status, after=after)

    async def live(self, projection: Projection | str, chat_id: str) -> Any:
        """Return the state that `fold` gives, from the live table, as far as the projector has come.

        It raises ProjectionError if the projection is unknown or no projector runs it.
        """
        return await asyncio.to_thread(self._log.live, projection, chat_id)

    def watch(
        self, projection: Projection | str, chat_id: str, after: int = 0, *, timeout: float | None = None
    ) -> AsyncIterator[Entity]:
        """Yield each entity that has changed since the row `after`, then each again whenever it changes.

        Changes that arrive together come as one. To resume, pass the last entity's `sequence_number` as `after`. It
        folds the rows, so it needs no projector. It waits and raises as `tail` does, and raises what `fold` raises.
        """
        return self._log._entity_subscription(projection, chat_id, after, timeout).items_async()

    async def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        """Return the row with that event id, once it is stored. `chat_id` is None for an event without a chat.

        It raises EventRejectedError if the event became a dead letter, and TimeoutError after `timeout` seconds; None
        waits for ever. After an `id_conflict`, it returns the earlier row that has the id. Like `tail`, it waits
        through a restart of Postgres, and raises TurnlogError if the log is closed.
        """
        wait = self._log._event_wait(chat_id, event_id, timeout)
        try:
            return await wait.row_async()
        except TimeoutError as error:
            raise await asyncio.to_thread(wait.explained, error) from None

    def tail(
        self,
        chat_id: str,
        after: int = 0,
        *,
        types: str | Collection[str] | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Row]:
        """Yield the chat's stored rows after the sequence number `after`, then each new one, with no gap or repeat.

        The chat need not exist yet. `types` keeps only the rows of those event types. It raises TimeoutError after
        `timeout` seconds without a row, and TurnlogError if the log is closed. It waits through a restart of Postgres,
        and raises DatabaseUnavailableError only if its first read fails.
        """
        return self._log._row_subscription(chat_id, after, types, timeout).items_async()

    async def all_events(self, chat_id: str) -> list[Row]:
        """Return all of the chat's rows in order, as a list. It is empty if there is no such chat."""
        return await asyncio.to_thread(self._log.all_events, chat_id)

    async def fold(self, projection: Projection | str, chat_id: str, *, until: int | None = None) -> FoldResult:
        """Fold the chat's rows, up to and including the sequence number `until`, with a projection or its name.

        The result has the `state`, the number of `rows_processed` and the `projection`'s name. It raises
        ProjectionError if the name is unknown or the projection raises, and what `resolve` raises.
        """
        return await asyncio.to_thread(self._log.fold, projection, chat_id, until=until)

    async def hydrate(self, chat_id: str, *, after: int = 0, until: int | None = None) -> ChatState:
        """Return the chat's whole state: its messages, tool calls, interrupts, jobs and the rest.

        It folds the rows up to and including the sequence number `until`; with `after`, only the later rows. An unknown
        chat has an empty state. It raises what `resolve` raises.
        """
        return await asyncio.to_thread(self._log.hydrate, chat_id, after=after, until=until)

    async def timeline(self, chat_id: str, *, after: int = 0, until: int | None = None) -> Timeline:
        """Return the chat's steps, calls, subagents, jobs, approvals, sleeps and spans, in the order of their starts.

        It reads the rows after the sequence number `after`, up to and including `until`.
        """
        return await asyncio.to_thread(self._log.timeline, chat_id, after=after, until=until)

    async def step(self, run_id: str, path: str) -> dict[str, Any] | None:
        """Return the attempts, input, output, calls and artifacts of the run's step at `path`.

        It returns None if the run has no such step, and raises what `resolve` raises.
        """
        return await asyncio.to_thread(self._log.step, run_id, path)

    async def report(self, run_id: str, *, include_subruns: bool = False, prices: PriceFile = None) -> Report:
        """Return the tokens and the cost of a run's model calls, by step and in total.

        `include_subruns` adds the runs that it started, at any depth. `prices` names a price file, in place of the one
        in the settings. A call without a known price is counted in `unpriced_calls`. The calls of rows that were
        erased or have expired still count, but under no step.
        """
        return await asyncio.to_thread(self._log.report, run_id, include_subruns=include_subruns, prices=prices)

    async def close(self) -> None:
        """Close the log's connections. A `tail`, `watch` or `wait_for` that is under way raises TurnlogError."""
        await asyncio.to_thread(self._log.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
