"""Config manifests. One is stored as an event of no chat whose id is its hash, so the log itself keeps it once."""

from collections.abc import Iterator
from typing import Any

from turnlog.schemas.payloads.json_text import content_digest, to_json

MANIFEST_TYPE = "turnlog.manifest"
_ABSENT = object()


def hash_of(json_text: str) -> str:
    return f"sha256:{content_digest(json_text)}"


def differences(recorded: Any, current: Any, path: str = "") -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(current, dict):
        for key in sorted(recorded.keys() | current.keys()):
            yield from differences(
                recorded.get(key, _ABSENT), current.get(key, _ABSENT), f"{path}.{key}" if path else key
            )
    elif recorded is _ABSENT:
        yield f"{path} was added: {to_json(current):.200}"
    elif current is _ABSENT:
        yield f"{path} was removed: {to_json(recorded):.200}"
    elif hash_of(to_json(recorded)) != hash_of(to_json(current)):
        yield f"{path} was {to_json(recorded):.200} and is now {to_json(current):.200}"
