"""Ed25519 keys, as PEM text."""

import re
from hashlib import sha256

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from turnlog.schemas.errors import TurnlogError

_PUBLIC_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)


class KeyFileError(TurnlogError):
    pass


def _id_of(key: Ed25519PublicKey) -> str:
    return sha256(key.public_bytes_raw()).hexdigest()[:16]


class SigningKey:
    def __init__(self, pem: bytes | None = None) -> None:
        """A new one, if none is given."""
        try:
            key = Ed25519PrivateKey.generate() if pem is None else serialization.load_pem_private_key(pem, None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise KeyFileError("the signing key must be an Ed25519 private key in PEM, without a password")
        self.id, self.sign = _id_of(key.public_key()), key.sign
        self.private_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        self.public_pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


class PublicKeys(dict[str, Ed25519PublicKey]):
    """The trusted ones, by id."""

    def __init__(self, pem: bytes) -> None:
        try:
            keys = [serialization.load_pem_public_key(block) for block in _PUBLIC_PEM.findall(pem)]
        except (ValueError, UnsupportedAlgorithm):
            keys = []
        super().__init__({_id_of(key): key for key in keys if isinstance(key, Ed25519PublicKey)})
        if not self:
            raise KeyFileError("there is no Ed25519 public key in PEM; `turnlog checkpoints key` prints yours")

    def accepts(self, key_id: str, message: bytes, signature: bytes) -> bool:
        try:
            self[key_id].verify(signature, message)
        except InvalidSignature:
            return False
        return True
