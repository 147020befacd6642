"""The artifacts that a chat's rows refer to."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turnlog.runtime.artifacts import ArtifactStore
from turnlog.schemas import Row
from turnlog.schemas.payloads.offloading import REFERENCE_PREFIX, ArtifactError, Offloaded


class Artifact(NamedTuple):
    reference: str
    sequence_number: int
    path: list[str]
    """Its place in the row's payload."""
    size_bytes: int | None
    """None if it is missing from the store."""

    def as_json(self) -> dict[str, object]:
        return dict(zip(("ref", "sequenceNumber", "path", "sizeBytes"), self, strict=True))


def artifacts_of(row: Row, store: ArtifactStore) -> Iterator[Artifact]:
    for path, digest in Offloaded.parse(row.offloaded or "").artifacts:
        yield Artifact(
            REFERENCE_PREFIX + digest, row.sequence_number, path, store.size((row.tenant_id, row.chat_id or ""), digest)
        )


def digest_in(reference: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", digest := reference.removeprefix(REFERENCE_PREFIX)):
        raise ArtifactError(
            f"{reference!r:.80} is not a reference that turnlog made, which is {REFERENCE_PREFIX}<64 hex digits>"
        )
    return digest
