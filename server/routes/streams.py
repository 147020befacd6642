"""Server-Sent Events. An event's id is a sequence number, so a client resumes at any server."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query
from fastapi.responses import StreamingResponse
from starlette.types import Message, Send

from turnlog.readers.queries.entities import Watch
from turnlog.runtime import metrics
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.event import check_id
from turnlog.server.callers import MAX_SEQUENCE_NUMBER, Caller, CanRead
from turnlog.server.errors import RETRY_SOON
from turnlog.server.hub import Subscriber

MAX_STREAMS_PER_TENANT = 5000
_SEND_S = 10
_CHECK_KEY_EVERY_S = 5
_HEARTBEAT_S = 15
_WRITE_BYTES = 64 * 1024
# Neither ends in a blank line. One would make a client that has had no event on this connection forget its last id.
_OPENING, _HEARTBEAT = "retry: 1000\n", ": idle\n"

_SUBSCRIBERS = metrics.SUBSCRIBERS.labels("server")

router = APIRouter(tags=["streams"])

Frames = Callable[[list[Row], bool], Awaitable[str]]
"""Gets the next rows, and whether more are waiting."""


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(_SEND_S):
                await send(message)

        # A subscriber that has stopped reading is dropped, and resumes when it is ready.
        async with aclosing(self.body_iterator):  # type: ignore[type-var]
            with suppress(TimeoutError):
                await super().stream_response(send_in_time)


async def _position(
    after: Annotated[int, Query(ge=0, le=MAX_SEQUENCE_NUMBER, description="Start after this sequence number")] = 0,
    last_event_id: Annotated[str, Header(pattern=r"^[0-9]{0,18}$", description="Overrides `after`")] = "",
) -> int:
    return int(last_event_id) if last_event_id else after


Position = Annotated[int, Depends(_position)]


@router.get("/v1/chats/{chat_id:id}/stream", response_class=EventStream, status_code=200)
async def stream_events(
    caller: CanRead, chat_id: str, after: Position, types: Annotated[list[str] | None, Query(alias="type")] = None
) -> EventStream:
    """The stored events, then each new one. The chat need not exist yet."""

    async def frames(rows: list[Row], is_behind: bool) -> str:
        wanted = (row for row in rows if not types or row.event_type in types)
        return "".join(f"id: {row.sequence_number}\ndata: {row.to_json()}\n\n" for row in wanted)

    return _respond(caller, chat_id, after, frames)


@router.get("/v1/chats/{chat_id:id}/projections/{name:id}/stream", response_class=EventStream, status_code=200)
async def stream_projection(caller: CanRead, chat_id: str, name: str, after: Position) -> EventStream:
    """Each entity that has changed since the position, then each again whenever it changes."""
    log = caller.tenant.log
    projection = log.projection(name)
    watch = Watch(projection, chat_id, after)

    def fold(rows: list[Row], is_behind: bool) -> str:
        watch.feed(log.resolve(row) if projection.reads(row.event_type) else row for row in rows)
        changes = () if is_behind else watch.changes()
        return "".join(f"id: {each.sequence_number}\ndata: {to_json(each.as_json())}\n\n" for each in changes)

    return _respond(caller, chat_id, 0, lambda *given: caller.tenant.read(lambda: fold(*given)))


def _respond(caller: Caller, chat_id: str, after: int, frames: Frames) -> EventStream:
    check_id("chat_id", chat_id)
    if caller.tenant.streams >= MAX_STREAMS_PER_TENANT:
        raise HTTPException(429, f"this tenant has {MAX_STREAMS_PER_TENANT:,} streams open", RETRY_SOON)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(_follow(caller, Subscriber((caller.tenant.id, chat_id), after), frames), headers=headers)


async def _follow(caller: Caller, subscriber: Subscriber, frames: Frames) -> AsyncGenerator[str, None]:
    caller.tenant.streams += 1
    _SUBSCRIBERS.inc()
    try:
        yield _OPENING
        sent_at = time.monotonic()
        while not caller.parts.hub.is_closed:
            rows = await _next_rows(caller, subscriber)
            if not await caller.is_still_allowed():
                return
            text = await frames(rows, subscriber.is_behind)
            if text := text or (_HEARTBEAT if time.monotonic() > sent_at + _HEARTBEAT_S else ""):
                sent_at = time.monotonic()
                for start in range(0, len(text), _WRITE_BYTES):
                    yield text[start : start + _WRITE_BYTES]
    except TurnlogError as error:  # the client comes back, and is then told or served
        yield f": {type(error).__name__}\n"
    finally:
        caller.tenant.streams -= 1
        _SUBSCRIBERS.dec()


async def _next_rows(caller: Caller, subscriber: Subscriber) -> list[Row]:
    """One that is behind reads in its own tenant's threads, so that it does not delay those that are live."""
    hub = caller.parts.hub
    if not subscriber.is_behind:
        return await hub.next_rows(subscriber, _CHECK_KEY_EVERY_S)
    wake_count, stored = hub.wake_count, caller.tenant.log.iterate(subscriber.chat[1], subscriber.after)
    if rows := await caller.tenant.read(lambda: list(islice(stored, PAGE_ROWS))):
        subscriber.after = rows[-1].sequence_number
    if len(rows) < PAGE_ROWS:
        subscriber.current_at = wake_count
    return rows
