"""The record of a projection's topic, which carries one entity, and that record's Kafka key."""

from hashlib import sha256

import msgspec

from turnlog.schemas.records.event import is_id

DEFERRED_STATUS = "(deferred)"
"""The status of an entity whose state is not kept, and must be folded from the rows on each read."""
ERASED_STATUS = "(erased)"
"""The status of an entity that has gone with its chat."""

_KEY_DIGEST_HEX_DIGITS = 32


class EntityRecord(msgspec.Struct, gc=False):
    """The Avro form of an entity. `avro/entity.v1.avsc` describes each field."""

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
        """Return the record's rank. Of two records of one entity the higher rank holds, whichever came last."""
        return self.generation, self.sequence_number

    @property
    def is_removed(self) -> bool:
        """Tell whether the record says that the entity is gone, through a rebuild or with its chat."""
        return not self.state_json and not self.deferred

    @property
    def is_erased(self) -> bool:
        """Tell whether the entity has gone with its chat.

        If so, `key` holds only the digest of the entity's key, since the key may itself have been personal data.
        """
        return self.status == ERASED_STATUS and self.is_removed

    @property
    def record_key(self) -> bytes:
        """Return the Kafka key, which is the same before and after the entity is erased."""
        if self.is_erased:
            return chat_prefix(self.tenant_id, self.chat_id) + self.key.encode()
        return entity_key(self.tenant_id, self.chat_id, self.key)

    def erased(self, generation: int, sequence_number: int) -> "EntityRecord":
        """Return the record that takes this one's place in the topic, so that compaction drops the state."""
        return EntityRecord(
            tenant_id=self.tenant_id,
            chat_id=self.chat_id,
            key=_digest(self.key),
            generation=generation,
            first_sequence_number=0,
            sequence_number=sequence_number,
            status=ERASED_STATUS,
        )


def status_of(state: object) -> str:
    """Return a state's own `status` field, or an empty string if it has none that Postgres could index."""
    if not isinstance(state, dict):
        return ""
    status = state.get("status")
    return str(status) if is_id(status) else ""


def chat_prefix(tenant_id: str, chat_id: str) -> bytes:
    """Return the bytes with which the Kafka keys of all of a chat's entities begin."""
    return f"{tenant_id}\0{chat_id}\0".encode()


def entity_key(tenant_id: str, chat_id: str, key: str) -> bytes:
    """Return an entity's Kafka key. Compaction keeps that for ever, so it has only a digest of the entity's own key."""
    return f"{tenant_id}\0{chat_id}\0{_digest(key)}".encode()


def _digest(key: str) -> str:
    if not key:  # The projection has one entity for the whole chat.
        return ""
    return sha256(key.encode()).hexdigest()[:_KEY_DIGEST_HEX_DIGITS]
