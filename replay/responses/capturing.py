"""This module reads what a model call returned, and makes the record from which it can be restored."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from turnlog.conversations import StreamFold, read_response, read_unknown_response
from turnlog.conversations.usage import response_id_of
from turnlog.replay.effects import Call, Logic
from turnlog.replay.errors import RunLogError
from turnlog.replay.record.values import as_recorded
from turnlog.replay.responses.classes import is_model
from turnlog.replay.responses.record import Original, StreamRecord, shorten
from turnlog.replay.responses.sdks import SdkClass, sdk_class
from turnlog.replay.responses.values import Encoder, original_of
from turnlog.schemas.meanings.run_events import Model

_END = object()


class Captured(NamedTuple):
    """This is what `capture` made of the result of a model call."""

    response: dict[str, Any]
    """This is a `ModelResponse`. For a value of no known SDK or format, it is the value itself."""
    original: dict[str, Any] | None
    """This is plain JSON for `restore`. It is None for a value of no known SDK or format."""
    response_id: str | None = None
    model: Model | None = None
    """This is the model that answered, if it may differ from the one that was asked."""


def capture(
    returned: Any,
    on_text: Callable[[str], None],
    on_chunk: Callable[[Any], Any] | None,
    on_arrival: Callable[[], None] = lambda: None,
) -> Logic[Captured]:
    """Read the response, stream or stream helper that a model call returned.

    Any iterator is a stream. It is read to its end and closed, also on an error or a cancellation, which propagate.
    As each chunk arrives, `on_text` gets its text if it has any, and then `on_chunk`, which may be async, gets the
    chunk. `on_arrival` is called before both. The chunks of a helper are those of the raw stream under it. None of the
    three is called for a whole response.

    It raises `RunLogError` for an async stream under the sync driver.
    """
    # The proxies that tracing libraries put around a stream give the stream's class here, unlike in `type`.
    origin = sdk_class(returned.__class__)
    recording = _Recording(on_text, on_chunk, on_arrival)
    if origin is not None and origin.name in origin.sdk.helpers:
        return (yield from _capture_helper(returned, origin, recording))
    if isinstance(returned, Iterator | AsyncIterator):
        return (yield from _capture_stream(returned, origin, recording))
    return _capture_whole(returned, origin)


class _Recording:
    """A recording takes the chunks of one stream."""

    def __init__(
        self, on_text: Callable[[str], None], on_chunk: Callable[[Any], Any] | None, on_arrival: Callable[[], None]
    ) -> None:
        self.encoder = Encoder()
        self._on_text = on_text
        self._on_chunk = on_chunk
        self._on_arrival = on_arrival

    def read(self, stream: Any, record: StreamRecord) -> Logic[Captured]:
        fold = StreamFold()
        chunks = []
        while True:
            if record["isAsync"]:
                chunk = yield Call(partial(anext, stream, _END))
            else:
                chunk = next(stream, _END)
            if chunk is _END:
                break
            # The chunk is copied first, since `on_chunk` may change it.
            data = _as_json(chunk)
            chunks.append(self.encoder.encode(_restorable(chunk, data)))
            self._on_arrival()
            text = fold.add(data)
            if text:
                self._on_text(text)
            if self._on_chunk is not None:
                yield Call(partial(self._on_chunk, chunk))
        original = Original(classes=self.encoder.class_names, stream=record, chunks=shorten(chunks))
        return Captured(dict(fold.response()), dict(original), fold.response_id)


def _capture_whole(returned: Any, origin: SdkClass | None) -> Captured:
    # A dict comes back as JSON would give it, whether or not it is in a provider's format.
    data = as_recorded(returned) if isinstance(returned, dict) else _as_json(returned)
    response = read_response(data)
    if response is None and origin is not None and is_model(type(returned)):
        response = read_unknown_response(data)
    if response is None:
        return Captured(returned, None)
    return Captured(dict(response), original_of(_restorable(returned, data)), response_id_of(data))


def _capture_stream(stream: Any, origin: SdkClass | None, recording: _Recording) -> Logic[Captured]:
    is_async = False
    if isinstance(stream, AsyncIterator):
        # Some libraries' streams can be read in either way.
        is_async = yield from _driver_is_async()
    if not is_async and not isinstance(stream, Iterator):
        raise RunLogError("an async stream needs `execute_async`")

    record = StreamRecord(isAsync=is_async)
    if origin is not None and origin.name in origin.sdk.streams:
        record = _sdk_record(stream, origin, is_async)
    elif inspect.isgenerator(stream) or inspect.isasyncgen(stream):
        record["isGenerator"] = True
    return (yield from _closing(recording.read(stream, record), partial(_close, stream, is_async)))


def _capture_helper(helper: Any, origin: SdkClass, recording: _Recording) -> Logic[Captured]:
    is_async = hasattr(helper, "__aenter__")
    if is_async and not (yield from _driver_is_async()):
        _discard_request(helper)
        raise RunLogError("an async stream needs `execute_async`")

    entered = yield Call(helper.__aenter__ if is_async else helper.__enter__)
    leave = helper.__aexit__ if is_async else helper.__exit__

    def read() -> Logic[Captured]:
        stream, options = origin.sdk.unwrap(entered)
        record = _sdk_record(stream, origin, is_async)
        record["helper"] = origin.name
        record["options"] = recording.encoder.encode(options)
        return (yield from recording.read(stream, record))

    return (yield from _closing(read(), partial(leave, None, None, None)))


def _sdk_record(stream: Any, origin: SdkClass, is_async: bool) -> StreamRecord:
    record = StreamRecord(isAsync=is_async, sdk=origin.sdk.package)
    request_id = stream.response.headers.get(origin.sdk.request_id_header)
    if request_id is not None:
        record["requestId"] = request_id
    return record


def _closing(reading: Logic[Captured], close: Callable[[], Any]) -> Logic[Captured]:
    """Run `reading`, and then `close`. A failure to close hides neither the stream's error nor a paid answer."""
    is_abandoned = False
    try:
        return (yield from reading)
    except GeneratorExit:
        # No driver is left to yield to.
        is_abandoned = True
        raise
    finally:
        if not is_abandoned:
            with contextlib.suppress(Exception):
                yield Call(close)


def _close(stream: Any, is_async: bool) -> Any:
    if is_async and hasattr(stream, "aclose"):
        return stream.aclose()
    return stream.close() if hasattr(stream, "close") else None


def _driver_is_async() -> Logic[bool]:
    async def nothing() -> None:
        pass

    # The sync driver refuses a coroutine.
    try:
        yield Call(nothing)
    except RunLogError:
        return False
    return True


def _discard_request(helper: Any) -> None:
    # An async helper holds its request as a coroutine, about which Python warns if it is just dropped.
    for value in vars(helper).values():
        if inspect.iscoroutine(value):
            value.close()


def _as_json(value: Any) -> Any:
    """Return an object's fields under the names that they have on the wire, or else the value itself."""
    if is_model(type(value)):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    for method in ("model_dump", "to_dict"):
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    return value


def _restorable(value: Any, data: Any) -> Any:
    """Return a model itself, and for anything else its JSON."""
    return value if is_model(type(value)) else data
