"""The Ed25519 keys that sign and verify checkpoints. Keys are stored as PEM text."""

import re
from hashlib import sha256

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from turnlog.schemas.errors import TurnlogError

_PUBLIC_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)
_KEY_ID_HEX_DIGITS = 16


class KeyFileError(TurnlogError):
    """A key file does not hold the Ed25519 key that is needed."""


class SigningKey:
    """The private key with which a checkpointer signs.

    `id` names it in the checkpoints that it signs. `private_pem` and `public_pem` are its two halves as PEM text.
    """

    def __init__(self, pem: bytes | None = None) -> None:
        """Load the key from PEM text, or generate a new one if there is none.

        Raises KeyFileError unless the text is an Ed25519 private key without a password.
        """
        self._key = Ed25519PrivateKey.generate() if pem is None else _load_private_key(pem)
        public_key = self._key.public_key()
        self.id = _id_of(public_key)
        self.private_pem = self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        self.public_pem = public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def sign(self, message: bytes) -> bytes:
        """Return the Ed25519 signature of the message."""
        return self._key.sign(message)


class PublicKeys(dict[str, Ed25519PublicKey]):
    """The public keys that a verifier trusts, by id."""

    def __init__(self, pem: bytes) -> None:
        """Load every Ed25519 public key in the PEM text, and ignore keys of other kinds.

        Raises KeyFileError if there is none, or if any public key in the text cannot be read.
        """
        try:
            keys = [serialization.load_pem_public_key(block) for block in _PUBLIC_PEM.findall(pem)]
        except (ValueError, UnsupportedAlgorithm):
            keys = []
        super().__init__({_id_of(key): key for key in keys if isinstance(key, Ed25519PublicKey)})
        if not self:
            raise KeyFileError("there is no Ed25519 public key in PEM; `turnlog checkpoints key` prints yours")

    def accepts(self, key_id: str, message: bytes, signature: bytes) -> bool:
        """Tell whether the key with this id made this signature of the message. Raises KeyError for an unknown id."""
        try:
            self[key_id].verify(signature, message)
        except InvalidSignature:
            return False
        return True


def _load_private_key(pem: bytes) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise KeyFileError("the signing key must be an Ed25519 private key in PEM, without a password")
    return key


def _id_of(key: Ed25519PublicKey) -> str:
    return sha256(key.public_bytes_raw()).hexdigest()[:_KEY_ID_HEX_DIGITS]
