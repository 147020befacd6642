"""The checkpoint: a signed statement of the heads that moved in one partition. `docs/integrity.md` defines it."""

import gzip
import os
import zlib
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from turnlog.integrity.signing import PublicKeys, SigningKey
from turnlog.schemas.errors import TurnlogError
from turnlog.schemas.times import now_us, to_iso

_FORMAT = "turnlog.checkpoint.v1"
_SALT_BYTES = 16


class CheckpointError(TurnlogError):
    """A checkpoint is forged, damaged or missing."""


class Leaf(msgspec.Struct, array_like=True, gc=False):
    tenant_id: str
    chat_id: str
    sequence_number: int
    row_hash: str
    offset: int
    salt: str = msgspec.field(default_factory=lambda: os.urandom(_SALT_BYTES).hex())
    """So that the hash of a leaf, which other chats' proofs show, confirms no guess about it."""

    def digest(self) -> bytes:
        fields = f"\0{self.tenant_id}\0{self.chat_id}\0{self.sequence_number}\0{self.row_hash}\0{self.salt}"
        return sha256(fields.encode()).digest()


class Details(msgspec.Struct, rename="camel"):
    """What stays in the store, and out of proofs."""

    topic_id: str
    first_offset: int
    next_offset: int
    leaves: list[Leaf]


class Statement(msgspec.Struct, rename="camel"):
    format: str
    series: str
    number: int
    previous: str
    created_at: str
    root: str
    details: str
    key_id: str


class Signed(msgspec.Struct):
    statement: str
    """JSON, kept as text because the signature is over its bytes."""
    signature: str

    def digest(self) -> str:
        return sha256(self.statement.encode()).hexdigest()

    def checked(self, keys: PublicKeys) -> Statement:
        try:
            statement = msgspec.json.decode(self.statement, type=Statement)
            signature = bytes.fromhex(self.signature)
        except (msgspec.MsgspecError, ValueError) as error:
            raise CheckpointError(f"it cannot be read: {error}") from None
        if statement.key_id not in keys:
            raise CheckpointError(f"it is signed by the key {statement.key_id!r:.40}, which is not a trusted one")
        if not keys.accepts(statement.key_id, self.statement.encode(), signature):
            raise CheckpointError("its signature is wrong")
        if statement.format != _FORMAT:
            raise CheckpointError(f"its format is {statement.format!r}; upgrade turnlog")
        return statement


class _File(msgspec.Struct):
    signed: Signed
    details: msgspec.Raw


class Checkpoint(NamedTuple):
    signed: Signed
    statement: Statement
    details: Details


def seal(series: str, number: int, previous: str, details: Details, key: SigningKey) -> tuple[bytes, str]:
    """The file, and the digest that the next checkpoint names as its `previous`."""
    body = msgspec.json.encode(details)
    root = _levels([leaf.digest() for leaf in details.leaves])[-1][0].hex()
    statement = Statement(_FORMAT, series, number, previous, to_iso(now_us()), root, sha256(body).hexdigest(), key.id)
    text = msgspec.json.encode(statement)
    signed = Signed(text.decode(), key.sign(text).hex())
    return gzip.compress(msgspec.json.encode(_File(signed, msgspec.Raw(body))), 1), signed.digest()


def unseal(data: bytes, keys: PublicKeys) -> Checkpoint:
    try:
        file = msgspec.json.decode(gzip.decompress(data), type=_File)
    except (OSError, EOFError, zlib.error, msgspec.MsgspecError, UnicodeError) as error:
        raise CheckpointError(f"it cannot be read: {error}") from None
    statement = file.signed.checked(keys)
    if sha256(file.details).hexdigest() != statement.details:
        raise CheckpointError("its heads are not the ones that were signed")
    return Checkpoint(file.signed, statement, msgspec.json.decode(file.details, type=Details))


def _parent(one: bytes, other: bytes) -> bytes:
    """Sorted, so that a proof need not tell where in the tree its leaf stands."""
    return sha256(b"\1" + min(one, other) + max(one, other)).digest()


def _levels(digests: list[bytes]) -> list[list[bytes]]:
    levels = [digests or [bytes(32)]]
    while len(level := levels[-1]) > 1:
        levels.append([*map(_parent, level[::2], level[1::2]), *level[len(level) & ~1 :]])
    return levels


def path_of(leaves: Sequence[Leaf], place: int) -> list[str]:
    levels = _levels([leaf.digest() for leaf in leaves])
    return [level[at].hex() for height, level in enumerate(levels) if (at := place >> height ^ 1) < len(level)]


def root_from(leaf: Leaf, path: Sequence[str]) -> str:
    digest = leaf.digest()
    for sibling in path:
        digest = _parent(digest, bytes.fromhex(sibling))
    return digest.hex()
