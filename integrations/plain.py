"""The JSON that a chat shows of a framework's values."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from turnlog.conversations.reader import DraftCall
from turnlog.schemas.meanings.run_events import RequestedToolCall


def as_plain(value: object) -> Any:
    """Return the value as JSON, in which an object of an unknown type is its text.

    A value that holds itself or an iterator is its `repr`. In a dict or a list, that goes for each item on its own.
    """
    if isinstance(value, dict):
        return {_plain_key(key): _plain_whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain_whole(item) for item in value]
    return _plain_whole(value)


def _plain_key(key: object) -> str:
    plain = _plain_whole({key: None})
    return next(iter(plain)) if isinstance(plain, dict) else str(key)


def _plain_whole(value: object) -> Any:
    if _holds_an_iterator(value):  # pydantic would use it up
        return repr(value)
    try:
        return to_jsonable_python(value, fallback=_known_form, bytes_mode="base64", inf_nan_mode="strings")
    except (TypeError, ValueError, RuntimeError):
        return repr(value)


def _known_form(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # numpy, torch and array
        return value.tolist()
    return str(value)


def _holds_an_iterator(value: object) -> bool:
    seen: dict[int, object] = {}
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str | int | float | None) or id(each) in seen:
            continue
        if isinstance(each, Iterator):
            return True
        seen[id(each)] = each
        waiting.extend(_parts_of(each))
    return False


def _parts_of(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, BaseModel):
        return [*vars(value).values(), value.model_extra]
    if is_dataclass(value):
        return [getattr(value, field.name, None) for field in fields(value)]
    return ()


def requested_call(tool_name: str, call_id: str, arguments: object) -> RequestedToolCall:
    """Return a model's tool call. Its arguments are a value or JSON in a string, and any other string stays text."""
    draft = DraftCall()
    draft.add_arguments(as_plain(arguments))
    return {"toolName": tool_name, "callId": call_id, "args": draft.arguments()}
