"""This script keeps a release's manual, so that the tests hold later releases to it.

Run it on the release's own code: `save_manual.py VERSION`. It writes the folder `manual-VERSION` beside itself, with
the examples of each page, and with `names.txt`, which lists the Python names that the prose and the tables show.
Never edit those files: a program that follows the released manual does not change either.
"""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from support.manual import CODE_BLOCK, LANGUAGES, SAVED_PAGE_SUFFIX, TODAY, without_code_blocks
from support.public_names import PACKAGES, public_names

_CODE_SPAN = re.compile(r"`([^`]+)`")
# This matches `Runs`, `log.fold(name)`, `await writer.flush_async()` and `settings=Settings.load()`, but no command.
_NAME_OR_CALL = re.compile(r"(await |@|\w+=)?(?P<dotted>[\w.]+)(\(.*\))?", re.DOTALL)
_IMPORT = re.compile(r"^from turnlog\S* import (.+)", re.MULTILINE)
_PACKAGE = re.compile(rf"^turnlog\.({'|'.join(map(re.escape, PACKAGES))})\.")
_WORD = re.compile(r"\w+")
# The manual describes the methods of this class as those of "the handle".
_UNNAMED_CLASSES = ("Run",)


def save_examples(folder):
    """Write each page's examples to a file of their own, as Markdown without the prose."""
    (folder / "docs").mkdir(parents=True)
    for page in TODAY.pages():
        blocks = CODE_BLOCK.finditer(TODAY.text(page))
        kept = [f"{block.group()}\n" for block in blocks if block["language"] in LANGUAGES]
        if kept:
            (folder / f"{page}{SAVED_PAGE_SUFFIX}").write_text("\n".join(kept), encoding="utf-8")


def words_shown():
    """Return every word of the Python names in the manual's prose and tables, and what its examples import."""
    words = set(_UNNAMED_CLASSES)
    for page in TODAY.pages():
        prose = without_code_blocks(TODAY.text(page))
        for span in _CODE_SPAN.findall(prose):
            if found := _NAME_OR_CALL.fullmatch(span):
                words.update(found["dotted"].split("."))
        for imported in _IMPORT.findall(TODAY.text(page)):
            words.update(_WORD.findall(imported))
    return words


def save_names(folder):
    """List each public name whose every word, after those of its package, the manual shows.

    Prose seldom says which class a method belongs to, so the word counts for every shown class that has it.
    """
    words = words_shown()
    lines = []
    for name in sorted(public_names()):
        own_words = _WORD.findall(_PACKAGE.sub("", name))
        if words.issuperset(own_words):
            lines.append(f"{name}\n")
    (folder / "names.txt").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    [version] = sys.argv[1:]
    destination = Path(__file__).with_name(f"manual-{version}")
    save_examples(destination)
    save_names(destination)
