"""A bundle is one chat with a proof, as JSON Lines that can be checked with nothing but a public key.

It has a header, then the rows in order, then the proof. Each manifest and artifact comes before the first row that
needs it. `docs/integrity.md` defines the format.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Literal

import msgspec

from turnlog.integrity.chain_walk import ChainWalk, Damage, Verification, inserted
from turnlog.integrity.checkpoint import HEADS_FORMAT, CheckpointError, Signed, Statement
from turnlog.integrity.merkle import root_from
from turnlog.integrity.signing import PublicKeys
from turnlog.integrity.stretches import UNKNOWN_START, Stretch, holes_in
from turnlog.schemas import InvalidEventError, Row, TurnlogError
from turnlog.schemas.meanings.vocabulary import ActorType, Severity
from turnlog.schemas.payloads.manifests import hash_of
from turnlog.schemas.payloads.offloading import ArtifactError, Offloaded
from turnlog.schemas.records.conditions import CONDITIONS
from turnlog.schemas.records.event import Event, check_event
from turnlog.schemas.records.row import RowRecord


class BundleError(TurnlogError):
    """A file is not a bundle, or one of its lines cannot be parsed.

    A bundle that parses but fails its checks raises nothing: its `Verification` names the damage.
    """


class Line(msgspec.Struct, tag_field="kind", rename="camel", forbid_unknown_fields=True):
    """The base of a bundle's lines. In JSON, the field `kind` tells them apart."""


class HeaderLine(Line, tag="bundle"):
    """The first line names the format and the chat."""

    format: Literal["turnlog.bundle.v1", "turnlog.bundle.v2"]
    tenant_id: str
    chat_id: str


class ManifestLine(Line, tag="manifest"):
    """The JSON text of a manifest to which later rows refer."""

    text: str


class ArtifactLine(Line, tag="artifact"):
    """The JSON text of a value that was offloaded from a later row."""

    text: str


class RowLine(Line, tag="row"):
    """One row, with its hashes in hex and its attributes and payload exactly as they were hashed."""

    sequence_number: int
    prev_hash: str
    row_hash: str
    id: str
    type: str
    created_at_us: int
    severity: Severity
    actor_type: ActorType
    attributes: dict[str, str]
    payload: str


