"""The table `turnlog_spend`, to which removed rows move if a cost is counted from them."""

from collections.abc import Collection

from turnlog.runtime.postgres.connections import Connection, Queryable, microseconds
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY, columns_of
from turnlog.runtime.postgres.log_table.reading.filters import Filters, where_clause
from turnlog.runtime.postgres.paging import USUAL_SIZE, Page, PageSize, Shape, fetch_page, json_size
from turnlog.schemas import Row
from turnlog.schemas.meanings.spend import CALL_TYPES
from turnlog.schemas.payloads.json_text import queryable
from turnlog.schemas.records.event import NO_CHAT, Chat
from turnlog.schemas.times import to_datetime

Place = tuple[str, int]
"""A row's chat id and its sequence number, which stay the same when it moves from the log."""

# The size of a row says nothing of its artifacts.
_OFFLOADED_PAGE = PageSize(max_items=16)

# The types are spelled out, so that Postgres sees that the partial indexes apply.
_IS_WHOLE = f"event_type IN {CALL_TYPES!r}"

HAS_WHOLE_ROWS = f"""
    EXISTS (SELECT FROM turnlog_spend WHERE (tenant_id, chat_id) = (removal.tenant_id, removal.chat_id) AND {_IS_WHOLE})
"""
"""The condition that the chat of a `removal` still has rows that are not reduced, and so hold users' text."""

DIGEST_MARK = "#"
"""The digest that a removed row has in place of its session's id begins with this."""

_DIGEST_OF_SESSION_ID = f"""
    '{DIGEST_MARK}' || left(encode(sha256(convert_to(tenant_id || ' ' || session_id, 'UTF8')), 'hex'), 32)
"""

# Only an inserted row can have another time, and no reader could load it.
_HAS_VALID_TIME = "created_at >= '0001-01-01 00:00+00' AND created_at < '10000-01-01 00:00+00'"

# The payload is passed on as it is stored, so Postgres neither expands nor parses it.
_MOVE = f"""
    INSERT INTO turnlog_spend
    SELECT coalesce(sequence_number, nextval('turnlog_spend_without_chat')), created_at, tenant_id, {CHAT_KEY}, id,
        event_type, payload, {_DIGEST_OF_SESSION_ID}, payload_exact, delivery_id, offloaded, duration_ms
    FROM {{source}} AND {_IS_WHOLE} AND {_HAS_VALID_TIME} ON CONFLICT DO NOTHING
"""
_UNSTORED = """
    unnest(
        %b::bigint[], %b::timestamptz[], %b::text[], %b::text[], %b::text[], %b::text[], %b::text[]::json[],
        %b::text[], %b::text[], %b::text[], %b::text[], %b::float8[]
    ) AS unstored (
        sequence_number, created_at, tenant_id, chat_id, id, event_type, payload,
        payload_exact, session_id, delivery_id, offloaded, duration_ms
    ) WHERE true
"""

_REDUCE = f"""
    UPDATE turnlog_spend
    SET id = kept.new_id, event_type = kept.new_type, payload = kept.new_payload::json, payload_exact = kept.new_exact,
        delivery_id = NULL, offloaded = NULL, duration_ms = NULL
    FROM unnest(%b::bigint[], %b::text[], %b::text[], %b::text[], %b::text[])
        AS kept (number, new_id, new_type, new_payload, new_exact)
    WHERE (tenant_id, chat_id) = (%s, %s) AND sequence_number = kept.number AND {_IS_WHOLE} RETURNING 1
"""

_DELETE = "DELETE FROM turnlog_spend WHERE (tenant_id, chat_id) = (%s, %s) AND sequence_number = ANY(%s) RETURNING 1"

# This steps from chat to chat, so its cost does not depend on their lengths.
_CHATS_WITH_WHOLE_ROWS = f"""
    WITH RECURSIVE chats AS (
        (SELECT tenant_id, chat_id FROM turnlog_spend WHERE {_IS_WHOLE} ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT next.* FROM chats, LATERAL (
            SELECT tenant_id, chat_id FROM turnlog_spend
            WHERE {_IS_WHOLE} AND (tenant_id, chat_id) >= (chats.tenant_id, chats.chat_id || chr(1))
            ORDER BY 1, 2 LIMIT 1
        ) AS next
    )
    SELECT * FROM chats ORDER BY random() LIMIT %s
"""

_SESSION_CHATS = f"""
    SELECT chat_id FROM turnlog_spend WHERE tenant_id = %(tenant)s AND chat_id <> '' AND session_digest = ANY (ARRAY[
        %(session)s,
        (SELECT {_DIGEST_OF_SESSION_ID} FROM (SELECT %(tenant)s::text, %(session)s::text) AS s (tenant_id, session_id))
    ])
    GROUP BY 1 ORDER BY min(created_at), 1
"""
_SESSION_OF_DIGEST = f"""
    SELECT session_id FROM (
        SELECT DISTINCT tenant_id, session_id FROM harness_event_log WHERE tenant_id = %s AND session_id IS NOT NULL
    ) AS sessions WHERE {_DIGEST_OF_SESSION_ID} = %s
"""


