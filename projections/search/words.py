"""Cutting a text into words, the same way under every locale.

The SQL function `turnlog_search_words` cuts what is searched for. It takes its `alphabet` from here.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

MAX_PHRASE_WORDS = 64
"""A search takes at most this many words. In a script that has no spaces, each character counts as one."""

PIECE_WORDS = 2000
"""A piece has at most this many words, since a tsvector holds only 1 MB and 16,383 positions."""

_MAX_WORD_CHARS = 100
# A tsvector holds 256 positions for one word.
_MAX_REPEATS = 255
_SECTION_CHARS = 500_000

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces, and Korean joins its particles to the word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
_RUN = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_REST_OF_WORD = re.compile(rf"[^\s{_UNSPACED}]{{0,{2 * _MAX_WORD_CHARS}}}")
# Every character above these has no case, and is a part of a word.
_ALPHABET_END = 0x20000
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)


def _fold(character: str) -> str:
    """Return a character in lower case, a space if it separates words, or nothing if it is invisible."""
    category = unicodedata.category(character)
    if category == "Cf" or ord(character) in _VARIATION_SELECTORS:
        return ""
    if category[0] in "PSZ" or category == "Cc":
        return " "
    # Turkish pairs its dotted and dotless i otherwise than other languages do.
    return "i" if character in "\u0130\u0131" else character.casefold()


@lru_cache(maxsize=1)
def alphabet() -> dict[int, str]:
    """Return what stands for each character that does not stand for itself, by its code point."""
    folds = ((code, _fold(chr(code))) for code in range(1, _ALPHABET_END))
    return {code: folded for code, folded in folds if folded != chr(code)}


_ASCII_FOLDS = bytes(ord(_fold(chr(code))) for code in range(128)) + bytes(range(128, 256))


def words_of(text: str) -> list[bytes]:
    """Return the text's words in order, in lower case and in UTF-8.

    Where a script has no spaces, each character begins a word, which has the next character too if there is one.
    """
    # Most text is nearly all ASCII, which takes no Python step for each word this way.
    runs = text.encode(errors="replace").translate(_ASCII_FOLDS).split()
    if text.isascii() and max(map(len, runs), default=0) <= _MAX_WORD_CHARS:
        return runs
    words = []
    for run in runs:
        if run.isascii():
            words.append(run[:_MAX_WORD_CHARS])
        else:
            words += _words_beyond_ascii(run.decode())
    return words


def _words_beyond_ascii(text: str) -> Iterator[bytes]:
    # The first pass keeps a sign such as the trade mark's from turning into letters of the word before it.
    folded = unicodedata.normalize("NFKC", text.translate(alphabet())).translate(alphabet())
    for unspaced, word in _RUN.findall(folded):
        if word:
            yield word[:_MAX_WORD_CHARS].encode()
        for start in range(len(unspaced)):
            yield unspaced[start : start + 2].encode()


def is_unspaced(character: str) -> bool:
    """Tell whether a text is one character of a script that has no spaces."""
    return _UNSPACED_CHARACTER.fullmatch(character) is not None


def place_of(phrase: list[bytes], words: list[bytes]) -> int | None:
    """Return the number of words before the first occurrence of the phrase, or None if it does not occur."""
    may_go_on = is_unspaced(phrase[-1].decode())
    wanted = b" ".join([b"", *phrase]) + (b"" if may_go_on else b" ")
    before, found, _ = b" ".join([b"", *words, b""]).partition(wanted)
    return before.count(b" ") if found else None


def sections_of(text: str, size: int = _SECTION_CHARS, overlap: int = 10_000) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of overlapping sections of a text, which cut no word in two."""
    start = 0
    while True:
        end = _end_of_word(text, start + size + overlap)
        yield start, end
        if end == len(text):
            return
        start = _end_of_word(text, start + size)


def _end_of_word(text: str, position: int) -> int:
    rest = _REST_OF_WORD.match(text, position)
    return rest.end() if rest else len(text)


def pieces_of(text: str) -> Iterator[list[bytes]]:
    """Yield the text's words in pieces, each of which a tsvector can hold.

    The pieces overlap, so that every phrase is whole in one of them.
    """
    for start, end in sections_of(text):
        words = words_of(text[start:end])
        for first in range(0, max(len(words) - MAX_PHRASE_WORDS, 1), PIECE_WORDS - MAX_PHRASE_WORDS):
            yield from _with_few_repeats(words[first : first + PIECE_WORDS])


def _with_few_repeats(words: list[bytes]) -> Iterator[list[bytes]]:
    if len(words) > _MAX_REPEATS and max(Counter(words).values()) > _MAX_REPEATS:
        middle = (len(words) - MAX_PHRASE_WORDS) // 2
        yield from _with_few_repeats(words[: middle + MAX_PHRASE_WORDS])
        yield from _with_few_repeats(words[middle:])
    else:
        yield words
