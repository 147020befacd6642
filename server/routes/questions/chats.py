"""The routes about users, sessions, tags and datasets."""

from collections.abc import Iterator
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Query, Request, Response

from turnlog.readers import ChatFilters
from turnlog.readers.queries.chat_filters import tags_in
from turnlog.schemas.payloads.json_text import to_json
from turnlog.server.callers import CanRead
from turnlog.server.routes.filters import refuse_unknown_filters
from turnlog.server.routes.paging import Cursor, Limit, opaque, page, position_in
from turnlog.server.routes.periods import Before, Since
from turnlog.server.routes.reads import answer
from turnlog.server.routes.sending.downloads import download

router = APIRouter(prefix="/v1", tags=["out"])


async def _filters(
    user: Annotated[str | None, Query(min_length=1)] = None,
    session: Annotated[str | None, Query(min_length=1)] = None,
    tag: Annotated[list[str] | None, Query(description="`NAME=VALUE`; it may be repeated")] = None,
    status: Annotated[str, Query(description="active, waiting, completed, failed, erased or expired")] = "",
    since: Since = None,
    before: Before = None,
    score: Annotated[str, Query(description="Such as `helpful`, `helpful=false` or `quality<0.5`")] = "",
    search: Annotated[str, Query(description="A part of the chat's id")] = "",
    runs: Annotated[bool, Query(description="Only runs")] = False,
) -> ChatFilters:
    """Return the filters that the query gives. An empty one, as a form sends it, is not given.

    But an empty user or session is refused: a caller that has lost the id must not get everybody's chats.
    """
    filters = ChatFilters(
        user=user,
        session=session,
        tags=tags_in(filter(None, tag or ())),
        status=status,
        since=since,
        before=before,
        score=score,
        search=search,
        only_runs=runs,
    )
    return cast(ChatFilters, {name: value for name, value in filters.items() if value})


Filters = Annotated[ChatFilters, Depends(_filters)]


@router.get("/chats")
async def list_chats(
    request: Request, caller: CanRead, filters: Filters, after: Cursor = None, limit: Limit = 100
) -> Response:
    """List the chats by id, each with its number of events, its first and last time and its status.

    With a filter, it answers as `/v1/activity` does. Pass a page's `next` as `after`, until `next` is null.
    """
    if filters:
        return await list_latest_chats(request, caller, filters, after, limit)
    refuse_unknown_filters(request)
    log = caller.tenant.log
    return await answer(caller, lambda: page("chats", log.chats(after), limit, lambda chat: chat.chat_id))


@router.get("/activity")
async def list_latest_chats(
    request: Request, caller: CanRead, filters: Filters, after: Cursor = None, limit: Limit = 100
) -> Response:
    """List the chats that match the filters, the latest first, each with its user, its session and its tags.

    `since` and `before` bound a chat's latest event. Pass a page's `next` as `after`, until `next` is null.
    """
    refuse_unknown_filters(request)

    def read() -> object:
        found = caller.tenant.log.find_chats(after=position_in(after, tuple[str, str]), **filters)
        return page("chats", found, limit, lambda chat: opaque((chat.last_at, chat.chat_id)))

    return await answer(caller, read)


@router.get("/sessions")
async def list_sessions(
    request: Request, caller: CanRead, filters: Filters, after: Cursor = None, limit: Limit = 100
) -> Response:
    """List the sessions that have a matching chat, the latest first, each with the totals of those chats.

    Pass a page's `next` as `after`, until `next` is null.
    """
    refuse_unknown_filters(request)

    def read() -> object:
        found = caller.tenant.log.sessions(after=position_in(after, tuple[str, str]), **filters)
        return page("sessions", found, limit, lambda session: opaque((session.last_at, session.last_chat_id)))

    return await answer(caller, read)


@router.get("/users")
async def list_users(request: Request, caller: CanRead, after: Cursor = None, limit: Limit = 100) -> Response:
    """List the end users by id. Pass a page's `next` as `after`, until `next` is null."""
    refuse_unknown_filters(request)
    log = caller.tenant.log
    return await answer(caller, lambda: page("users", log.users(after=after), limit, lambda user: user.user_id))


@router.get("/dataset")
async def get_dataset(request: Request, caller: CanRead, filters: Filters) -> Response:
    """Download the conversations of the matching chats as JSON Lines, for fine-tuning or `turnlog ingest`."""
    refuse_unknown_filters(request)
    log = caller.tenant.log

    def lines_of(chat_id: str) -> bytes:
        return "".join(f"{to_json(example)}\n" for example in log.examples(chat_id)).encode()

    def read() -> Iterator[bytes]:
        return map(lines_of, log.find_chat_ids(**filters))

    return await download(caller, read)
