"""Event ids, which are ULIDs."""

import hashlib
import random
import time

from ulid_transform import bytes_to_ulid

from turnlog.schemas.errors import InvalidEventError

_RANDOM_BITS = 80


class IdSequence:
    """ULIDs that always rise, even if the clock steps back. Not thread-safe.

    The stamper takes an id above a chat's greatest as new without asking Postgres.
    """

    def __init__(self) -> None:
        self._last = 0
        # Not os.urandom: it lets go of the GIL for an instant, which keeps waiting threads from ever asking for it.
        self._random_bits = random.Random().getrandbits

    def next(self) -> str:
        now = time.time_ns() // 1_000_000 << _RANDOM_BITS
        if now > self._last:
            self._last = now | self._random_bits(_RANDOM_BITS)
        else:
            self._last += 1
        return bytes_to_ulid(self._last.to_bytes(16))


def new_id() -> str:
    return IdSequence().next()


def derive_id(source: str, position: int = 0) -> str:
    """The same ULID for the same arguments. The ids of one source rise with their position."""
    digest = hashlib.sha256(source.encode(errors="surrogatepass")).digest()
    # The top byte stays 0, which dates the id to the 1970s: generated ids sort after it.
    return bytes_to_ulid((int.from_bytes(digest[:15]) + position).to_bytes(16))


def derive_idempotent_id(key: object) -> str:
    if not isinstance(key, str) or not key:
        raise InvalidEventError(f"idempotency_key must be a string that is not empty, not {key!r:.60}")
    return derive_id(f"idempotency_key\0{key}")
