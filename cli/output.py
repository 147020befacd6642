"""Printing. Text from the log never reaches a terminal as control characters."""

import re
import sys
from collections.abc import Sequence

from turnlog.schemas.payloads.json_text import to_json

_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def print_json(value: object) -> None:
    print_json_text(to_json(value))


def print_json_text(text: str) -> None:
    """JSON escapes the controls below the space. A terminal obeys some others too."""
    if not text.isascii() or "\x7f" in text:
        text = _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    sys.stdout.write(f"{text}\n")


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def aligned(lines: Sequence[Sequence[str]], aligns: str) -> list[str]:
    """`aligns` has < or > for each column."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(line, aligns, widths, strict=True)).rstrip()
        for line in lines
    ]


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A column of numbers is aligned to the right."""
    aligns = "".join(">" if rows and type(rows[0][place]) is int else "<" for place in range(len(headings)))
    cells = [[f"{cell:,}" if type(cell) is int else printable(str(cell)) for cell in row] for row in rows]
    print(*aligned([headings, *cells], aligns), sep="\n")
