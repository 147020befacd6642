"""The hash that links each row to the one before it, as `docs/hash.md` defines it."""

from hashlib import sha256

from turnlog.schemas.records.event import Event

GENESIS_HASH = bytes(32)
"""A chat's first row has these 32 zero bytes as its `prev_hash`."""


def row_hash(prev_hash: bytes, sequence_number: int, event: Event) -> bytes:
    """Return the SHA-256 of the row that has this event, at this number, after the row with the hash `prev_hash`."""
    # No stored text can hold a NUL, so it separates the fields without ambiguity.
    fields = (
        f"turnlog.row.v1\0{event.tenant_id}\0{event.chat_id}\0{sequence_number}\0{event.id}\0"
        f"{event.event_type}\0{event.created_at_us}\0{event.severity}\0{event.actor_type}\0"
    )
    if event.attributes:
        for name, value in sorted(event.attributes.items()):
            fields += f"{name}\0{value}\0"
    payload_hash = sha256(event.payload_json.encode()).digest()
    return sha256(prev_hash + fields.encode() + payload_hash).digest()
