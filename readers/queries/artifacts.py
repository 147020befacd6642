"""The artifacts that a chat's rows refer to."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turnlog.runtime.artifacts import ArtifactStore
from turnlog.schemas import Row
from turnlog.schemas.payloads.offloading import REFERENCE_PREFIX, ArtifactError, Offloaded
from turnlog.schemas.records.event import NO_CHAT


class Artifact(NamedTuple):
    """A large value of a row's payload, which is kept in the artifact store."""

    reference: str
    sequence_number: int
    path: list[str]
    """The path to the value's place in the payload."""
    size_bytes: int | None
    """The size, or None if the artifact is missing from the store."""

    def as_json(self) -> dict[str, object]:
        """Return the fields under their JSON names."""
        return {
            "ref": self.reference,
            "sequenceNumber": self.sequence_number,
            "path": self.path,
            "sizeBytes": self.size_bytes,
        }


def artifacts_of(row: Row, store: ArtifactStore) -> Iterator[Artifact]:
    """Yield each artifact of a row that has offloaded values, and ask the store for its size."""
    chat = (row.tenant_id, row.chat_id or NO_CHAT)
    for path, digest in Offloaded.parse(row.offloaded or "").artifacts:
        yield Artifact(
            reference=REFERENCE_PREFIX + digest,
            sequence_number=row.sequence_number,
            path=path,
            size_bytes=store.size(chat, digest),
        )


def digest_in(reference: str) -> str:
    """Return the digest that a reference names. A bare digest will do, and anything else raises ArtifactError."""
    digest = reference.removeprefix(REFERENCE_PREFIX)
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ArtifactError(
            f"{reference!r:.80} is not a reference that turnlog made, which is {REFERENCE_PREFIX}<64 hex digits>"
        )
    return digest
