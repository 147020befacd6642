"""The indexes: tables that the indexer fills from the stored rows, because they need artifacts or several chats."""

from typing import Literal, NamedTuple

from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN_TYPES
from turnlog.schemas.meanings.spend import CALL_TYPES
from turnlog.schemas.records.removal import TOMBSTONES


class IndexKind(NamedTuple):
    """What the sink, the indexer and the readers must agree on about one index."""

    name: str
    version: int
    """Raise it whenever the same rows would give another index, which is then filled again."""
    types: frozenset[str]
    """A new row of one of these types makes the index stale in its chat."""
    is_for_removals: bool = False
    """Whether it only takes removed chats out of another index. It then needs no filling, and never waits."""


USAGE = IndexKind("usage", 1, frozenset({*CALL_TYPES, *TOMBSTONES}))
"""It has a row for each model call."""

USAGE_REMOVALS = IndexKind("usage-removals", 1, TOMBSTONES, is_for_removals=True)
"""It reduces the calls of removed chats to what their price depends on."""

TextKind = Literal["message", "arguments", "result"]
"""What a text is: a message, or the arguments or the result of a tool call. A tool's error counts as its result."""

TOOL_FIELDS = {
    "tool.started": "args",
    "tool.completed": "result",
    "tool.failed": "error",
    "harness.tool_call.started": "args",
    "harness.tool_call.succeeded": "result",
    "harness.tool_call.failed": "error",
}
"""The field that a search reads in each type of a tool's row."""
_WHOLE_MESSAGES = ("message.added", "message.user", "message.assistant", MODEL_CALLED, MODEL_RESPONDED)
_STREAMED_MESSAGES = ("content.delta", "content.reset", "content.correction", "stream.truncated")

SEARCH = IndexKind("search", 1, frozenset({*_WHOLE_MESSAGES, *_STREAMED_MESSAGES, *TOOL_FIELDS, *SPAN_TYPES}))
"""It has the words of messages, and of tools' arguments and results."""

SEARCH_REMOVALS = IndexKind("search-removals", 1, TOMBSTONES, is_for_removals=True)
"""It has a queue of its own, so that an erasure does not wait behind all that is still to be indexed."""

INDEX_KINDS = (USAGE, USAGE_REMOVALS, SEARCH, SEARCH_REMOVALS)
"""Every index."""
