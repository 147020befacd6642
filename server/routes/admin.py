"""The routes for a key with the admin scope."""

from contextlib import aclosing, suppress

from confluent_kafka import KafkaException
from fastapi import APIRouter, Response

from turnlog.integrity.chain_walk import describe_tombstone
from turnlog.operations.removal.erasure import erasure_request, has_data, is_clean, kafka_forgets_by
from turnlog.schemas.records.event import check_id
from turnlog.server.callers import CanAdminister
from turnlog.server.errors import json_response, not_found

_PATIENCE_S = 60

router = APIRouter(prefix="/v1", tags=["admin"])


@router.delete("/chats/{chat_id:id}", responses={202: {"description": "Accepted, but not carried out yet"}})
async def erase_chat(caller: CanAdminister, chat_id: str) -> Response:
    """Erase the chat for good, and close it. It answers once Postgres and the artifact store are clean."""
    check_id("chat_id", chat_id)
    tenant, log, publisher = caller.tenant, caller.tenant.log, caller.parts.publisher
    if not await tenant.read(lambda: has_data(log.database, tenant.id, chat_id)):
        raise not_found(f"chat {chat_id!r}")
    request = await tenant.read(lambda: erasure_request(log, chat_id, f"key {caller.key_id}"))
    await publisher.publish([publisher.prepare(request)])
    async with aclosing(caller.parts.hub.wakes(_PATIENCE_S)) as wakes:
        async for _ in wakes:
            if await tenant.read(lambda: is_clean(log.database, log.settings, request)):
                answer = describe_tombstone(await tenant.read(lambda: next(log.iterate(chat_id))))
                with suppress(KafkaException):
                    answer["kafkaForgetsBy"] = await tenant.read(lambda: kafka_forgets_by(log.settings, log.database))
                return json_response({"chatId": chat_id, **answer})
    return json_response({"chatId": chat_id, "message": "the erasure is in the log, and will be carried out"}, 202)
