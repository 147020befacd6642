"""Events as they wait for Kafka: encoded, and with their large values still inside or already offloaded."""

import msgspec

from turnlog.runtime import Settings
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.avro.codec import EVENTS
from turnlog.schemas.limits import MAX_PAYLOAD_BYTES, OFFLOAD_ABOVE_BYTES
from turnlog.schemas.payloads.json_text import size_in_bytes
from turnlog.schemas.records.event import record_key


class PackedEvent(msgspec.Struct, gc=False):
    """Untracked, or a long queue would slow each of the application's garbage collections."""

    key: bytes
    record: bytes
    event_id: str
    is_large: bool


def _packed(event: Event, record: bytes) -> PackedEvent:
    is_large = len(record) > OFFLOAD_ABOVE_BYTES and size_in_bytes(event.payload_json) > OFFLOAD_ABOVE_BYTES
    return PackedEvent(record_key(event.tenant_id, event.chat_id), record, event.id, is_large)


def packed_events(records: list[bytes]) -> list[PackedEvent]:
    return [_packed(EVENTS.decode(record), record) for record in records]


class Packer:
    def __init__(self, settings: Settings) -> None:
        self._store = ArtifactStore.if_any(settings)

    def pack(self, event: Event) -> PackedEvent:
        """It does no I/O."""
        item = _packed(event, EVENTS.encode(event))
        if item.is_large and not self._store and (size := size_in_bytes(event.payload_json)) > MAX_PAYLOAD_BYTES:
            raise InvalidEventError(
                f"the payload has {size:,} bytes; above {MAX_PAYLOAD_BYTES:,} it needs an artifact store "
                "that the readers can reach too: set TURNLOG_ARTIFACT_URL",
                "too_large",
            )
        return item

    def offloaded(self, item: PackedEvent) -> PackedEvent:
        """Its artifacts are durable when this returns."""
        if not (item.is_large and self._store):
            return item
        return PackedEvent(
            item.key, EVENTS.encode(self._store.offload(EVENTS.decode(item.record))), item.event_id, False
        )
