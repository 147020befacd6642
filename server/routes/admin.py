"""The routes that need a key with the admin scope."""

import logging
from contextlib import closing, suppress
from typing import Annotated, Any

import msgspec
from confluent_kafka import KafkaException
from fastapi import APIRouter, HTTPException, Query, Request, Response

from turnlog.integrity.chain_walk import describe_tombstone
from turnlog.operations.cluster.catching_up import Workers
from turnlog.operations.removal.erasure import ChatErasure, Erasure, is_clean, kafka_forgets_by
from turnlog.operations.removal.subjects import Subject, holdings_of
from turnlog.runtime import Settings
from turnlog.runtime.http.messages import Expiry, Receipt
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import chat_has_data
from turnlog.runtime.postgres.tables.lake import lake_promise
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import check_id, request_event
from turnlog.schemas.records.removal import EXPIRED, RemovalRequest
from turnlog.server.callers import Caller, CanAdminister
from turnlog.server.errors import RETRY_SOON, json_response, not_found
from turnlog.server.routes.bodies import json_parser, parsed_body
from turnlog.server.routes.filters import refuse_unknown_filters
from turnlog.server.tenancy import Tenant

_PATIENCE_S = 60
_CATCH_UP_S = 20
_ACCEPTED = "the erasure is in the log, and will be carried out"
_OTHER_ANSWERS: dict[int | str, dict[str, Any]] = {
    202: {"description": "Accepted, but not carried out yet"},
    207: {"description": "Erased, but other chats or exports hold copies"},
}
_EXPIRY = msgspec.json.schema(Expiry)["$defs"]["Expiry"]
_EXPIRY_BODY = {"required": True, "content": {"application/json": {"schema": _EXPIRY}}}

router = APIRouter(prefix="/v1", tags=["admin"])
log = logging.getLogger(__name__)

DryRun = Annotated[bool, Query(alias="dryRun", description="Only say what would be erased")]


@router.delete("/chats/{chat_id:id}", responses=_OTHER_ANSWERS)
async def erase_chat(caller: CanAdminister, chat_id: str, copies: bool = False) -> Response:
    """Erase the chat and its sub-runs for good, and close them to further events. This needs the scope `admin`.

    The server answers 200 once Postgres and the artifact store are clean; `kafkaForgetsBy` then says when Kafka will
    have dropped its copies. It answers 207 if forks, later traces or exports still hold copies, which `copies` lists;
    ask again with `copies=true` to erase them too. After a minute it answers 202. The chats are then still erased, and
    asking again tells whether copies are left.
    """
    check_id("chat_id", chat_id)
    tenant = caller.tenant
    if not await tenant.read(lambda: chat_has_data(tenant.database, tenant.id, chat_id)):
        raise not_found(f"chat {chat_id!r}")
    by = f"key {caller.key_id}"
    erasure = await tenant.read(lambda: ChatErasure(tenant.log, tenant.database, chat_id, by, with_copies=copies))
    if outcome := await _carry_out(caller, erasure):
        own, *others = outcome.tombstones
        answer = {"chatId": own.chat_id, **describe_tombstone(own), "alsoErased": [each.chat_id for each in others]}
        return await _answer_for(tenant, outcome, answer | outcome.copies_as_json())
    return json_response({"chatId": chat_id, "message": _ACCEPTED}, 202)


@router.delete("/users/{user_id:id}", responses=_OTHER_ANSWERS)
async def erase_user(
    request: Request, caller: CanAdminister, user_id: str, copies: bool = False, dry_run: DryRun = False
) -> Response:
    """Erase each chat that has ever been labelled with the user, of which there may be none, as for one chat.

    The answer lists them in `chatIds`. Other chats in which the user was an actor count as `copies`.
    """
    refuse_unknown_filters(request)
    return await _erase_subject(caller, Subject("user", user_id), with_copies=copies, dry_run=dry_run)


