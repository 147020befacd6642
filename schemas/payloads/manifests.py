"""Hashes and compares manifests. A manifest is the configuration under which an agent ran.

A manifest is stored as an event that belongs to no chat. Its hash is that event's id, so the log keeps it once for each
tenant.
"""

from collections.abc import Iterator
from typing import Any

from turnlog.schemas.payloads.json_text import content_digest, to_json

MANIFEST_TYPE = "turnlog.manifest"
"""The type of the event whose payload is a manifest."""

_ABSENT = object()
_EXCERPT_CHARACTERS = 200


def hash_of(json_text: str) -> str:
    """Return `sha256:` and the hash of the JSON text. Spacing, escapes and the order of keys do not affect it."""
    return f"sha256:{content_digest(json_text)}"


def differences(recorded: Any, current: Any, path: str = "") -> Iterator[str]:
    """Yield a sentence for each place at which the current manifest differs from the recorded one.

    Objects are compared key by key, and all other values whole. `path` is the dotted path at which the two values lie.
    """
    if isinstance(recorded, dict) and isinstance(current, dict):
        for key in sorted(recorded.keys() | current.keys()):
            inner_path = f"{path}.{key}" if path else key
            yield from differences(recorded.get(key, _ABSENT), current.get(key, _ABSENT), inner_path)
    elif recorded is _ABSENT:
        yield f"{path} was added: {_excerpt(current)}"
    elif current is _ABSENT:
        yield f"{path} was removed: {_excerpt(recorded)}"
    elif hash_of(to_json(recorded)) != hash_of(to_json(current)):
        yield f"{path} was {_excerpt(recorded)} and is now {_excerpt(current)}"


def _excerpt(value: object) -> str:
    return to_json(value)[:_EXCERPT_CHARACTERS]
