"""The record of a projection's topic."""

import msgspec

from .event import is_id

DEFERRED_STATUS = "(deferred)"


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


def status_of(state: object) -> str:
    status = state.get("status") if isinstance(state, dict) else None
    return str(status) if is_id(status) else ""


def entity_key(tenant_id: str, chat_id: str, key: str) -> bytes:
    return f"{tenant_id}\0{chat_id}\0{key}".encode()
