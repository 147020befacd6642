"""Checking a chat's hash chain."""

import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, Literal

from ..runtime.queries import ROW_COLUMNS
from ..schemas import InvalidEventError, Row
from ..schemas.chain import GENESIS_HASH, row_hash
from ..schemas.event import NO_CHAT, written_digest
from ..schemas.manifests import MANIFEST_TYPE
from ..schemas.offloading import ArtifactError
from ..schemas.payloads import queryable
from .selection import Selection, paged

_COLUMNS = f"{ROW_COLUMNS}, CASE WHEN payload_exact IS NOT NULL THEN payload::text END"

_MANIFEST_LAG_S = 5

_UNNUMBERED = """
    SELECT id FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s AND sequence_number IS NULL
    UNION ALL
    SELECT id FROM harness_event_log WHERE tenant_id = %(tenant)s AND chat_id = %(chat)s AND sequence_number < 1
    LIMIT 1
"""


@dataclass(frozen=True)
class Damage:
    sequence_number: int
    kind: Literal["missing", "altered", "unlinked", "inserted", "artifact", "manifest"]
    message: str


@dataclass(frozen=True)
class Verification:
    chat_id: str
    rows: int
    """How many rows were found good, from the first on."""
    head_hash: str
    """Of the last good row, in hex."""
    damage: Damage | None

    @property
    def ok(self) -> bool:
        return self.damage is None

    def __bool__(self) -> bool:
        return self.ok

    def as_json(self) -> dict[str, Any]:
        damage = self.damage and dict(zip(("sequenceNumber", "kind", "message"), astuple(self.damage), strict=True))
        return {"chatId": self.chat_id, "ok": self.ok, "rows": self.rows, "headHash": self.head_hash, "damage": damage}


def verify_chat(selection: Selection, chat_id: str, resolve: Callable[[Row], Row]) -> Verification:
    good, head_hash = 0, GENESIS_HASH
    manifests: set[str | None] = {None}
    pages = paged(lambda _: selection.chat_page(chat_id, good, {}, columns=_COLUMNS))
    values: Any
    for page in pages:
        for values in page:
            row = Row(*values[:-1])
            damage = _damage_to(row, values[-1], good + 1, head_hash)
            if not damage and (row.offloaded or row.manifest_hash not in manifests):
                damage = _broken_reference(selection, row, resolve, manifests)
            if damage:
                return Verification(chat_id, good, head_hash.hex(), damage)
            good, head_hash = row.sequence_number, row.row_hash
    damage = None if good else Damage(1, "missing", "the chat has no rows")
    for (event_id,) in selection.database.fetch(_UNNUMBERED, {"tenant": selection.tenant_id, "chat": chat_id}):
        damage = Damage(0, "inserted", f"event {event_id!r} stands outside the chain, with no valid sequence number")
    return Verification(chat_id, good, head_hash.hex(), damage)


def _damage_to(row: Row, queryable_copy: str | None, number: int, prev_hash: bytes) -> Damage | None:
    if row.sequence_number != number:
        return Damage(number, "missing", f"row {number} is missing; the next one stored is {row.sequence_number}")
    if row.prev_hash != prev_hash:
        return Damage(number, "unlinked", f"the prev_hash of row {number} is not the hash of the row before it")
    try:
        intact = row.row_hash == row_hash(prev_hash, number, row.to_event())
    except InvalidEventError:
        intact = False
    if not intact:
        return Damage(number, "altered", f"row {number} does not match its hash")
    if queryable(row.payload_json) != (queryable_copy or row.payload_json):
        return Damage(number, "altered", f"the payload of row {number} is not the copy of its payload_exact")
    return None


def stored_manifest(selection: Selection, manifest_hash: str) -> Row | None:
    row = selection.event(NO_CHAT, manifest_hash)
    intact = row and row.event_type == MANIFEST_TYPE and f"sha256:{written_digest(row.to_event())}" == manifest_hash
    return row if intact else None


def _broken_reference(
    selection: Selection, row: Row, resolve: Callable[[Row], Row], manifests: set[str | None]
) -> Damage | None:
    number = row.sequence_number
    try:
        resolve(row)
    except ArtifactError as error:
        return Damage(number, "artifact", f"row {number}: {error}")
    # A manifest travels on another partition than the rows that name it, so it can be stored a moment later.
    deadline = min(time.time(), row.created_at_us / 1e6) + _MANIFEST_LAG_S
    while row.manifest_hash not in manifests and not stored_manifest(selection, str(row.manifest_hash)):
        if time.time() > deadline:
            return Damage(
                number, "manifest", f"the manifest_hash of row {number}, {row.manifest_hash}, resolves to nothing"
            )
        time.sleep(0.1)
    manifests.add(row.manifest_hash)
    return None
