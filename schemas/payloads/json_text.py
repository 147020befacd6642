"""Payloads as JSON text. msgspec does the work; `json` takes the lone surrogates that msgspec refuses."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence, Set, ValuesView
from pathlib import PurePath
from typing import Any, NoReturn

import msgspec

from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.limits import MAX_NESTING, MAX_PAYLOAD_BYTES


def _plain(value: Any) -> Any:
    """What to write in place of a value that JSON and msgspec have no form for."""
    if value is None or isinstance(value, bool):
        raise TypeError("as a key, this needs _to_json_by_parts")
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "tolist"):  # numpy, torch and array
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set | ValuesView):
        return list(value)
    if isinstance(value, BaseException):
        return {"type": type(value).__name__, "message": str(value)}
    if isinstance(value, PurePath) or type(value).__module__.startswith(("pydantic", "ipaddress")):
        return str(value)
    raise InvalidEventError(
        f"the payload holds a {type(value).__qualname__}, which has no JSON form; convert it first",
        "invalid_payload",
    )


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_decode = msgspec.json.Decoder().decode


def to_json(value: object) -> str:
    """Compact JSON. NaN and the infinities become null, as JSON has no word for them."""
    try:
        return _encode(value).decode()
    except (UnicodeEncodeError, TypeError):
        return _to_json_by_parts(value)


def _to_json_by_parts(value: Any) -> str:
    """For lone surrogates, and for keys such as None and True."""
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{_key_to_json(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    return to_json(msgspec.to_builtins(value, enc_hook=_plain))


def _key_to_json(key: object) -> str:
    text = to_json(key)
    return text if text.startswith('"') else json.dumps(text)


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON; write null")


def from_json(text: str | bytes) -> Any:
    try:
        return _decode(text)
    except msgspec.DecodeError:
        return json.loads(text, parse_constant=_refuse_constant)


def capture(payload: object) -> str:
    """The payload as it is now, as JSON text."""
    try:
        return "{}" if payload is None else to_json(payload)
    except RecursionError:
        raise _too_deep() from None
    except InvalidEventError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidEventError(f"the payload has no JSON form: {error}", "invalid_payload") from error


def size_in_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def check_payload(text: str, max_bytes: int = MAX_PAYLOAD_BYTES) -> dict[str, Any]:
    """Return it parsed."""
    if 4 * len(text) > max_bytes and (size := size_in_bytes(text)) > max_bytes:
        raise InvalidEventError(f"the payload has {size:,} bytes; the limit is {max_bytes:,}", "too_large")
    try:
        value = from_json(text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidEventError(f"the payload is not JSON: {error}", "invalid_payload") from None
    if type(value) is not dict:
        raise InvalidEventError(f"the payload must be an object, not {type(value).__name__}", "invalid_payload")
    is_flat = "[" not in text and text.rfind("{") == 0
    if not is_flat and text.count("{") + text.count("[") > MAX_NESTING and _nests_too_deep(value):
        raise _too_deep()
    return value


def _nests_too_deep(value: dict[str, Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


def _too_deep() -> InvalidEventError:
    return InvalidEventError(f"the payload nests more than {MAX_NESTING} levels deep, or holds itself", "too_deep")


def content_digest(text: str) -> str:
    """Equal for payloads that differ only in spacing, escapes or the order of keys."""
    return hashlib.sha256(json.dumps(from_json(text), sort_keys=True, separators=(",", ":")).encode()).hexdigest()


# Escaped backslashes and whole pairs are matched too, so that the scan stays in step with the escapes.
_ESCAPES = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\u0000|\\ud[89a-f]..)", re.IGNORECASE)


def queryable(text: str) -> str:
    """The text with U+FFFD for each NUL and lone surrogate, on which Postgres's JSON operators fail."""
    if "\\" not in text or "\\u" not in text:  # one character is found much faster than two
        return text
    return _ESCAPES.sub(lambda escape: "\\ufffd" if escape[1] else escape[0], text)
