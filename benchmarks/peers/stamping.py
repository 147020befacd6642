"""What every peer does to an event: the same number and hash, but no validation and no search for duplicates."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NO_HEAD = (0, "00" * 32)
COLUMNS = (
    *("tenant_id", "chat_id", "sequence_number", "id", "event_type", "created_at", "severity", "actor_type"),
    *("tool_call_id", "payload", "prev_hash", "row_hash"),
)
INSERT = f"INSERT INTO harness_event_log ({', '.join(COLUMNS)}) VALUES ({', '.join(['%s'] * len(COLUMNS))})"


def stamp(event, head):
    """The row's values, and the new head."""
    number, prev_hash = head[0] + 1, bytes.fromhex(head[1])
    call_id = event["attributes"].get("tool_call_id")
    names = event["tenant_id"], event["chat_id"], number, event["id"], event["event_type"]
    rest = event["severity"], event["actor_type"]
    hashed = (
        "turnlog.row.v1",
        *names,
        event["created_at_us"],
        *rest,
        *(("tool_call_id", call_id) if call_id else ()),
        "",
    )
    payload = event["payload_json"]
    row_hash = sha256(prev_hash + "\0".join(map(str, hashed)).encode() + sha256(payload.encode()).digest()).digest()
    created_at = EPOCH + timedelta(microseconds=event["created_at_us"])
    return (*names, created_at, *rest, call_id, payload, prev_hash, row_hash), (number, row_hash.hex())
