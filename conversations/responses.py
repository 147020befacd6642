"""This module finds the format of a model's response or stream, and reads it into a `ModelResponse`."""

from turnlog.conversations.fields import find, text_at
from turnlog.conversations.providers.anthropic import AnthropicReader
from turnlog.conversations.providers.bedrock import BedrockReader
from turnlog.conversations.providers.gemini import GeminiReader
from turnlog.conversations.providers.openai_chat import ChatReader
from turnlog.conversations.providers.openai_responses import ResponsesReader
from turnlog.conversations.reader import Reader, model_response
from turnlog.conversations.usage import usage_of_response
from turnlog.schemas.meanings.run_events import ModelResponse

READERS: tuple[type[Reader], ...] = (ChatReader, ResponsesReader, AnthropicReader, GeminiReader, BedrockReader)
"""These are the known formats. The first that recognizes a value reads it."""


def read_response(data: object) -> ModelResponse | None:
    """Read a provider's whole response, given as JSON. It returns None if the format is not a known one.

    The result has `text`, which is None if the model said nothing, and `toolCalls`. It has `usage` only if the provider
    reported it. A refusal is text, and thinking is not. Only the first of several choices is read, and tools that the
    provider runs itself are not tool calls. Missing and unknown fields never raise.
    """
    reader = _reader_for(data)
    if reader is None or not isinstance(data, dict):
        return None
    reader.add(data)
    # A caller may have put its own `text` beside the provider's fields.
    text = text_at(data, "text") or "".join(reader.pieces)
    return model_response(text, reader.tool_calls(), reader.usage())


def read_unknown_response(data: object) -> ModelResponse:
    """Return an empty response for JSON in no known format. It has `usage` if that has a known spelling."""
    return model_response("", [], usage_of_response(data))


class StreamFold:
    """A fold reads the chunks of one stream into the response that `read_response` would give for the whole.

    A chunk is a provider's JSON, or a string, which is text. The first chunk in a known format decides the format, and
    chunks that mean nothing in it are passed over.
    """

    def __init__(self) -> None:
        self._reader: Reader | None = None
        self._pieces: list[str] = []

    def add(self, chunk: object) -> str:
        """Take the next chunk, and return the text that it adds, which may be empty."""
        text = chunk if isinstance(chunk, str) else self._read(chunk)
        self._pieces.append(text)
        return text

    @property
    def response_id(self) -> str | None:
        """The provider's id of the response, or None if the stream has given none."""
        return (self._reader and self._reader.response_id) or None

    def response(self) -> ModelResponse:
        """Return the response so far. It has no `usage` until the stream has reported it."""
        text = "".join(self._pieces)
        if self._reader is None:
            return model_response(text, [], None)
        return model_response(text, self._reader.tool_calls(), self._reader.usage())

    def _read(self, chunk: object) -> str:
        if text_at(chunk, "type") == "chunk":
            # OpenAI's chat helper wraps each chunk in an event.
            chunk = find(chunk, "chunk")
        if self._reader is None:
            self._reader = _reader_for(chunk)
        if self._reader is None or not isinstance(chunk, dict):
            return ""
        known = len(self._reader.pieces)
        self._reader.add(chunk)
        return "".join(self._reader.pieces[known:])


def _reader_for(data: object) -> Reader | None:
    if not isinstance(data, dict):
        return None
    # What already has the fields of a `ModelResponse` is one, whatever else it carries. Bedrock spells usage alike.
    if find(data, "usage.inputTokens", "toolCalls") is not None and not BedrockReader.recognizes(data):
        return None
    for reader in READERS:
        if reader.recognizes(data):
            return reader()
    return None
