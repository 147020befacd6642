"""Checks a chat's hash chain row by row, whether the rows come from Postgres or from a bundle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from turnlog.integrity.chain import GENESIS_HASH, row_hash
from turnlog.integrity.stretches import Hole, Stretch, holes_in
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
    "unproven",
    "checkpoint",
]
"""The kinds of damage that verification tells apart. `docs/integrity.md` explains each."""


@dataclass(frozen=True)
class Damage:
    """The first fault that verification found in a chat.

    `sequence_number` is the row at which it shows, or 0 if the fault lies outside the chain. `kind` is a word for
    programs, such as "altered" or "missing", and `message` says the same for people.
    """

    sequence_number: int
    kind: DamageKind
    message: str


@dataclass(frozen=True)
class Verification:
    """The result of checking one chat. It is true if no damage was found.

    A row is anchored once a signed checkpoint says that it went through the log. A chat can be intact and yet have
    rows that are not anchored, so compare `anchored_rows` with `rows` where that matters.
    """

    chat_id: str
    rows: int
    """The number of rows that were found good, counted from the chat's first stored row."""
    head_hash: str
    """The hash of the last good row, in hex."""
    damage: Damage | None
    """The first fault that was found, or None if the chat is intact."""
    anchored_through: int = 0
    """The number of the row up to which every row is anchored, or 0 if the first is not."""
    anchored_at: str | None = None
    """When the checkpoint of `anchored_through` was signed, in ISO 8601."""
    awaited_rows: int = 0
    """The number of rows that are anchored, but that the sink has not stored yet."""
    tombstone: dict[str, Any] | None = None
    """If the chat begins with a tombstone, this says who removed how many rows, why and when."""
    anchored_rows: int = 0
    """The number of good rows that are anchored."""
    unproven_rows: int = 0
    """The number of rows that will never be anchored, because they may be among records that Kafka has lost."""
    warnings: tuple[str, ...] = ()
    """Each says why rows could have been removed without this check noticing."""

    @property
    def ok(self) -> bool:
        """Tell whether the chat is intact."""
        return self.damage is None

    def __bool__(self) -> bool:
        """Tell whether the chat is intact, as `ok` does."""
        return self.ok

    def as_json(self) -> dict[str, Any]:
        """Return the result as a JSON object whose keys are in camel case."""
        damage = None
        if self.damage is not None:
            damage = {
                "sequenceNumber": self.damage.sequence_number,
                "kind": self.damage.kind,
                "message": self.damage.message,
            }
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
            "unprovenRows": self.unproven_rows,
            "warnings": list(self.warnings),
        }


def inserted(hole: Hole) -> Damage:
    """Return the damage of rows that the checkpoints would have, had they gone through the log."""
    return Damage(hole.first, "inserted", f"{hole} never passed through Kafka")


def describe_tombstone(row: Row) -> dict[str, Any]:
    """Return a JSON object that says whether the chat was erased or expired, by whom, when, and how many rows went."""
    return {
        "reason": "erased" if row.event_type == ERASED else "expired",
        "by": row.payload.get("by"),
        "rows": row.payload.get("rows"),
        "at": row.created_at,
    }


class ChainWalk:
    """Takes one chat's rows in order, and checks each against the one before it.

    Call `step` for each row until it returns damage, and then call `result`. Meanwhile `rows` counts the good rows,
    `last_number` and `head_hash` describe the last of them, and `tombstone` is the first if it is a tombstone.
    """

    def __init__(self, chat_id: str, resolve: Callable[[Row], object], has_manifest: Callable[[Row], bool]) -> None:
        """Start before the chat's first row.

        `resolve` must raise ArtifactError if an artifact of the row is missing or changed. `has_manifest` must tell
        whether the row's manifest exists; it is asked once for each manifest.
        """
        self.chat_id = chat_id
        self.rows = 0
        self.last_number = 0
        self.head_hash = GENESIS_HASH
        self.tombstone: Row | None = None
        self._resolve = resolve
        self._has_manifest = has_manifest
        # None is in the set from the start, because a row without a manifest has none to find.
        self._found_manifests: set[str | None] = {None}

    def step(self, row: Row) -> Damage | None:
        """Check the next row and move on to it. If the row is damaged, return the damage and stay before it."""
        is_opening_tombstone = self.rows == 0 and row.event_type in TOMBSTONES
        if is_opening_tombstone:
            # The rows before it are gone, so the chain starts from what the tombstone itself says.
            number = row.sequence_number
            prev_hash = row.prev_hash
        else:
            number = self.last_number + 1
            prev_hash = self.head_hash

        if 0 < row.sequence_number == self.last_number:
            return Damage(row.sequence_number, "inserted", f"row {row.sequence_number} is there twice")
        if row.sequence_number != number:
            return Damage(number, "missing", f"row {number} is missing; the next one stored is {row.sequence_number}")
        if row.prev_hash != prev_hash:
            return Damage(number, "unlinked", f"the prev_hash of row {number} is not the hash of the row before it")
        try:
            is_intact = row.row_hash == row_hash(prev_hash, number, row.to_event())
        except InvalidEventError:  # The row has a duration that no event can have.
            is_intact = False
        if not is_intact:
            return Damage(number, "altered", f"row {number} does not match its hash")
        if row.offloaded or row.manifest_hash not in self._found_manifests:
            damage = self._broken_reference(row)
            if damage is not None:
                return damage

        self.rows += 1
        self.last_number = number
        self.head_hash = row.row_hash
        if is_opening_tombstone:
            self.tombstone = row
        return None

    @property
    def first_number(self) -> int:
        """The number of the chat's first stored row, which is above 1 if that is a tombstone."""
        return self.last_number - self.rows + 1

    def result(self, damage: Damage | None, stretches: Sequence[Stretch] = (), unproven_rows: int = 0) -> Verification:
        """Sum up the walk, together with the chat's stretches, whose ends the caller has compared with the rows."""
        walked = [stretch for stretch in stretches if stretch.last <= self.last_number]
        holes = holes_in(walked, self.first_number, self.last_number)
        anchored_through = holes[0].first - 1 if holes else self.last_number
        anchored_at = min((each.signed_at for each in walked if each.last == anchored_through), default=None)
        return Verification(
            chat_id=self.chat_id,
            rows=self.rows,
            head_hash=self.head_hash.hex(),
            damage=damage,
            anchored_through=anchored_through if anchored_at else 0,
            anchored_at=anchored_at,
            awaited_rows=max([0, *(stretch.last - self.last_number for stretch in stretches)]),
            tombstone=describe_tombstone(self.tombstone) if self.tombstone else None,
            anchored_rows=self.rows - sum(hole.size for hole in holes),
            unproven_rows=unproven_rows,
        )

    def _broken_reference(self, row: Row) -> Damage | None:
        """Return the damage if an artifact or the manifest to which the row refers is missing or changed."""
        number = row.sequence_number
        try:
            self._resolve(row)
        except ArtifactError as error:
            return Damage(number, "artifact", f"row {number}: {error}")
        if row.manifest_hash not in self._found_manifests and not self._has_manifest(row):
            reason = f"the manifest_hash of row {number}, {row.manifest_hash}, resolves to nothing"
            return Damage(number, "manifest", reason)
        self._found_manifests.add(row.manifest_hash)
        return None
