"""The record of a projection's topic."""

from hashlib import sha256

import msgspec

from turnlog.schemas.records.event import is_id

DEFERRED_STATUS = "(deferred)"
ERASED_STATUS = "(erased)"


class EntityRecord(msgspec.Struct, gc=False):
    """The fields of `avro/entity.v1.avsc`."""

    tenant_id: str
    chat_id: str
    key: str
    generation: int
    first_sequence_number: int
    sequence_number: int
    status: str = ""
    state_json: str = ""
    deferred: str = ""

    @property
    def rank(self) -> tuple[int, int]:
        return self.generation, self.sequence_number

    @property
    def is_removed(self) -> bool:
        return not self.state_json and not self.deferred

    @property
    def is_erased(self) -> bool:
        """Then `key` is the digest of the key, which may itself have been personal."""
        return self.status == ERASED_STATUS and self.is_removed

    @property
    def record_key(self) -> bytes:
        if self.is_erased:
            return chat_prefix(self.tenant_id, self.chat_id) + self.key.encode()
        return entity_key(self.tenant_id, self.chat_id, self.key)

    def erased(self, generation: int, sequence_number: int) -> "EntityRecord":
        """What takes its place in the topic, so that compaction drops the state."""
        digest = _digest(self.key)
        return EntityRecord(self.tenant_id, self.chat_id, digest, generation, 0, sequence_number, ERASED_STATUS)


def status_of(state: object) -> str:
    status = state.get("status") if isinstance(state, dict) else None
    return str(status) if is_id(status) else ""


def chat_prefix(tenant_id: str, chat_id: str) -> bytes:
    return f"{tenant_id}\0{chat_id}\0".encode()


def entity_key(tenant_id: str, chat_id: str, key: str) -> bytes:
    """Compaction keeps a Kafka key for ever, so it has only a digest of the entity's."""
    return f"{tenant_id}\0{chat_id}\0{_digest(key)}".encode()


def _digest(key: str) -> str:
    return key and sha256(key.encode()).hexdigest()[:32]
