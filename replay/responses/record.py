"""This module defines the record of a response, which is stored in the log and must stay readable."""

from typing import Any, Required, TypedDict

_CHANGES = "$changes"


class StreamRecord(TypedDict, total=False):
    """This says what kind of stream the chunks came from."""

    isAsync: Required[bool]
    isGenerator: bool
    sdk: str
    """This is the SDK's package, for a raw stream or a helper of that SDK."""
    requestId: str
    helper: str
    """This is the name of the helper's class."""
    options: Any
    """These are the helper's options, encoded."""


class Original(TypedDict, total=False):
    """A record has either a `value`, or a `stream` and its `chunks`. Values are in the form that `Encoder` writes."""

    classes: Required[list[str]]
    value: Any
    stream: StreamRecord
    chunks: list[Any]


def shorten(chunks: list[Any]) -> list[Any]:
    """Return encoded chunks in which one with the same fields as the one before it has only those that changed.

    Most providers repeat the id, the model and the time with every token.
    """
    shortened = []
    previous = None
    for chunk in chunks:
        if isinstance(previous, dict) and isinstance(chunk, dict) and chunk.keys() == previous.keys():
            # The comparison is of `repr`, since 1, 1.0 and True are equal.
            changes = {name: value for name, value in chunk.items() if repr(value) != repr(previous[name])}
            shortened.append({_CHANGES: changes})
        else:
            shortened.append(chunk)
        previous = chunk
    return shortened


def lengthen(shortened: list[Any]) -> list[Any]:
    """Return the chunks that `shorten` was given."""
    chunks = []
    previous: Any = None
    for chunk in shortened:
        is_short = isinstance(chunk, dict) and _CHANGES in chunk
        previous = previous | chunk[_CHANGES] if is_short else chunk
        chunks.append(previous)
    return chunks