def _row(
    tenant_id: str,
    chat_id: str,
    sequence_number: int,
    event_id: str,
    event_type: str,
    created_at_us: int,
    payload_json: str,
    session_digest: str | None,
    delivery_id: str | None,
    offloaded: str | None,
    duration_ms: float | None,
) -> Row:
    return Row(
        tenant_id=tenant_id,
        chat_id=chat_id or None,
        sequence_number=sequence_number,
        prev_hash=b"",
        row_hash=b"",
        id=event_id,
        event_type=event_type,
        created_at_us=created_at_us,
        severity="info",
        actor_type="system",
        payload_json=payload_json,
        session_id=session_digest,
        delivery_id=delivery_id,
        offloaded=offloaded,
        duration_ms=duration_ms,
    )


_ROWS = Shape(
    columns=f"""
        tenant_id, chat_id, sequence_number, id, event_type, {microseconds("created_at")},
        coalesce(payload_exact, payload::text), session_digest, delivery_id, offloaded, duration_ms::float8
    """,
    size=f"{json_size('payload')} + coalesce(octet_length(payload_exact), 0) + octet_length(concat(id, offloaded))",
    make=_row,
)


def move_to_spend(connection: Connection, condition: str, parameters: dict[str, object]) -> None:
    """Copy the calls and spans among the log's rows that meet a condition, and that are about to be deleted."""
    connection.execute(_MOVE.format(source=f"harness_event_log WHERE {condition}"), parameters, prepare=False)


def add_to_spend(connection: Connection, rows: Collection[Row]) -> None:
    """Add rows of `CALL_TYPES` that were removed before they reached the log table."""
    values = [
        (
            row.sequence_number or None,
            to_datetime(row.created_at_us),
            row.tenant_id,
            row.chat_id,
            row.id,
            row.event_type,
            *_payload_columns(row),
            row.session_id,
            row.delivery_id,
            row.offloaded,
            row.duration_ms,
        )
        for row in rows
    ]
    if values:
        connection.execute(_MOVE.format(source=_UNSTORED), columns_of(values), prepare=False)


def _payload_columns(row: Row) -> tuple[str, str | None]:
    payload = queryable(row.payload_json)
    return payload, None if payload == row.payload_json else row.payload_json


def chats_with_whole_rows(database: Queryable, limit: int) -> list[Chat]:
    """Return up to `limit` chats that have rows which are not reduced yet, chosen at random."""
    return list(database.fetch(_CHATS_WITH_WHOLE_ROWS, [limit]))


def whole_rows(database: Queryable, chat: Chat, *, offloaded: bool) -> list[Row]:
    """Return a page of the chat's rows that are not reduced yet: either those with offloaded values, or the others."""
    candidates = f"""
        SELECT * FROM turnlog_spend
        WHERE (tenant_id, chat_id) = (%s, %s) AND {_IS_WHOLE} AND (offloaded IS NOT NULL) = %s ORDER BY sequence_number
    """
    size = _OFFLOADED_PAGE if offloaded else USUAL_SIZE
    return fetch_page(database, _ROWS, candidates, [*chat, offloaded], size).items


def reduce_rows(database: Queryable, chat: Chat, kept: dict[int, Row | None]) -> None:
    """Replace the chat's whole rows of these sequence numbers with their kept rows, and delete those that have none."""
    values = [(number, row.id, row.event_type, *_payload_columns(row)) for number, row in kept.items() if row]
    if values:
        database.fetch(_REDUCE, [*columns_of(values), *chat])
    if numbers := [number for number, row in kept.items() if row is None]:
        database.fetch(_DELETE, [*chat, numbers])


def spend_page(database: Queryable, tenant_id: str, filters: Filters, after: Place, until: Place | None) -> Page[Row]:
    """Return the matching rows after one place, and up to another if given. `filters` has types, chat and times."""
    where, parameters = where_clause(tenant_id, filters)
    where += " AND (chat_id, sequence_number) > (%s, %s)"
    parameters += after
    if until:
        where += " AND (chat_id, sequence_number) <= (%s, %s)"
        parameters += until
    candidates = f"SELECT * FROM turnlog_spend WHERE {where} ORDER BY chat_id, sequence_number"
    return fetch_page(database, _ROWS, candidates, parameters)


def place_of(row: Row) -> Place:
    """Return the place of a row of the log or of `turnlog_spend`."""
    return row.chat_id or NO_CHAT, row.sequence_number


def removed_session_chats(database: Queryable, tenant_id: str, session: str) -> list[str]:
    """Return the chats that have removed calls or spans of a session, which is given by its id or by its digest."""
    return [chat_id for (chat_id,) in database.fetch(_SESSION_CHATS, {"tenant": tenant_id, "session": session})]


def session_of_digest(database: Queryable, tenant_id: str, digest: str) -> str | None:
    """Return the id of the log's session that has a kept row's digest, if any. This reads every session's id."""
    return next((session_id for (session_id,) in database.fetch(_SESSION_OF_DIGEST, [tenant_id, digest])), None)
