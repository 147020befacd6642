"""This module makes an SDK's object or stream again from its record."""

import importlib
from collections.abc import AsyncIterator, Generator, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any, Self, cast

from turnlog.replay.errors import RunLogError
from turnlog.replay.responses.record import Original, StreamRecord, lengthen
from turnlog.replay.responses.sdks import SDKS
from turnlog.replay.responses.values import Decoder


def restore(original: dict[str, Any]) -> Any:
    """Return a new copy of the response, stream or stream helper that `capture` gave `original` for.

    It makes no request. It raises `RunLogError`, naming the class, if the record needs one that is neither a model of a
    known SDK nor a pydantic model, dataclass or enum that the process has defined, and also if the record is damaged.
    """
    try:
        return _restore(cast(Original, original))
    except (ImportError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise RunLogError(f"a recorded response cannot be restored: {error!r}") from error


class RecordedHttpResponse:
    """This stands in for the `response` of an SDK's stream. Its only header is the request's id."""

    status_code = 200

    def __init__(self, headers: dict[str, str]) -> None:
        self.headers = headers
        # Anthropic's beta helper looks here for the names of betas.
        self.request = SimpleNamespace(headers={}, content=b"")

    def close(self) -> None:
        """Do nothing, as there is no connection."""

    async def aclose(self) -> None:
        """Do nothing, as there is no connection."""


class RecordedStream:
    """A recorded stream gives its chunks once, and none after it is closed."""

    def __init__(self, chunks: list[Any], headers: dict[str, str]) -> None:
        self.response = RecordedHttpResponse(headers)
        self._chunks = iter(chunks)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._chunks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the chunks that have not been read."""
        self._chunks = iter(())


class RecordedAsyncStream:
    """This is a `RecordedStream` for `async for` and `async with`."""

    def __init__(self, chunks: list[Any], headers: dict[str, str]) -> None:
        self.response = RecordedHttpResponse(headers)
        self._chunks = iter(chunks)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return next(self._chunks)
        except StopIteration:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Drop the chunks that have not been read."""
        self._chunks = iter(())

    aclose = close


class _Answered:
    """This stands in for an async helper's request. Unlike a coroutine, it need not be awaited."""

    def __init__(self, stream: object) -> None:
        self._stream = stream

    def __await__(self) -> Generator[None, None, object]:
        yield from ()
        return self._stream


def _restore(original: Original) -> Any:
    decoder = Decoder(original["classes"])
    if "stream" not in original:
        return decoder.decode(original["value"])
    record = original["stream"]
    stream = _stream(record, decoder.decode(lengthen(original["chunks"])))
    if "helper" in record:
        return _helper(record, stream, decoder.decode(record["options"]))
    return stream


def _stream(record: StreamRecord, chunks: list[Any]) -> Any:
    is_async = record["isAsync"]
    if record.get("isGenerator"):
        return _generate_async(chunks) if is_async else _generate(chunks)
    if "sdk" not in record:
        return RecordedAsyncStream(chunks, {}) if is_async else RecordedStream(chunks, {})
    sdk = SDKS[record["sdk"]]
    headers = {sdk.request_id_header: record["requestId"]} if "requestId" in record else {}
    return _sdk_stream_class(sdk.package, is_async)(chunks, headers)


def _helper(record: StreamRecord, stream: object, options: dict[str, Any]) -> Any:
    """Return the SDK's own helper, which reads the recorded stream in place of making a request."""
    sdk = SDKS[record["sdk"]]
    name = record["helper"]
    helper_class = getattr(importlib.import_module(sdk.helpers[name]), name)
    request = _Answered(stream) if record["isAsync"] else lambda: stream
    return helper_class(request, **sdk.helper_arguments(name, options))


@cache
def _sdk_stream_class(package: str, is_async: bool) -> type:
    """Return a subclass of the SDK's stream, so that `isinstance` holds, with the methods of a recorded stream."""
    module = importlib.import_module(package)
    if is_async:
        return type("AsyncStream", (RecordedAsyncStream, module.AsyncStream), {})
    return type("Stream", (RecordedStream, module.Stream), {})


def _generate(chunks: list[Any]) -> Iterator[Any]:
    yield from chunks


async def _generate_async(chunks: list[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk
