"""The reader for asyncio: EventLog's methods, run off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import aclosing
from itertools import islice
from typing import Concatenate, ParamSpec, Self, TypeVar

from turnlog.projections import Entity, Projection
from turnlog.readers.following.polls import poll_event, poll_rows
from turnlog.readers.following.waiting import follow_async
from turnlog.readers.log import EventLog
from turnlog.runtime import Settings
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.schemas import Row
from turnlog.schemas.records.event import DEFAULT_TENANT

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    method: Callable[Concatenate[EventLog, P], T],
) -> Callable[Concatenate["AsyncEventLog", P], Awaitable[T]]:
    async def call(self: "AsyncEventLog", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._log, *args, **kwargs)

    call.__doc__ = method.__doc__
    return call


def _streamed(
    method: Callable[Concatenate[EventLog, P], Iterator[T]],
) -> Callable[Concatenate["AsyncEventLog", P], AsyncIterator[T]]:
    async def call(self: "AsyncEventLog", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = await asyncio.to_thread(method, self._log, *args, **kwargs)
        while page := await asyncio.to_thread(lambda: list(islice(items, PAGE_ROWS))):
            for item in page:
                yield item

    call.__doc__ = method.__doc__
    return call


class AsyncEventLog:
    def __init__(
        self,
        tenant_id: str = DEFAULT_TENANT,
        *,
        database_url: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._log = EventLog(tenant_id, database_url=database_url, settings=settings)

    iterate = _streamed(EventLog.iterate)
    query = _streamed(EventLog.query)
    chats = _streamed(EventLog.chats)
    dead_letters = _streamed(EventLog.dead_letters)
    all_events = _awaited(EventLog.all_events)
    count_by_type = _awaited(EventLog.count_by_type)
    session_page = _awaited(EventLog.session_page)
    session_chats = _awaited(EventLog.session_chats)
    hydrate_session = _awaited(EventLog.hydrate_session)
    session_report = _awaited(EventLog.session_report)
    last_sequence_number = _awaited(EventLog.last_sequence_number)
    first_sequence_number = _awaited(EventLog.first_sequence_number)
    entities = _streamed(EventLog.entities)
    fold = _awaited(EventLog.fold)
    hydrate = _awaited(EventLog.hydrate)
    live = _awaited(EventLog.live)
    artifacts = _streamed(EventLog.artifacts)
    artifact = _awaited(EventLog.artifact)
    resolve = _awaited(EventLog.resolve)
    manifest = _awaited(EventLog.manifest)
    report = _awaited(EventLog.report)
    costs = _awaited(EventLog.costs)
    verify = _awaited(EventLog.verify)
    verify_all = _streamed(EventLog.verify_all)
    export = _streamed(EventLog.export)
    manifest_text = _awaited(EventLog.manifest_text)
    latest_chats = _streamed(EventLog.latest_chats)
    timeline = _awaited(EventLog.timeline)
    step = _awaited(EventLog.step)
    forks = _awaited(EventLog.forks)
    close = _awaited(EventLog.close)

    async def wait_for(self, chat_id: str | None, event_id: str, timeout: float | None = 30) -> Row:
        poll = poll_event(self._log._selection, chat_id, event_id, timeout)
        async with aclosing(follow_async(self._log._wakeups, poll, timeout)) as rows:
            return await anext(rows)

    def tail(
        self,
        chat_id: str,
        after: int = 0,
        *,
        types: str | Collection[str] | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Row]:
        return follow_async(self._log._wakeups, poll_rows(self._log._selection, chat_id, after, types), timeout)

    def watch(
        self, projection: Projection | str, chat_id: str, after: int = 0, *, timeout: float | None = None
    ) -> AsyncIterator[Entity]:
        return follow_async(self._log._wakeups, self._log._poll_entities(projection, chat_id, after), timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
