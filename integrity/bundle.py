"""The bundle: one chat with a proof, as JSON Lines that can be checked with nothing but a public key."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import TYPE_CHECKING, Literal

import msgspec

from turnlog.integrity.chain_walk import ChainWalk, Damage, Verification
from turnlog.integrity.checkpoint import CheckpointError, Leaf, Signed, root_from
from turnlog.integrity.signing import PublicKeys
from turnlog.schemas import InvalidEventError, Row, TurnlogError
from turnlog.schemas.payloads.manifests import hash_of
from turnlog.schemas.payloads.offloading import ArtifactError, Offloaded
from turnlog.schemas.records.event import Event, check_event
from turnlog.schemas.records.row import RowRecord
from turnlog.schemas.vocabulary import ActorType, Severity

if TYPE_CHECKING:
    pass


class BundleError(TurnlogError):
    pass


class Line(msgspec.Struct, tag_field="kind", rename="camel", forbid_unknown_fields=True):
    pass


class HeaderLine(Line, tag="bundle"):
    format: Literal["turnlog.bundle.v1"]
    tenant_id: str
    chat_id: str


class ManifestLine(Line, tag="manifest"):
    text: str


class ArtifactLine(Line, tag="artifact"):
    text: str


class RowLine(Line, tag="row"):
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


class ProofLine(Line, tag="proof"):
    salt: str
    path: list[str]
    checkpoint: Signed


_decode = msgspec.json.Decoder(HeaderLine | ManifestLine | ArtifactLine | RowLine | ProofLine).decode


def artifact_digests(row: Row) -> list[str]:
    return [digest for _, digest in Offloaded.parse(row.offloaded).artifacts] if row.offloaded else []


def verify_bundle(lines: Iterable[bytes], public_keys: bytes) -> Verification:
    """`public_keys` is PEM. It needs no Kafka, Postgres or network. Raises BundleError for what is no bundle at all."""
    keys, parsed = PublicKeys(public_keys), _parse(lines)
    if not isinstance(header := next(parsed, None), HeaderLine):
        raise BundleError("the file does not begin as a bundle does")
    artifacts, manifests, unused = set[str](), set[str](), set[str]()

    def resolve(row: Row) -> None:
        if missing := [digest for digest in artifact_digests(row) if digest not in artifacts]:
            raise ArtifactError(f"the artifact {missing[0]} is missing or changed")
        unused.difference_update(artifact_digests(row))

    def has_manifest(row: Row) -> bool:
        unused.discard(str(row.manifest_hash))
        return row.manifest_hash in manifests

    walk = ChainWalk(header.chat_id, resolve, has_manifest)
    for line in parsed:
        number = walk.last_number + 1
        try:
            if isinstance(line, ArtifactLine):
                artifacts.add(digest := sha256(line.text.encode()).hexdigest())
                unused.add(digest)
            elif isinstance(line, ManifestLine):
                manifests.add(digest := hash_of(line.text))
                unused.add(digest)
            elif isinstance(line, RowLine) and (damage := walk.step(_row_of(line, header))):
                return walk.result(damage)
            elif isinstance(line, HeaderLine) or (isinstance(line, ProofLine) and (unused or next(parsed, None))):
                return walk.result(Damage(number, "inserted", "the bundle holds something that no row vouches for"))
            elif isinstance(line, ProofLine):
                return _proven(walk, header, line, keys)
        except (InvalidEventError, ValueError, RecursionError) as error:
            return walk.result(Damage(number, "altered", f"at row {number}: {error}"))
    return walk.result(Damage(walk.last_number + 1, "truncated", "the bundle ends without its proof"))


def _parse(lines: Iterable[bytes]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                yield _decode(text)
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise BundleError(f"line {number} is not part of a bundle: {error}") from None


def _row_of(line: RowLine, header: HeaderLine) -> Row:
    event = Event(header.tenant_id, header.chat_id, *msgspec.structs.astuple(line)[3:])
    check_event(event)  # a NUL in a field would make the hash ambiguous
    hashes = bytes.fromhex(line.prev_hash), bytes.fromhex(line.row_hash)
    return Row.from_record(RowRecord(line.sequence_number, *hashes, event))


def _proven(walk: ChainWalk, header: HeaderLine, proof: ProofLine, keys: PublicKeys) -> Verification:
    try:
        statement = proof.checkpoint.checked(keys)
    except CheckpointError as error:
        return walk.result(Damage(0, "checkpoint", f"the bundle's checkpoint: {error}"))
    leaf = Leaf(header.tenant_id, header.chat_id, walk.last_number, walk.head_hash.hex(), 0, proof.salt)
    if root_from(leaf, proof.path) != statement.root:
        reason = f"row {walk.last_number} is not the head that was signed: rows are rewritten, added or removed"
        return walk.result(Damage(walk.last_number, "rewritten", reason))
    return walk.result(None, anchored_through=walk.last_number, anchored_at=statement.created_at)
