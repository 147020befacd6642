"""Printing. Text from the log never reaches a terminal as control characters."""

import sys

from ..schemas.payloads import to_json


def print_json(value: object) -> None:
    print(to_json(value))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
