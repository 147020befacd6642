"""Spelling words as the search index holds them: as keyed digests, so that its file has no readable word.

The SQL function `turnlog_search_lexeme` spells what is searched for in the same way.
"""

from binascii import b2a_base64
from hashlib import sha256

from turnlog.projections.search.words import is_unspaced

# With 60 bits, a word has the digest of another among 100 million with a chance of one in ten billion.
_DIGEST_CHARS = 10
_PAIR_SUFFIX_CHARS = 6


def vector_of(words: list[bytes], secret: bytes) -> str:
    """Return the digests of a piece's words with their positions, as the input of a tsvector."""
    lexemes = {word: _lexeme(word, secret) for word in set(words)}
    # Base64 has no space, quote, backslash or colon, so it needs no quoting.
    return b" ".join([b"%b:%d" % (lexemes[word], place) for place, word in enumerate(words, 1)]).decode()


def _lexeme(word: bytes, secret: bytes) -> bytes:
    """A pair of unspaced characters begins with its first one's digest, which a search for that takes as a prefix."""
    if not word.isascii():
        characters = word.decode()
        if len(characters) > 1 and is_unspaced(characters[0]):
            return _digest(characters[0].encode(), secret) + _digest(word, secret)[:_PAIR_SUFFIX_CHARS]
    return _digest(word, secret)


def _digest(word: bytes, secret: bytes) -> bytes:
    return b2a_base64(sha256(secret + word).digest())[:_DIGEST_CHARS]
