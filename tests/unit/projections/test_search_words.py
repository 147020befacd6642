"""Cutting texts into pieces, and snippets."""

import itertools
from collections import Counter

import pytest

from turnlog.projections.search.snippets import snippet_of
from turnlog.projections.search.texts import texts_in
from turnlog.projections.search.words import MAX_PHRASE_WORDS, pieces_of, sections_of, words_of
from turnlog.schemas import Row


@pytest.mark.parametrize("pattern", ["w{}", "id {}", "a a a a a a a {}"])
def test_every_phrase_is_whole_in_a_piece_that_a_tsvector_can_hold(pattern):
    text = " ".join(pattern.format(number) for number in range(4100 // len(pattern.split())))
    pieces = [[word.decode() for word in piece] for piece in pieces_of(text)]
    assert max(max(Counter(piece).values()) for piece in pieces) < 256

    def phrases(words):
        return {tuple(words[at : at + MAX_PHRASE_WORDS]) for at in range(len(words) - MAX_PHRASE_WORDS + 1)}

    assert set().union(*map(phrases, pieces)) == phrases(text.split())


def test_sections_overlap_and_cut_no_word():
    text = "category " * 50
    sections = list(sections_of(text, size=40, overlap=20))
    assert {word for start, end in sections for word in words_of(text[start:end])} == {b"category"}
    assert all(later[0] + 9 < earlier[1] for earlier, later in itertools.pairwise(sections))
    assert (sections[0][0], sections[-1][1]) == (0, len(text))


@pytest.mark.parametrize("place", range(470, 640, 13))
def test_a_snippet_shows_the_whole_word_wherever_it_stands(place):
    text = ("category " * 100)[:place].rpartition(" ")[0] + " my\n\nCAT, sat" + " on" * 100
    snippet = snippet_of(text, "my cat")
    assert snippet.text[slice(*snippet.match)] == "my CAT"
    assert snippet.text[0] == snippet.text[-1] == "…"


def test_base64_is_no_text_but_a_long_path_and_a_list_of_hashes_are():
    def read(result):
        return texts_in(Row.of("tool.completed", {"result": result}))[0].body

    line = "QUJDREVGR0hJSktMTU5PUFFSU1RVVldYWVphYmNkZWZnaGlqa2xtbm9wcXJzdHV2"
    assert read(f"data:image/png;base64,{line * 9}== after") == "data:image/png;base64,… after"
    assert read(f"{line}\n" * 5) == "…"
    for kept in ("/src/main/java" * 30, f"{'9f86d081' * 8}\n" * 5):
        assert read(kept) == kept
