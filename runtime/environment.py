"""The TURNLOG_* variables, as people type them and as env files deliver them."""

import os
import re
from collections.abc import Collection
from difflib import get_close_matches

from turnlog.schemas import TurnlogError

_PREFIX = "TURNLOG_"
_QUOTED = re.compile(r"""(["'])(.*)\1(\s+#.*)?""", re.DOTALL)


class SettingsError(TurnlogError):
    """A setting is missing or wrong."""


def variable(name: str) -> str | None:
    """By its name in lower case, without the prefix. None if it is empty."""
    text = _texts().get(name, "").strip()
    if re.search(r"\r(?!\n)", text):
        raise SettingsError(f"{_PREFIX}{name.upper()} holds a carriage return; save its file with LF or CRLF line ends")
    # `docker run --env-file` and `kubectl create secret` keep the quotes and comments that a shell would take off.
    if quoted := _QUOTED.fullmatch(text):
        return quoted[2] or None
    if re.search(r"(^|\s)#", text):
        raise SettingsError(f"{_PREFIX}{name.upper()} seems to end in a comment; remove it, or put the value in quotes")
    return text or None


def variable_names() -> list[str]:
    return list(_texts())


def _texts() -> dict[str, str]:
    spelled = ((name.strip("\ufeff \t"), text) for name, text in os.environ.items())
    return {name.removeprefix(_PREFIX).lower(): text for name, text in spelled if name.startswith(_PREFIX)}


def with_variables(**values: object) -> dict[str, str]:
    """The environment for a child process."""
    return os.environ | {f"{_PREFIX}{name}": f'"{value}"' for name, value in values.items()}


def refuse_misspellings(known: Collection[str]) -> None:
    """Or a default would silently take the setting's place. Other names may well be the application's own."""
    given = set(variable_names())
    for name in sorted(given.difference(known)):
        if meant := get_close_matches(name, set(known) - given, 1, 0.82):
            raise SettingsError(f"{_PREFIX}{name.upper()} is not a setting; did you mean {_PREFIX}{meant[0].upper()}?")
