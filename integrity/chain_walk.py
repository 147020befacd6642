"""Following a chat's chain row by row, wherever the rows come from."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, Literal

from turnlog.integrity.chain import GENESIS_HASH, row_hash
from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.schemas.records.removal import ERASED, TOMBSTONES

DamageKind = Literal[
    "missing",
    "altered",
    "unlinked",
    "inserted",
    "artifact",
    "manifest",
    "truncated",
    "removed",
    "rewritten",
    "unconfirmed",
    "checkpoint",
]


@dataclass(frozen=True)
class Damage:
    sequence_number: int
    kind: DamageKind
    message: str


@dataclass(frozen=True)
class Verification:
    chat_id: str
    rows: int
    """How many rows were found good, from the first on."""
    head_hash: str
    """Of the last good row, in hex."""
    damage: Damage | None
    anchored_through: int = 0
    """The last row that a signed checkpoint vouches for."""
    anchored_at: str | None = None
    awaited_rows: int = 0
    """Anchored rows that the sink has not stored yet."""
    tombstone: dict[str, Any] | None = None
    """If the chat begins with one: who removed how many rows, and when."""
    anchored_rows: int = 0

    @property
    def ok(self) -> bool:
        return self.damage is None

    def __bool__(self) -> bool:
        return self.ok

    def as_json(self) -> dict[str, Any]:
        damage = self.damage and dict(zip(("sequenceNumber", "kind", "message"), astuple(self.damage), strict=True))
        return {
            "chatId": self.chat_id,
            "ok": self.ok,
            "rows": self.rows,
            "headHash": self.head_hash,
            "damage": damage,
            "anchoredThrough": self.anchored_through,
            "anchoredAt": self.anchored_at,
            "awaitedRows": self.awaited_rows,
            "tombstone": self.tombstone,
        }


def describe_tombstone(row: Row) -> dict[str, Any]:
    reason = "erased" if row.event_type == ERASED else "expired"
    return {"reason": reason, "by": row.payload.get("by"), "rows": row.payload.get("rows"), "at": row.created_at}


class ChainWalk:
    def __init__(self, chat_id: str, resolve: Callable[[Row], object], has_manifest: Callable[[Row], bool]) -> None:
        self.chat_id, self._resolve, self._has_manifest = chat_id, resolve, has_manifest
        self.rows, self.last_number, self.head_hash = 0, 0, GENESIS_HASH
        self.tombstone: Row | None = None
        self._manifests: set[str | None] = {None}

    def step(self, row: Row) -> Damage | None:
        """Moves on to the row, unless it is damaged."""
        number, prev_hash = self.last_number + 1, self.head_hash
        if begins_anew := not self.rows and row.event_type in TOMBSTONES:
            number, prev_hash = row.sequence_number, row.prev_hash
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
        if (row.offloaded or row.manifest_hash not in self._manifests) and (damage := self._broken_reference(row)):
            return damage
        self.rows, self.last_number, self.head_hash = self.rows + 1, number, row.row_hash
        if begins_anew:
            self.tombstone = row
        return None

    def _broken_reference(self, row: Row) -> Damage | None:
        number = row.sequence_number
        try:
            self._resolve(row)
        except ArtifactError as error:
            return Damage(number, "artifact", f"row {number}: {error}")
        if row.manifest_hash not in self._manifests and not self._has_manifest(row):
            reason = f"the manifest_hash of row {number}, {row.manifest_hash}, resolves to nothing"
            return Damage(number, "manifest", reason)
        self._manifests.add(row.manifest_hash)
        return None

    def result(self, damage: Damage | None, **anchoring: Any) -> Verification:
        tombstone = describe_tombstone(self.tombstone) if self.tombstone else None
        anchoring["anchored_rows"] = max(anchoring.get("anchored_through", 0) - (self.last_number - self.rows), 0)
        return Verification(self.chat_id, self.rows, self.head_hash.hex(), damage, tombstone=tombstone, **anchoring)
