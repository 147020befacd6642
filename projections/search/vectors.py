"""Spelling words as the search index holds them: as keyed digests, so that its file has no readable word.

The SQL function `turnlog_search_lexeme` spells what is searched for in the same way.
"""

from binascii import b2a_base64
from functools import lru_cache
from hashlib import sha256
from operator import add

from turnlog.projections.search.words import PIECE_WORDS, is_unspaced

# With 60 bits, a word has the digest of another among 100 million with a chance of one in ten billion.
_DIGEST_CHARS = 10
_PAIR_SUFFIX_CHARS = 6
_REMEMBERED_WORDS = 50_000
_POSITIONS = [b":%d " % position for position in range(1, PIECE_WORDS + 1)]


class Vectors:
    """Spells pieces with one tenant's secret. It remembers the words that it has hashed, so keep it for one batch."""

    def __init__(self, secret: bytes) -> None:
        self._lexeme = lru_cache(_REMEMBERED_WORDS)(lambda word: _lexeme(word, secret))

    def of(self, words: list[bytes]) -> str:
        """Return the digests of a piece's words with their positions, as the input of a tsvector."""
        # Base64 has no space, quote, backslash or colon, so it needs no quoting.
        return b"".join(map(add, map(self._lexeme, words), _POSITIONS)).decode()


def _lexeme(word: bytes, secret: bytes) -> bytes:
    """A pair of unspaced characters begins with its first one's digest, which a search for that takes as a prefix."""
    if not word.isascii():
        characters = word.decode()
        if len(characters) > 1 and is_unspaced(characters[0]):
            return _digest(characters[0].encode(), secret) + _digest(word, secret)[:_PAIR_SUFFIX_CHARS]
    return _digest(word, secret)


def _digest(word: bytes, secret: bytes) -> bytes:
    return b2a_base64(sha256(secret + word).digest())[:_DIGEST_CHARS]