@router.delete("/sessions/{session_id:id}", responses=_OTHER_ANSWERS)
async def erase_session(
    request: Request, caller: CanAdminister, session_id: str, copies: bool = False, dry_run: DryRun = False
) -> Response:
    """Erase each chat that has an event of the session, as for a user."""
    refuse_unknown_filters(request)
    return await _erase_subject(caller, Subject("session", session_id), with_copies=copies, dry_run=dry_run)


@router.post("/log/expiries", openapi_extra={"requestBody": _EXPIRY_BODY})
async def expire_chat(request: Request, caller: CanAdminister) -> Response:
    """Remove a chat's events, and leave it open for new ones. This needs a key with the scope `admin`.

    The server answers once Kafka has the request, which then stands in order with the chat's events. `id` becomes that
    of the tombstone, so a request that is sent again changes nothing. With `only_if_last`, it is void unless the
    chat's last row has that number. The tombstone names the key.
    """
    publisher = caller.parts.publisher
    async with parsed_body(request, caller.tenant, json_parser(Expiry)) as expiry:
        check_id("chat_id", expiry.chat_id)
        check_id("id", expiry.id)
        first = await caller.tenant.read(lambda: caller.tenant.log.first_sequence_number(expiry.chat_id))
        wanted = RemovalRequest(f"key {caller.key_id}", max(first - 1, 0), expiry.only_if_last)
        event = request_event(caller.tenant.id, expiry.chat_id, EXPIRED, wanted)
        event.id = expiry.id
        await publisher.publish(publisher.prepare(event), caller.tenant)
    return json_response(Receipt(refused=[]))


async def _erase_subject(caller: Caller, subject: Subject, *, with_copies: bool, dry_run: bool) -> Response:
    check_id(subject.kind, subject.id)
    tenant = caller.tenant

    def plan() -> ChatErasure:
        _await_stored(tenant.log.settings)
        holdings = holdings_of(tenant.log, tenant.database, subject)
        return ChatErasure(tenant.log, tenant.database, holdings, f"key {caller.key_id}", with_copies=with_copies)

    erasure = await tenant.read(plan)
    if dry_run:
        preview = await tenant.read(erasure.preview)
        return json_response(preview.as_json())
    if outcome := await _carry_out(caller, erasure):
        return await _answer_for(tenant, outcome, outcome.as_json())
    return json_response({"chatIds": erasure.chat_ids, "message": _ACCEPTED}, 202)


def _await_stored(settings: Settings) -> None:
    """Wait until Postgres has what Kafka has, since a label that is still on its way would be missed."""
    try:
        with closing(Database(settings)) as database:
            Workers(settings, database, _CATCH_UP_S).await_stored()
    except (TurnlogError, KafkaException) as error:
        log.warning("an erasure cannot begin: %s", error)
        raise HTTPException(503, "the log is behind, so nothing was erased; try again", RETRY_SOON) from None


async def _carry_out(caller: Caller, erasure: ChatErasure) -> Erasure | None:
    """Send the erasure's requests, and return its outcome, or None if that takes longer than a client would wait."""
    tenant = caller.tenant
    publisher = caller.parts.publisher
    for first, *others in filter(None, erasure.rounds):
        prepared = publisher.prepare(first)
        for request in others:
            prepared.add(request)
        await publisher.publish(prepared, tenant)
    waiting = erasure.requests

    def are_clean() -> bool:
        while waiting and is_clean(tenant.database, tenant.log.settings, waiting[-1]):
            waiting.pop()
        return not waiting

    async for _ in caller.parts.feed.wakes_async(_PATIENCE_S):
        if await tenant.read(are_clean):
            return await tenant.read(erasure.finish)
    return None


async def _answer_for(tenant: Tenant, erasure: Erasure, answer: dict[str, Any]) -> Response:
    if not erasure.is_complete:
        return json_response(answer, 207)
    if lake := await tenant.read(lambda: lake_promise(tenant.database)):
        answer |= lake.as_json()
    with suppress(KafkaException):
        answer["kafkaForgetsBy"] = await tenant.read(lambda: kafka_forgets_by(tenant.log.settings, tenant.database))
    return json_response(answer)
