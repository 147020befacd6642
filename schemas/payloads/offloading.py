"""Moving a payload's large values out into artifacts, and back in.

The event's `offloaded` attribute says where the references stand, so a user's own `artifact://` text stays text.
"""

import json
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Annotated, Any, NamedTuple

import msgspec

from turnlog.schemas.errors import InvalidEventError, TurnlogError
from turnlog.schemas.limits import MAX_OFFLOADED_NOTE_BYTES, OFFLOAD_ABOVE_BYTES
from turnlog.schemas.payloads.json_text import content_digest, from_json, to_json

REFERENCE_PREFIX = "artifact://sha256:"
# An object with too many small fields moves out whole. This field of its stand-in has the reference.
_WHOLE = "$artifact"
_MAX_MOVES_PER_OBJECT = 8
_SMALL_BYTES = 1024
_STAYS_INLINE = re.compile(
    r"usage|model|turn|role|decision|attempt|toolName|inheritedFrom|.*(Id|_id|Key|_key|Path|Hash)"
)

Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
Path = Annotated[list[str], msgspec.Meta(max_length=2)]


class ArtifactError(TurnlogError):
    """An artifact is missing, or is not what its reference says."""


class Offloaded(msgspec.Struct, forbid_unknown_fields=True):
    """The `offloaded` attribute, which is JSON."""

    content: Digest
    """The `content_digest` of the payload as it was written."""
    artifacts: list[tuple[Path, Digest]]

    @classmethod
    def parse(cls, text: str) -> "Offloaded":
        try:
            if text.isascii() and len(text) <= MAX_OFFLOADED_NOTE_BYTES:
                return msgspec.convert(from_json(text), cls)
        except (ValueError, RecursionError):
            pass
        raise InvalidEventError("the offloaded attribute is not one that turnlog's writer made")


class Split(NamedTuple):
    payload_json: str
    offloaded: str
    artifacts: dict[str, bytes]
    """By digest."""


_Moves = list[tuple[list[str], bytes]]


def split(payload_json: str) -> Split:
    payload, content = _parse(payload_json), content_digest(payload_json)
    inline, moves = _shrink(payload, [], OFFLOAD_ABOVE_BYTES)
    if len(_note(content, moves)) > MAX_OFFLOADED_NOTE_BYTES:
        inline, moves = _move_whole(payload, [])
    return Split(to_json(inline), _note(content, moves), {_digest(data): data for _, data in moves})


def _shrink(node: dict[str, Any], path: list[str], budget: int) -> tuple[dict[str, Any], _Moves]:
    """Move out the largest values until the rest fits. Ids and usage lie in the payload and the objects right in it."""
    inline, moves = dict(node), _Moves()
    texts = {key: to_json(value).encode() for key, value in node.items()}
    size = sum(len(key) + len(text) for key, text in texts.items())
    for key in sorted(texts, key=lambda key: -len(texts[key]))[:_MAX_MOVES_PER_OBJECT]:
        if size <= budget or len(texts[key]) <= _SMALL_BYTES:
            break
        if isinstance(node[key], dict) and not path:
            inline[key], inner = _shrink(node[key], [key], budget // _MAX_MOVES_PER_OBJECT // 2)
            moves += inner
        else:
            inline[key] = REFERENCE_PREFIX + _digest(texts[key])
            moves.append(([*path, key], texts[key]))
        size -= len(texts[key]) - len(to_json(inline[key]))
    return (inline, moves) if size <= budget else _move_whole(node, path)


def _move_whole(node: dict[str, Any], path: list[str]) -> tuple[dict[str, Any], _Moves]:
    data = to_json(node).encode()
    return _essentials(node, nested=bool(path)) | {_WHOLE: REFERENCE_PREFIX + _digest(data)}, [(path, data)]


def _essentials(node: dict[str, Any], *, nested: bool) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in node.items():
        has_room = len(kept) < 16 or key in ("usage", "model", "stepPath")
        if key in ("response", "args", "result") and isinstance(value, dict) and not nested:
            kept[key] = _essentials(value, nested=True)
        elif _STAYS_INLINE.fullmatch(key) and len(key) + len(to_json(value)) <= _SMALL_BYTES and has_room:
            kept[key] = value
    return kept


def _note(content: str, moves: _Moves) -> str:
    artifacts = [(path, _digest(data)) for path, data in moves]
    return json.dumps({"content": content, "artifacts": artifacts}, separators=(",", ":"))


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def _parse(text: str) -> dict[str, Any]:
    """Floats keep their own digits."""
    payload: dict[str, Any] = json.loads(text, parse_float=msgspec.Raw)
    return payload


def checked(data: bytes, digest: str) -> bytes:
    if _digest(data) != digest:
        raise ArtifactError(f"the artifact {digest} does not match its hash")
    return data


def join(payload_json: str, offloaded: str, fetch: Callable[[str], bytes]) -> str:
    """The payload as it was written. `fetch` gets a digest, and must check what it returns."""
    payload = _parse(payload_json)
    for path, digest in Offloaded.parse(offloaded).artifacts:
        if not path:
            return fetch(digest).decode()
        holder = payload if len(path) == 1 else payload.get(path[0])
        if not isinstance(holder, dict) or path[-1] not in holder:
            raise ArtifactError(f"the payload has no place {path} for the artifact {digest}")
        holder[path[-1]] = msgspec.Raw(fetch(digest))
    return to_json(payload)
