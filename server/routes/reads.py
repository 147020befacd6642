"""The routes that read."""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse

from turnlog.projections.cost.report import Dimension
from turnlog.readers.queries.dead_letters import LetterCursor
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.schemas import Row
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.server.callers import MAX_SEQUENCE_NUMBER, Caller, CanRead
from turnlog.server.errors import json_response, not_found
from turnlog.server.routes.paging import Cursor, Limit, opaque, page, position_in

router = APIRouter(prefix="/v1", tags=["out"])

Number = Annotated[int, Query(ge=0, le=MAX_SEQUENCE_NUMBER)]
At = Annotated[int | None, Query(ge=0, le=MAX_SEQUENCE_NUMBER, description="As it was at this sequence number")]
Slice = Annotated[int, Query(ge=0, le=MAX_SEQUENCE_NUMBER, description="From the rows after this one alone")]


async def answer(caller: Caller, read: Callable[[], object], chat_id: str | None = None) -> Response:
    def work() -> Response:
        if chat_id is not None:
            caller.require_chat(chat_id)
        return json_response(read())

    return await caller.tenant.read(work)


@router.get("/chats")
async def list_chats(caller: CanRead, after: Cursor = None, limit: Limit = 100) -> Response:
    """By id."""
    log = caller.tenant.log
    return await answer(caller, lambda: page("chats", log.chats(after), limit, lambda chat: chat.chat_id))


@router.get("/activity")
async def list_latest_chats(
    caller: CanRead, search: str = "", status: str = "", runs: bool = False, after: Cursor = None, limit: Limit = 100
) -> Response:
    """The chats, the latest first. `search` is a part of the id."""

    def read() -> object:
        before = position_in(after, tuple[str, str])
        found = caller.tenant.log.latest_chats(search=search, status=status, only_runs=runs, before=before)
        return page("chats", found, limit, lambda chat: opaque(chat[:2]))

    return await answer(caller, read)


@router.get("/chats/{chat_id:id}")
async def get_chat(caller: CanRead, chat_id: str) -> Response:
    """Its live summary, and the numbers of its first and last rows."""
    log = caller.tenant.log

    def read() -> object:
        first, last = log.first_sequence_number(chat_id), caller.require_chat(chat_id)
        live = next(log.entities("summary", chat_id=chat_id), None)
        summary = live.state if live else {"status": None, "byType": {}}
        return {"chatId": chat_id, "firstSequenceNumber": first, "lastSequenceNumber": last, **summary}

    return await answer(caller, read)


@router.get("/chats/{chat_id:id}/timeline")
async def get_timeline(caller: CanRead, chat_id: str, after: Slice = 0, at: At = None) -> Response:
    """Steps, model calls, tool calls, subagents, jobs and spans, by start."""
    return await answer(caller, lambda: caller.tenant.log.timeline(chat_id, after=after, until=at), chat_id)


@router.get("/chats/{chat_id:id}/steps/{path:id}")
async def get_step(caller: CanRead, chat_id: str, path: str) -> Response:
    def read() -> object:
        if (step := caller.tenant.log.step(chat_id, path)) is None:
            raise not_found(f"step {path!r} in this chat")
        return step

    return await answer(caller, read, chat_id)


@router.get("/chats/{chat_id:id}/forks")
async def list_forks(caller: CanRead, chat_id: str) -> Response:
    return await answer(caller, lambda: {"forks": caller.tenant.log.forks(chat_id)}, chat_id)


@router.get("/chats/{chat_id:id}/events")
async def list_events(
    caller: CanRead,
    chat_id: str,
    after: Number = 0,
    limit: Limit = PAGE_ROWS,
    types: Annotated[list[str] | None, Query(alias="type")] = None,
    resolve: Annotated[bool, Query(description="Put offloaded values in place of their references")] = False,
) -> Response:
    log = caller.tenant.log

    def read() -> object:
        rows = log.iterate(chat_id, after, types=types)
        return page(
            "events", map(log.resolve, rows) if resolve else rows, limit, attrgetter("sequence_number"), Row.to_json
        )

    return await answer(caller, read, chat_id)


@router.get("/chats/{chat_id:id}/state")
async def get_state(caller: CanRead, chat_id: str, after: Slice = 0, at: At = None) -> Response:
    """Messages, tool calls, jobs, approvals and the rest, folded from the chat's rows."""
    return await answer(caller, lambda: caller.tenant.log.hydrate(chat_id, after=after, until=at), chat_id)


@router.get("/chats/{chat_id:id}/projections/{name:id}")
async def get_projection(caller: CanRead, chat_id: str, name: str, at: At = None) -> Response:
    return await answer(caller, lambda: caller.tenant.log.fold(name, chat_id, until=at).state, chat_id)


