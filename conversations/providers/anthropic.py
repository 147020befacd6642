"""This module reads Anthropic's messages, and those of its beta API."""

from turnlog.conversations.fields import Json, find, integer_at, objects_at, text_at
from turnlog.conversations.reader import Reader
from turnlog.conversations.usage import read_usage
from turnlog.schemas.meanings.run_events import Usage

_EVENTS = {"message_start", "message_delta", "content_block_start", "content_block_delta"}


class AnthropicReader(Reader):
    """This reader takes a message or its events."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Json = {}
        self._counts_are_final = False

    @staticmethod
    def recognizes(data: Json) -> bool:
        """Tell whether the value is a message or one of its events."""
        if text_at(data, "type") in _EVENTS:
            return True
        return isinstance(data.get("content"), list) and find(data, "stop_reason", "usage.input_tokens") is not None

    def add(self, data: Json) -> None:
        """Take a message or an event."""
        kind = text_at(data, "type")
        index = integer_at(data, "index")
        if kind == "message_start":
            self._add_message(data.get("message"))
        elif kind == "content_block_start":
            self._add_block(index, data.get("content_block"))
        elif kind == "content_block_delta":
            self._add_delta(index, data.get("delta"))
        elif kind == "message_delta":
            self._add_counts(data.get("usage"))
            self._counts_are_final |= find(data, "usage.output_tokens") is not None
        elif "content" in data:
            self._add_message(data)
            self._counts_are_final = True

    def usage(self) -> Usage | None:
        """Return the usage. A stream that ended before its `message_delta` has none, as its output is not counted."""
        return read_usage(self._counts) if self._counts_are_final else None

    def _add_message(self, message: object) -> None:
        self.response_id = text_at(message, "id")
        self._add_counts(find(message, "usage"))
        for index, block in enumerate(objects_at(message, "content")):
            self._add_block(index, block)

    def _add_counts(self, counts: object) -> None:
        # The counts are cumulative, so a later one replaces an earlier one.
        if isinstance(counts, dict):
            self._counts.update({name: count for name, count in counts.items() if count is not None})

    def _add_block(self, index: int | None, block: object) -> None:
        kind = text_at(block, "type")
        if kind == "text":
            self.pieces.append(text_at(block, "text"))
        elif kind == "tool_use":
            call = self.start_call(name=text_at(block, "name"), call_id=text_at(block, "id"))
            call.add_arguments(find(block, "input"))
            self.open_calls[index] = call

    def _add_delta(self, index: int | None, delta: object) -> None:
        kind = text_at(delta, "type")
        if kind == "text_delta":
            self.pieces.append(text_at(delta, "text"))
        elif kind == "input_json_delta" and index in self.open_calls:
            self.open_calls[index].add_arguments(find(delta, "partial_json"))
