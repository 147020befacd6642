"""The dead letter: a record that cannot become a row, kept with the reason."""

import msgspec

from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.limits import MAX_EVENT_BYTES
from turnlog.schemas.records.event import Event, is_id
from turnlog.schemas.times import now_us, to_iso

CHAT_ERASED = "the chat has been erased, and takes no more events"


class DeadLetter(msgspec.Struct):
    """The fields of `avro/dead_letter.v1.avsc`."""

    tenant_id: str
    chat_id: str
    event_id: str
    delivery_id: str
    code: str
    reason: str
    rejected_at_us: int
    source_partition: int
    source_offset: int
    size_bytes: int
    record: bytes

    def as_json(self) -> dict[str, object]:
        return {
            "tenantId": self.tenant_id or None,
            "chatId": self.chat_id or None,
            "id": self.event_id or None,
            "code": self.code,
            "reason": self.reason,
            "rejectedAt": to_iso(self.rejected_at_us),
            "partition": self.source_partition,
            "offset": self.source_offset,
            "sizeBytes": self.size_bytes,
            "recordBase64": self.record,
        }


def dead_letter(
    error: InvalidEventError, event: Event | None, record: bytes, partition: int, offset: int
) -> DeadLetter:
    ids = (*event.key, event.attributes.get("delivery_id", "")) if event else ("", "", "", "")
    tenant_id, chat_id, event_id, delivery_id = (value if is_id(value) else "" for value in ids)
    return DeadLetter(
        tenant_id,
        chat_id,
        event_id,
        delivery_id,
        error.code,
        str(error),
        now_us(),
        partition,
        offset,
        len(record),
        # Compression lets a record of any size into the events topic.
        b"" if error.code == "chat_erased" else record[:MAX_EVENT_BYTES],
    )


def conflict(event: Event) -> InvalidEventError:
    return InvalidEventError(f"the chat already has an event {event.id!r} with another type or payload", "id_conflict")
