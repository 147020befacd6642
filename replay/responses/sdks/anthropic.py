"""This module describes the `anthropic` package.

It uses two private names of an entered helper, which has no public way to give either:

- `_raw_stream` has the events as they were sent. The helper's own events each repeat the message so far.
- `__output_format` is the class that the helper parses the text into.

`_request_id` and `_workspace_id` are public, in spite of their underscores.
"""

import importlib
from collections.abc import Mapping
from typing import Any, ClassVar

from turnlog.replay.responses.sdks.base import Sdk


class Anthropic(Sdk):
    """This describes the `anthropic` package."""

    package = "anthropic"
    kept_attributes = ("_request_id", "_workspace_id")
    request_id_header = "request-id"
    streams = ("Stream", "AsyncStream")
    helpers: ClassVar[Mapping[str, str]] = {
        "MessageStreamManager": "anthropic.lib.streaming",
        "AsyncMessageStreamManager": "anthropic.lib.streaming",
        "BetaMessageStreamManager": "anthropic.lib.streaming",
        "BetaAsyncMessageStreamManager": "anthropic.lib.streaming",
    }

    def unwrap(self, entered: Any) -> tuple[Any, dict[str, Any]]:
        """Return the raw stream, and the output format if one was given."""
        anthropic = importlib.import_module(self.package)
        output_format = getattr(entered, f"_{entered.__class__.__name__}__output_format")
        if isinstance(output_format, anthropic.NotGiven | anthropic.Omit):
            return entered._raw_stream, {}
        return entered._raw_stream, {"format": output_format}

    def helper_arguments(self, helper: str, options: dict[str, Any]) -> dict[str, Any]:
        """Return the output format, or the SDK's mark for none."""
        anthropic = importlib.import_module(self.package)
        return {"output_format": options.get("format", anthropic.NOT_GIVEN)}
