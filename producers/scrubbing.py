"""Removing secrets and personal data from a payload before it leaves the process."""

from collections.abc import Callable
from typing import Any

from turnlog.schemas import TurnlogError
from turnlog.schemas.payloads.json_text import capture, from_json

Scrub = Callable[[str, dict[str, Any]], dict[str, Any]]
"""Gets an event's type and a copy of its payload as plain JSON, and returns the payload to store."""

_Tree = dict[str, "_Tree | None"]


class ScrubError(TurnlogError):
    """The hook failed, so the event was not written."""


def scrubbed(scrub: Scrub, event_type: str, payload_json: str) -> str:
    payload = from_json(payload_json)
    if not isinstance(payload, dict):
        return payload_json  # which is refused next
    try:
        result = scrub(event_type, payload)
    except Exception as error:
        # Its own message may quote the very secret.
        raise ScrubError(f"the scrub hook raised {type(error).__name__}, so the event is not written") from error
    if not isinstance(result, dict):
        raise ScrubError(f"the scrub hook must return the payload, not {type(result).__name__}")
    return capture(result)


def keep_only(*paths: str) -> Scrub:
    """An allow-list of fields, such as "messageId" and "response.usage". A path runs through lists."""
    tree: _Tree = {}
    for path in sorted(paths, key=len, reverse=True):  # a whole field overrides its parts
        *parents, leaf = path.split(".")
        node: Any = tree
        for name in parents:
            node = node.setdefault(name, {})
        node[leaf] = None
    return lambda event_type, payload: _kept(payload, tree)


def _kept(value: Any, tree: _Tree | None) -> Any:
    if tree is None:
        return value
    if isinstance(value, list):
        return [_kept(item, tree) for item in value]
    return (
        {name: _kept(item, tree[name]) for name, item in value.items() if name in tree}
        if isinstance(value, dict)
        else None
    )
