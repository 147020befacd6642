"""Recording what an agent does as it does it: token streams, tool calls and decisions on interrupts."""

import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar, Unpack, get_args

from turnlog.producers.writer import EventLogWriter, Origin
from turnlog.schemas import InvalidEventError
from turnlog.schemas.ids import new_id

Chunk = TypeVar("Chunk")
Decision = Literal["approve", "deny", "edit", "timeout"]


@contextmanager
def _message(
    writer: EventLogWriter, message_id: str | None, text: Callable[[Any], str | None] | None, origin: Origin
) -> Iterator[Callable[[Any], None]]:
    write = partial(writer.write, **origin)
    message_id, parts = message_id or new_id(), []

    def add(chunk: Any) -> None:
        delta = text(chunk) if text else chunk
        if not isinstance(delta, str | None):
            raise TypeError(f"the stream yields {type(delta).__name__}; pass text= to say where a chunk's text is")
        if delta:
            parts.append(delta)
            write("content.delta", {"messageId": message_id, "delta": delta})

    try:
        yield add
    except BaseException as error:
        reason = f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "cancelled"
        write("stream.truncated", {"messageId": message_id, "keepChars": sum(map(len, parts)), "reason": reason})
        raise
    write("message.assistant", {"messageId": message_id, "content": "".join(parts)})


def record_stream(
    writer: EventLogWriter,
    chunks: Iterable[Chunk],
    *,
    message_id: str | None = None,
    text: Callable[[Chunk], str | None] | None = None,
    **origin: Unpack[Origin],
) -> Iterator[Chunk]:
    """Pass chunks through, and record them as deltas and a final message, or a truncation if the stream breaks off."""
    with _message(writer, message_id, text, origin) as add:
        for chunk in chunks:
            add(chunk)
            yield chunk


async def record_async_stream(
    writer: EventLogWriter,
    chunks: AsyncIterable[Chunk],
    *,
    message_id: str | None = None,
    text: Callable[[Chunk], str | None] | None = None,
    **origin: Unpack[Origin],
) -> AsyncIterator[Chunk]:
    with _message(writer, message_id, text, origin) as add:
        async for chunk in chunks:
            add(chunk)
            yield chunk


@dataclass
class ToolCall:
    id: str
    result: object = None
    """Set it before the block ends."""


@contextmanager
def record_tool_call(
    writer: EventLogWriter,
    tool_name: str,
    args: object = None,
    *,
    tool_call_id: str | None = None,
    **origin: Unpack[Origin],
) -> Iterator[ToolCall]:
    """Record a tool call's start, and its end or failure with its duration."""
    call = ToolCall(tool_call_id or new_id())
    write = partial(writer.write, tool_call_id=call.id, **origin)
    write("tool.started", {"toolName": tool_name, "args": args})
    started = time.perf_counter()

    def end(event_type: str, **outcome: object) -> None:
        write(event_type, {"toolName": tool_name, **outcome}, duration_ms=1000 * (time.perf_counter() - started))

    try:
        yield call
        end("tool.completed", result=call.result)  # a result that cannot be stored is a failure too
    except BaseException as error:
        end("tool.failed", error=error)
        raise


def resolve_interrupt(
    writer: EventLogWriter, interrupt_id: str, decision: Decision, *, edit: object = None, **origin: Unpack[Origin]
) -> str:
    """Write an interrupt's terminal row and return its id. If there are several, the first in the chat counts."""
    if decision not in get_args(Decision):
        raise InvalidEventError(f"a decision is one of {get_args(Decision)}, not {decision!r}")
    if (decision == "edit") != (edit is not None):
        raise InvalidEventError('edit= goes with the decision "edit", and only with it')
    if decision == "timeout":
        return writer.write("interrupt.timeout", {"interruptId": interrupt_id}, **origin)
    payload = {"interruptId": interrupt_id, "decision": decision} | ({} if edit is None else {"edit": edit})
    return writer.write("interrupt.resolved", payload, **origin)
