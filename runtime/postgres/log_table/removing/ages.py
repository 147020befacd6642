"""Finding what is older than its tenant keeps it."""

from datetime import datetime

from turnlog.runtime.postgres.connections import Queryable, microseconds
from turnlog.runtime.postgres.log_table.fragments import CHAT_KEY
from turnlog.schemas.payloads.manifests import MANIFEST_TYPE
from turnlog.schemas.records.removal import ERASED, EXPIRED

# No row is younger than the moment at which it was stored, whatever its producer says.
_TIME = "least(created_at, stored_at)"

_OLD_WITHOUT_CHAT = f"""
    SELECT id, {microseconds(_TIME)} FROM harness_event_log
    WHERE tenant_id = %(tenant)s AND {CHAT_KEY} = '' AND id > %(after)s AND {_TIME} < %(cutoff)s
        AND event_type <> '{ERASED}' AND (event_type = '{MANIFEST_TYPE}') = %(manifests)s
    ORDER BY id LIMIT %(limit)s
"""

_ONLY_OLD_LETTERS = f"""
    SELECT chat_id, coalesce(head.sequence_number, 0), {microseconds("first_at")}, {microseconds("last_at")} FROM (
        SELECT chat_id, min(rejected_at) AS first_at, max(rejected_at) AS last_at FROM turnlog_dead_letters
        WHERE tenant_id = %(tenant)s AND chat_id <> '' GROUP BY 1
    ) AS letters LEFT JOIN LATERAL (
        SELECT sequence_number, event_type FROM harness_event_log
        WHERE tenant_id = %(tenant)s AND chat_id = letters.chat_id ORDER BY sequence_number DESC LIMIT 1
    ) AS head ON true
    WHERE last_at < %(cutoff)s AND (head.event_type IS NULL OR head.event_type = '{EXPIRED}') ORDER BY 1
"""

_NEEDED_MANIFESTS = """
    SELECT DISTINCT manifest_hash FROM harness_event_log WHERE tenant_id = %s AND manifest_hash = ANY(%s::text[])
"""


def has_row_since(database: Queryable, tenant_id: str, chat_id: str, cutoff: datetime) -> bool:
    """Tell whether the chat has a row that is dated at or after the cutoff, and was not stored before it."""
    query = f"SELECT FROM harness_event_log WHERE (tenant_id, chat_id) = (%s, %s) AND {_TIME} >= %s LIMIT 1"
    return bool(database.fetch(query, [tenant_id, chat_id, cutoff]))


def chats_with_only_old_letters(
    database: Queryable, tenant_id: str, cutoff: datetime
) -> list[tuple[str, int, int, int]]:
    """Return the open chats that have no row but a tombstone, and whose dead letters are all older than the cutoff.

    Each result holds the chat's id, its last sequence number, and its first and last letter's time in microseconds.
    """
    return list(database.fetch(_ONLY_OLD_LETTERS, {"tenant": tenant_id, "cutoff": cutoff}))


def old_chatless_rows(
    database: Queryable, tenant_id: str, cutoff: datetime, *, manifests: bool, after: str, limit: int
) -> dict[str, int]:
    """Return the ids that follow `after` among the old rows of no chat, in order, with their times in microseconds.

    They are either the manifests or the other events. The tombstone of a tenant's erasure is never among them.
    """
    parameters = {"tenant": tenant_id, "cutoff": cutoff, "manifests": manifests, "after": after, "limit": limit}
    return dict(database.fetch(_OLD_WITHOUT_CHAT, parameters))


def needed_manifests(database: Queryable, tenant_id: str, manifest_hashes: list[str]) -> set[str]:
    """Return those of the manifests that a row names. This reads all of the tenant's rows."""
    return {manifest_hash for (manifest_hash,) in database.fetch(_NEEDED_MANIFESTS, [tenant_id, manifest_hashes])}
