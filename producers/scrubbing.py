"""Removing secrets and personal data from a payload before it leaves the process."""

from collections.abc import Callable
from typing import Any

from turnlog.schemas import TurnlogError
from turnlog.schemas.payloads.json_text import capture, from_json

Scrub = Callable[[str, dict[str, Any]], dict[str, Any]]
"""A scrub hook gets an event's type and a copy of its payload as plain JSON, and returns the payload to store."""

# It maps each field to keep to the tree of its own fields to keep, or to None if it is kept whole.
_Tree = dict[str, "_Tree | None"]


class ScrubError(TurnlogError):
    """A writer's `scrub` hook raised an exception or returned something other than a dict, so nothing was written.

    The hook's own exception is the `__cause__`. Its text is left out of the message, since it may quote a secret.
    """


def scrubbed(scrub: Scrub, event_type: str, payload_json: str) -> str:
    """Pass a payload through the hook, and return the result as JSON text. Raises ScrubError if the hook fails."""
    payload = from_json(payload_json)
    if not isinstance(payload, dict):
        return payload_json  # the check of the event refuses it next
    try:
        result = scrub(event_type, payload)
    except Exception as error:
        # Its own message may quote the very secret.
        raise ScrubError(f"the scrub hook raised {type(error).__name__}, so the event is not written") from error
    if not isinstance(result, dict):
        raise ScrubError(f"the scrub hook must return the payload, not {type(result).__name__}")
    return capture(result)


def keep_only(*paths: str) -> Scrub:
    """Return a `scrub` hook for a writer that keeps the fields at `paths` and drops all others.

    A path is a field's name, such as "messageId", or names joined by dots, such as "response.usage". It runs through
    lists, so "messages.role" keeps the role of each message. A value that a path leads into, but that is neither an
    object nor a list, becomes null. The same paths apply to every type of event, and to manifests.
    """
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
    if isinstance(value, dict):
        return {name: _kept(item, tree[name]) for name, item in value.items() if name in tree}
    return None
