"""Finding the chats that were made from others, or that repeat them."""

from turnlog.runtime.postgres.connections import Queryable, microseconds
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.vocabulary import HISTORY_ADDED
from turnlog.schemas.times import to_datetime

_MODEL_CALL_TYPES = (MODEL_CALLED, MODEL_RESPONDED)

# A fork that broke off has no RunForked. The RunStarted of a fork's fork still names the first run.
_MADE_FROM = """
    SELECT DISTINCT chat_id, is_fork FROM (
        SELECT chat_id, payload, event_type = 'RunForked' OR payload->'inheritedFrom' IS NOT NULL AS is_fork
        FROM harness_event_log
        WHERE tenant_id = %(tenant)s AND event_type IN ('RunStarted', 'RunForked') AND chat_id IS NOT NULL
    ) AS beginning
    WHERE CASE
        WHEN is_fork THEN %(runs)s::text[]
            && ARRAY[payload->'forkedFrom'->>'runId', payload->'inheritedFrom'->>'runId', payload->>'runId']
        ELSE payload->>'parentRunId' = ANY(%(runs)s::text[])
    END ORDER BY 1
"""

# A history is written after each run, so every run of its session shares turns with it, however early.
_BEGINNINGS = f"""
    WITH chats AS (
        SELECT array_agg(DISTINCT session_id) AS session_ids, CASE
            WHEN bool_or(event_type = '{HISTORY_ADDED}') THEN '-infinity'
            ELSE coalesce(min(created_at) FILTER (WHERE event_type = 'RunStarted'), min(created_at))
        END AS began_at
        FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = ANY(%(chats)s::text[]) GROUP BY chat_id
    )
    SELECT session_id, {microseconds("min(began_at)")} FROM chats, unnest(session_ids) AS session_id
    WHERE session_id IS NOT NULL GROUP BY 1
"""

# A fork begins at the same moment as its origin, which is therefore not later.
_LATER_IN_SESSION = f"""
    WITH sessions (session_id, began_at) AS (SELECT * FROM unnest(%(sessions)s::text[], %(times)s::timestamptz[])),
    members AS (
        SELECT member.chat_id, min(began_at) AS began_at FROM sessions, LATERAL (
            SELECT DISTINCT chat_id FROM harness_event_log
            WHERE tenant_id = %(tenant)s AND session_id = sessions.session_id
        ) AS member GROUP BY 1
    )
    SELECT chat_id, event_type FROM members, LATERAL (
        SELECT event_type, created_at FROM harness_event_log
        WHERE tenant_id = %(tenant)s AND chat_id = members.chat_id AND CASE
            WHEN event_type = 'RunStarted' THEN created_at > began_at AND EXISTS (
                SELECT FROM harness_event_log
                WHERE tenant_id = %(tenant)s AND chat_id = members.chat_id AND event_type IN {_MODEL_CALL_TYPES!r}
            )
            ELSE event_type IN ('{SPAN}', '{HISTORY_ADDED}') AND created_at >= began_at
        END ORDER BY sequence_number LIMIT 1
    ) AS later ORDER BY created_at, 1
"""

_EXPIRED_BY = """
    SELECT FROM turnlog_removals JOIN harness_event_log USING (tenant_id, chat_id, sequence_number)
    WHERE tenant_id = %s AND NOT is_closed AND payload->>'by' = %s LIMIT 1
"""


def runs_made_from(database: Queryable, tenant_id: str, run_ids: list[str]) -> tuple[list[str], list[str]]:
    """Return the runs that name one of these as their parent, and those that were forked from one."""
    found = database.fetch(_MADE_FROM, {"tenant": tenant_id, "runs": run_ids})
    sub_runs = [chat_id for chat_id, is_fork in found if not is_fork]
    forks = [chat_id for chat_id, is_fork in found if is_fork]
    return sub_runs, forks


def beginnings_by_session(database: Queryable, tenant_id: str, chat_ids: list[str]) -> dict[str, int]:
    """Return the chats' sessions, each with the time in microseconds at which the first of its chats here began."""
    return dict(database.fetch(_BEGINNINGS, {"tenant": tenant_id, "chats": chat_ids}))


def later_in_session(database: Queryable, tenant_id: str, began_us: dict[str, int]) -> dict[str, str]:
    """Return the chats of some sessions that may repeat a chat which began at the given time, the earliest first.

    Each comes with the type of the row that shows it: a span or an addition to a history from that chat's beginning on,
    or the start of a later run that called a model.
    """
    parameters = {"tenant": tenant_id, "sessions": list(began_us), "times": list(map(to_datetime, began_us.values()))}
    return dict(database.fetch(_LATER_IN_SESSION, parameters))


def has_expired_by(database: Queryable, tenant_id: str, by: str) -> bool:
    """Return whether one of the tenant's chats begins with the tombstone of an expiry that `by` asked for."""
    return bool(database.fetch(_EXPIRED_BY, [tenant_id, by]))
