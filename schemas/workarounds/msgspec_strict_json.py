"""Reads and writes, with the slower `json` module, the JSON that msgspec refuses.

msgspec refuses a lone surrogate, which a model's output holds when it is cut in the middle of an emoji, although JSON
can spell one as an escape. It also refuses None and booleans as keys, which `json` writes as strings. The log must keep
such payloads, so `payloads/json_text.py` comes here whenever msgspec has failed.

This module can be removed when msgspec takes both.
"""

import json
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec


def to_json_by_parts(value: Any, to_json: Callable[[Any], str], enc_hook: Callable[[Any], Any]) -> str:
    """Write a value that msgspec has refused, by taking off its outermost layer.

    Each part goes back to `to_json`, so msgspec still writes all the parts that it can. `enc_hook` converts the objects
    that msgspec does not know.
    """
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, dict):
        members = [f"{_as_key(to_json(key))}:{to_json(item)}" for key, item in value.items()]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    return to_json(msgspec.to_builtins(value, enc_hook=enc_hook))


def from_json_leniently(text: str | bytes) -> Any:
    """Parse text that msgspec has refused. Raises ValueError if it really is not JSON."""
    return json.loads(text, parse_constant=_refuse_constant)


def _as_key(json_text: str) -> str:
    """Quote JSON text unless it is a string already, since only a string can be a key."""
    if json_text.startswith('"'):
        return json_text
    return json.dumps(json_text)


def _refuse_constant(word: str) -> NoReturn:
    """Refuse NaN and the infinities, which the `json` module would accept."""
    raise ValueError(f"{word} is not JSON; write null")
