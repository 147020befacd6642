"""The bundle: one chat with a proof, as JSON Lines that can be checked with nothing but a public key."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import TYPE_CHECKING, Literal

import msgspec

from ..schemas import InvalidEventError, Row, TurnlogError
from ..schemas.chain import Stamped
from ..schemas.checkpoint import Checkpoint, CheckpointError, Leaf, Signed, path_of, root_from
from ..schemas.event import Event, check_event
from ..schemas.manifests import hash_of
from ..schemas.offloading import ArtifactError, Offloaded
from ..schemas.signing import PublicKeys
from ..schemas.vocabulary import ActorType, Severity
from .anchors import Anchor
from .chain_walk import ChainWalk, Damage, Verification

if TYPE_CHECKING:
    from .log import EventLog


class BundleError(TurnlogError):
    pass


class _Line(msgspec.Struct, tag_field="kind", rename="camel", forbid_unknown_fields=True):
    pass


class _Header(_Line, tag="bundle"):
    format: Literal["turnlog.bundle.v1"]
    tenant_id: str
    chat_id: str


class _Manifest(_Line, tag="manifest"):
    text: str


class _Artifact(_Line, tag="artifact"):
    text: str


class _Row(_Line, tag="row"):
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


class _Proof(_Line, tag="proof"):
    salt: str
    path: list[str]
    checkpoint: Signed


_decode = msgspec.json.Decoder(_Header | _Manifest | _Artifact | _Row | _Proof).decode


def bundle_lines(log: "EventLog", chat_id: str, anchor: Anchor, checkpoint: Checkpoint) -> Iterator[bytes]:
    """The rows up to the anchor. A manifest or an artifact comes before the first row that needs it."""

    def lines() -> Iterator[_Line]:
        yield _Header("turnlog.bundle.v1", log.tenant_id, chat_id)
        included: set[str | None] = {None}
        for row in log.iterate(chat_id, until=anchor.sequence_number):
            if row.manifest_hash not in included:
                included.add(row.manifest_hash)
                if text := log.manifest_text(str(row.manifest_hash)):
                    yield _Manifest(text)
            for digest in _digests(row):
                if digest not in included:
                    included.add(digest)
                    yield _Artifact(log.artifact(chat_id, digest).decode())
            fields = msgspec.structs.astuple(row.to_event())[2:]
            yield _Row(row.sequence_number, row.prev_hash.hex(), row.row_hash.hex(), *fields)
        leaves = checkpoint.details.leaves
        place = next(place for place, leaf in enumerate(leaves) if leaf.offset == anchor.offset)
        yield _Proof(leaves[place].salt, path_of(leaves, place), checkpoint.signed)

    return (msgspec.json.encode(line) + b"\n" for line in lines())


def _digests(row: Row) -> list[str]:
    return [digest for _, digest in Offloaded.parse(row.offloaded).artifacts] if row.offloaded else []


def verify_bundle(lines: Iterable[bytes], public_keys: bytes) -> Verification:
    """`public_keys` is PEM. It needs no Kafka, Postgres or network. Raises BundleError for what is no bundle at all."""
    keys, parsed = PublicKeys(public_keys), _parse(lines)
    if not isinstance(header := next(parsed, None), _Header):
        raise BundleError("the file does not begin as a bundle does")
    artifacts, manifests, unused = set[str](), set[str](), set[str]()

    def resolve(row: Row) -> None:
        if missing := [digest for digest in _digests(row) if digest not in artifacts]:
            raise ArtifactError(f"the artifact {missing[0]} is missing or changed")
        unused.difference_update(_digests(row))

    def has_manifest(row: Row) -> bool:
        unused.discard(str(row.manifest_hash))
        return row.manifest_hash in manifests

    walk = ChainWalk(header.chat_id, resolve, has_manifest)
    for line in parsed:
        number = walk.last_number + 1
        try:
            if isinstance(line, _Artifact):
                artifacts.add(digest := sha256(line.text.encode()).hexdigest())
                unused.add(digest)
            elif isinstance(line, _Manifest):
                manifests.add(digest := hash_of(line.text))
                unused.add(digest)
            elif isinstance(line, _Row) and (damage := walk.step(_row_of(line, header))):
                return walk.result(damage)
            elif isinstance(line, _Header) or (isinstance(line, _Proof) and (unused or next(parsed, None))):
                return walk.result(Damage(number, "inserted", "the bundle holds something that no row vouches for"))
            elif isinstance(line, _Proof):
                return _proven(walk, header, line, keys)
        except (InvalidEventError, ValueError, RecursionError) as error:
            return walk.result(Damage(number, "altered", f"at row {number}: {error}"))
    return walk.result(Damage(walk.last_number + 1, "truncated", "the bundle ends without its proof"))


def _parse(lines: Iterable[bytes]) -> Iterator[_Line]:
    for number, line in enumerate(lines, 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                yield _decode(text)
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise BundleError(f"line {number} is not part of a bundle: {error}") from None


def _row_of(line: _Row, header: _Header) -> Row:
    event = Event(header.tenant_id, header.chat_id, *msgspec.structs.astuple(line)[3:])
    check_event(event)  # a NUL in a field would make the hash ambiguous
    hashes = bytes.fromhex(line.prev_hash), bytes.fromhex(line.row_hash)
    return Row.from_stamped(Stamped(line.sequence_number, *hashes, event))


def _proven(walk: ChainWalk, header: _Header, proof: _Proof, keys: PublicKeys) -> Verification:
    try:
        statement = proof.checkpoint.checked(keys)
    except CheckpointError as error:
        return walk.result(Damage(0, "checkpoint", f"the bundle's checkpoint: {error}"))
    leaf = Leaf(header.tenant_id, header.chat_id, walk.last_number, walk.head_hash.hex(), 0, proof.salt)
    if root_from(leaf, proof.path) != statement.root:
        reason = f"row {walk.last_number} is not the head that was signed: rows are rewritten, added or removed"
        return walk.result(Damage(walk.last_number, "rewritten", reason))
    return walk.result(None, anchored_through=walk.last_number, anchored_at=statement.created_at)