class SignedStretch(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A stretch of the bundle's chat, with the Merkle path from its leaf to the root of a signed checkpoint."""

    first: int
    last: int
    since: int
    until: int
    signed_at: str
    salt: str
    path: list[str]
    checkpoint: Signed


class ProofLine(Line, tag="proof"):
    """The last line proves that the rows went through the log."""

    stretches: list[SignedStretch]
    losses: list[Signed]
    """If some rows are in no stretch, these statements tell of the lost records that they could have been among."""


class _HeadProofLine(Line, tag="proof"):
    """The last line of version 1 proves only that the last row is a head in a checkpoint of version 1."""

    salt: str
    path: list[str]
    checkpoint: Signed


_decode_line = msgspec.json.Decoder(HeaderLine | ManifestLine | ArtifactLine | RowLine | ProofLine).decode
_decode_v1_line = msgspec.json.Decoder(HeaderLine | ManifestLine | ArtifactLine | RowLine | _HeadProofLine).decode


def artifact_digests(row: Row) -> list[str]:
    """Return the digests of the artifacts that hold the row's offloaded values."""
    if not row.offloaded:
        return []
    return [digest for _path, digest in Offloaded.parse(row.offloaded).artifacts]


def verify_bundle(lines: Iterable[bytes], public_keys: bytes) -> Verification:
    """Check a bundle that `EventLog.export` or `turnlog export` made. This needs no Kafka, Postgres or network.

    `lines` are the bundle's lines, such as a file that is open in binary mode. `public_keys` is PEM text with the keys
    that you trust; get it by another way than the bundle.

    Returns a `Verification`, which is true if the chain is whole and a trusted key signed every row, and otherwise
    names the first damage. Raises BundleError if the lines are no bundle at all, and KeyFileError if `public_keys`
    holds no Ed25519 public key.
    """
    keys = PublicKeys(public_keys)
    parsed = _parse(lines)
    header = next(parsed, None)
    if not isinstance(header, HeaderLine):
        raise BundleError("the file does not begin as a bundle does")

    attachments = _Attachments()
    walk = ChainWalk(header.chat_id, attachments.require_artifacts, attachments.has_manifest)
    row_hashes = {}
    for line in parsed:
        number = walk.last_number + 1
        try:
            if isinstance(line, RowLine):
                damage = walk.step(_row_of(line, header))
                if damage is not None:
                    return walk.result(damage)
                row_hashes[walk.last_number] = walk.head_hash.hex()
            elif isinstance(line, ArtifactLine):
                attachments.add_artifact(line.text)
            elif isinstance(line, ManifestLine):
                attachments.add_manifest(line.text)
            elif isinstance(line, ProofLine | _HeadProofLine) and _nothing_is_left_over(attachments, parsed):
                return _check_proof(walk, header, row_hashes, _as_proof(line, walk.last_number), keys)
            else:  # The bundle has a second header, an unused attachment, or a line after its proof.
                return walk.result(Damage(number, "inserted", "the bundle holds something that no row vouches for"))
        except (InvalidEventError, ValueError, RecursionError) as error:
            return walk.result(Damage(number, "altered", f"at row {number}: {error}"))
    return walk.result(Damage(walk.last_number + 1, "truncated", "the bundle ends without its proof"))


class _Attachments:
    """The hashes of the artifacts and manifests read so far, and which of them no row has used."""

    def __init__(self) -> None:
        self.unused: set[str] = set()
        self._artifacts: set[str] = set()
        self._manifests: set[str] = set()

    def add_artifact(self, text: str) -> None:
        digest = sha256(text.encode()).hexdigest()
        self._artifacts.add(digest)
        self.unused.add(digest)

    def add_manifest(self, text: str) -> None:
        manifest_hash = hash_of(text)
        self._manifests.add(manifest_hash)
        self.unused.add(manifest_hash)

    def require_artifacts(self, row: Row) -> None:
        """Mark the row's artifacts as used. Raises ArtifactError if one has not come."""
        for digest in artifact_digests(row):
            if digest not in self._artifacts:
                raise ArtifactError(f"the artifact {digest} is missing or changed")
            self.unused.discard(digest)

    def has_manifest(self, row: Row) -> bool:
        """Tell whether the row's manifest has come, and mark it as used."""
        if row.manifest_hash not in self._manifests:
            return False
        self.unused.discard(row.manifest_hash)
        return True


def _nothing_is_left_over(attachments: _Attachments, remaining_lines: Iterator[Line]) -> bool:
    """Tell whether the proof covers the whole bundle. It covers only the rows before it, and what they refer to."""
    if attachments.unused:
        return False
    return next(remaining_lines, None) is None


def _parse(lines: Iterable[bytes]) -> Iterator[Line]:
    """Parse the lines one by one, and skip blank ones."""
    decode = _decode_line
    for number, line in enumerate(lines, start=1):
        try:
            text = line.decode("utf-8-sig").strip()
            if not text:
                continue
            parsed = decode(text)
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise BundleError(f"line {number} is not part of a bundle: {error}") from None
        if isinstance(parsed, HeaderLine) and parsed.format == "turnlog.bundle.v1":
            decode = _decode_v1_line
        yield parsed


def _row_of(line: RowLine, header: HeaderLine) -> Row:
    event = Event(
        header.tenant_id,
        header.chat_id,
        line.id,
        line.type,
        line.created_at_us,
        line.severity,
        line.actor_type,
        line.attributes,
        line.payload,
    )
    check_event(event)  # A NUL in a field would make the hash ambiguous.
    if not event.attributes.keys().isdisjoint(CONDITIONS):
        raise InvalidEventError("a row has no conditions")
    prev_hash = bytes.fromhex(line.prev_hash)
    row_hash = bytes.fromhex(line.row_hash)
    return Row.from_record(RowRecord(line.sequence_number, prev_hash, row_hash, event))


def _check_proof(
    walk: ChainWalk, header: HeaderLine, row_hashes: dict[int, str], proof: ProofLine, keys: PublicKeys
) -> Verification:
    """Check that a trusted key signed each stretch, and that the stretches leave out no row."""
    try:
        statements = [each.checkpoint.checked(keys) for each in proof.stretches]
        losses = [each.checked(keys) for each in proof.losses]
    except CheckpointError as error:
        return walk.result(Damage(0, "checkpoint", f"the bundle's checkpoint: {error}"))
    stretches = []
    for claimed, statement in zip(proof.stretches, statements, strict=True):
        stretch = _proven(claimed, statement, header, row_hashes.get(claimed.last, ""))
        if stretch is None:
            reason = f"row {claimed.last} is not the one that was signed: rows are rewritten, added or removed"
            return walk.result(Damage(claimed.last, "rewritten", reason))
        stretches.append(stretch)
    if not walk.rows:
        return walk.result(Damage(1, "missing", "the bundle has no rows"))

    holes = holes_in(stretches, walk.first_number, walk.last_number)
    for hole in holes:
        is_explained = any(hole.spans(each.series, loss.number) for each in losses for loss in each.losses)
        if not is_explained:
            return walk.result(inserted(hole))
    if holes:
        reason = f"no checkpoint has {holes[0]}, which may be among records that Kafka lost, or else be inserted"
        return walk.result(Damage(holes[0].first, "unproven", reason), stretches, sum(hole.size for hole in holes))
    return walk.result(None, stretches)


def _proven(claimed: SignedStretch, statement: Statement, header: HeaderLine, row_hash: str) -> Stretch | None:
    """Return the stretch that ends with this hash, if its path leads to the statement's root."""
    stretch = Stretch(
        tenant_id=header.tenant_id,
        chat_id=header.chat_id,
        first=claimed.first,
        last=claimed.last,
        row_hash=row_hash,
        series=statement.series,
        since=claimed.since,
        until=claimed.until,
        signed_at=claimed.signed_at,
        salt=claimed.salt,
        # The other fields are not hashed, so a bundle does not carry them.
        prev_hash="",
        topic_id="",
        offset=0,
    )
    # The signed statement decides which rules hold, so that no one can ask for the older ones.
    if statement.format == HEADS_FORMAT:
        number = statement.number
        stretch = msgspec.structs.replace(
            stretch, first=UNKNOWN_START, since=number, until=number, signed_at=statement.created_at
        )
        leaf = stretch.head_digest()
    else:
        leaf = stretch.digest()
    return stretch if root_from(leaf, claimed.path).hex() == statement.root else None


def _as_proof(line: ProofLine | _HeadProofLine, last_number: int) -> ProofLine:
    if isinstance(line, ProofLine):
        return line
    return ProofLine([SignedStretch(UNKNOWN_START, last_number, 0, 0, "", line.salt, line.path, line.checkpoint)], [])