@router.get("/chats/{chat_id:id}/report")
async def get_report(caller: CanRead, chat_id: str, subruns: bool = False) -> Response:
    """Tokens and cost by step."""
    return await answer(caller, lambda: caller.tenant.log.report(chat_id, include_subruns=subruns).as_json(), chat_id)


@router.get("/chats/{chat_id:id}/verification")
async def get_verification(caller: CanRead, chat_id: str) -> Response:
    """Against its hashes and the signed checkpoints, which also know a chat whose rows are all gone."""

    def read() -> object:
        result = caller.tenant.log.verify(chat_id)
        if result.damage and result.damage.kind == "missing":
            caller.require_chat(chat_id)
        return result.as_json()

    return await answer(caller, read)


@router.get("/chats/{chat_id:id}/export")
async def get_export(caller: CanRead, chat_id: str) -> Response:
    """A bundle that can be verified offline. It waits for the next checkpoint if it must."""

    def read() -> Iterator[bytes]:
        caller.require_chat(chat_id)
        return caller.tenant.log.export(chat_id)

    async def pieces(lines: Iterator[bytes]) -> AsyncIterator[bytes]:
        while piece := await caller.tenant.read(lambda: b"".join(islice(lines, 100))):
            yield piece

    headers = {"Content-Disposition": "attachment"}
    return StreamingResponse(pieces(await caller.tenant.read(read)), 200, headers, "application/x-ndjson")


@router.get("/chats/{chat_id:id}/artifacts")
async def list_artifacts(caller: CanRead, chat_id: str) -> Response:
    log = caller.tenant.log
    return await answer(caller, lambda: {"artifacts": [each.as_json() for each in log.artifacts(chat_id)]}, chat_id)


@router.get("/chats/{chat_id:id}/artifacts/{digest:id}")
async def get_artifact(caller: CanRead, chat_id: str, digest: str) -> Response:
    """The JSON text of an offloaded value, checked against its hash."""

    def read() -> bytes:
        caller.require_chat(chat_id)
        try:
            return caller.tenant.log.artifact(chat_id, digest)
        except ArtifactError as error:
            raise HTTPException(404, str(error)) from None

    return Response(await caller.tenant.read(read), 200, {"Content-Disposition": "attachment"}, "application/json")


@router.get("/sessions/{session_id:id}/state")
async def get_session_state(caller: CanRead, session_id: str) -> Response:
    """Over every chat that has an event of the session."""
    return await _of_session(caller, session_id, lambda: caller.tenant.log.hydrate_session(session_id))


@router.get("/sessions/{session_id:id}/report")
async def get_session_report(caller: CanRead, session_id: str) -> Response:
    return await _of_session(caller, session_id, lambda: caller.tenant.log.session_report(session_id).as_json())


async def _of_session(caller: Caller, session_id: str, read: Callable[[], object]) -> Response:
    if not await caller.tenant.read(lambda: caller.tenant.log.session_page(session_id, limit=1).rows):
        raise not_found(f"session {session_id!r}")
    return await answer(caller, read)


@router.get("/projections/{name:id}")
async def list_entities(
    caller: CanRead,
    name: str,
    chat: str | None = None,
    status: str | None = None,
    after: Cursor = None,
    limit: Limit = 100,
) -> Response:
    """A live projection's entities, across chats."""

    def read() -> object:
        position = position_in(after, tuple[str, str])
        found = caller.tenant.log.entities(name, chat_id=chat, status=status, after=position)
        return page("entities", found, limit, lambda entity: opaque((entity.chat_id, entity.key)))

    return await answer(caller, read)


@router.get("/costs")
async def get_costs(
    caller: CanRead,
    by: Annotated[list[Dimension] | None, Query()] = None,
    chat: Annotated[list[str] | None, Query(max_length=100)] = None,
    since: datetime | None = None,
    before: datetime | None = None,
) -> Response:
    """Across the tenant's chats; by day and model, unless `by` says otherwise. A time without a zone is UTC."""
    dimensions = by or ["day", "model"]
    since, before = (each and each.replace(tzinfo=each.tzinfo or UTC) for each in (since, before))

    def read() -> object:
        groups = caller.tenant.log.costs(dimensions, since=since, before=before, chat_ids=chat)
        return {"costs": [dict(zip(dimensions, key, strict=True)) | row.as_json() for key, row in groups.items()]}

    return await answer(caller, read)


@router.get("/dead-letters")
async def list_dead_letters(caller: CanRead, after: Cursor = None, limit: Limit = 100) -> Response:
    """Oldest first."""

    def read() -> object:
        letters = caller.tenant.log.dead_letters(after=position_in(after, LetterCursor))
        return page("deadLetters", letters, limit, lambda letter: opaque(LetterCursor.of(letter)))

    return await answer(caller, read)
