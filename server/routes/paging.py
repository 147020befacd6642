"""Answers that come a page at a time."""

import base64
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import HTTPException, Query

from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.schemas.limits import MIB
from turnlog.schemas.payloads.json_text import to_json

T = TypeVar("T")

_PAGE_BYTES = 16 * MIB

Limit = Annotated[int, Query(ge=1, le=PAGE_ROWS)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before")]


def _json_of(item: Any) -> str:
    return to_json(item.as_json())


def page(
    name: str, items: Iterable[T], limit: int, cursor_of: Callable[[T], object], as_json: Callable[[T], str] = _json_of
) -> dict[str, Any]:
    """`next` is null once the end is reached."""
    texts, size_bytes, cursor = [], 0, None
    for item in islice(items, limit):
        texts.append(msgspec.Raw(as_json(item)))
        size_bytes += len(texts[-1])
        if len(texts) == limit or size_bytes > _PAGE_BYTES:
            cursor = cursor_of(item)
            break
    return {name: texts, "next": cursor}


def opaque(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def position_in(cursor: str | None, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=kind) if cursor else None
    except (ValueError, msgspec.MsgspecError):
        raise HTTPException(422, "after: it is not the `next` of an earlier page") from None
