"""Printing results. Text from the log never reaches a terminal as control characters."""

import re
import sys
from collections.abc import Sequence

from turnlog.schemas.payloads.json_text import to_json

# These are DEL, the C1 controls, the line and paragraph separators, and the controls of the writing direction.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def print_json(value: object) -> None:
    """Print a value as one line of JSON."""
    print_json_text(to_json(value))


def print_json_text(text: str) -> None:
    """Print text that is already JSON, with the remaining control characters escaped.

    JSON escapes only the controls below the space, and a terminal obeys some others too.
    """
    if not text.isascii() or "\x7f" in text:
        text = _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    sys.stdout.write(f"{text}\n")


def note(text: str) -> None:
    """Print a remark on standard error, where it does not mix with the command's results."""
    print(printable(text), file=sys.stderr)


def printable(text: str) -> str:
    """Return the text with each unprintable character replaced by its Python escape sequence."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def _escaped(character: str) -> str:
    return ascii(character).strip("'")


def count(number: int, noun: str) -> str:
    """Return the number with its noun in the singular or the plural, such as `1 row` or `1,200 rows`."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def to_the_second(iso_time: str) -> str:
    """Return an ISO 8601 time without its fraction of a second and its zone."""
    return iso_time[: len("YYYY-MM-DDThh:mm:ss")]


def aligned(lines: Sequence[Sequence[str]], aligns: str) -> list[str]:
    """Pad the cells into columns and return the lines. `aligns` has `<` (left) or `>` (right) for each column."""
    widths = column_widths(lines)
    padded_lines = []
    for line in lines:
        cells = [f"{cell:{align}{width}}" for cell, align, width in zip(line, aligns, widths, strict=True)]
        padded_lines.append("  ".join(cells).rstrip())
    return padded_lines


def column_widths(lines: Sequence[Sequence[str]]) -> list[int]:
    """Return the length of the longest cell of each column."""
    return [max(map(len, column)) for column in zip(*lines, strict=True)]


def print_table(headings: Sequence[str], lines: Sequence[Sequence[object]]) -> None:
    """Print a table. A column is aligned to the right if its cell in the first line is an integer."""
    sample = lines[0] if lines else headings
    aligns = "".join(">" if type(cell) is int else "<" for cell in sample)
    body = [[_cell_text(cell) for cell in line] for line in lines]
    print("\n".join(aligned([headings, *body], aligns)))


def _cell_text(cell: object) -> str:
    if type(cell) is int:
        return f"{cell:,}"
    return printable(str(cell))
