"""The reads of the log that fill the usage index."""

from collections.abc import Collection, Mapping

from turnlog.runtime.postgres.connections import Queryable, microseconds
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_FAILED
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.spend import CALL_TYPES

_ENTANGLED = f"""
    SELECT chat FROM unnest(%b::text[], %b::bigint[]) AS wanted (chat, after), LATERAL (
        SELECT FROM harness_event_log
        WHERE tenant_id = %s AND chat_id = wanted.chat AND event_type IN {CALL_TYPES!r} AND CASE event_type
            WHEN '{SPAN}' THEN sequence_number > wanted.after
            WHEN '{MODEL_FAILED}' THEN strpos(payload::text, %s) > 0
        END LIMIT 1
    ) AS found
"""
_WITH_SPEND = """
    SELECT chat FROM unnest(%b::text[]) AS wanted (chat),
        LATERAL (SELECT FROM turnlog_spend WHERE tenant_id = %s AND chat_id = wanted.chat LIMIT 1) AS found
"""
_STARTS = f"""
    SELECT chat, sequence_number, left(payload->>'callId', 512), {microseconds("created_at")},
        left(payload->'request'->>'model', 512)
    FROM unnest(%b::text[], %b::bigint[], %b::integer[]) AS wanted (chat, until, count), LATERAL (
        SELECT * FROM harness_event_log
        WHERE tenant_id = %s AND chat_id = wanted.chat AND sequence_number < until AND event_type = '{MODEL_CALLED}'
        ORDER BY sequence_number DESC LIMIT count
    ) AS log
"""


def entangled_chats(database: Queryable, tenant_id: str, afters: Mapping[str, int], cause: str) -> set[str]:
    """Return the chats that have a span after their sequence number, or any failure that names the cause."""
    return {chat for (chat,) in database.fetch(_ENTANGLED, [list(afters), list(afters.values()), tenant_id, cause])}


def chats_with_spend(database: Queryable, tenant_id: str, chat_ids: Collection[str]) -> set[str]:
    """Return those of the chats that have had calls or spans removed."""
    return {chat for (chat,) in database.fetch(_WITH_SPEND, [list(chat_ids), tenant_id])}


def call_starts(
    database: Queryable, tenant_id: str, wanted: Mapping[str, tuple[int, int]]
) -> list[tuple[str, int, str | None, int, str | None]]:
    """Return so many of each chat's `harness.model.called` rows before a sequence number, the latest first.

    Each is a chat, a sequence number, a call id, a time, and the model that was asked for.
    """
    untils = [until for until, _ in wanted.values()]
    counts = [count for _, count in wanted.values()]
    return list(database.fetch(_STARTS, [list(wanted), untils, counts, tenant_id]))
