"""Recording logic is written once, as generators that yield what must be waited for. A driver does the waiting."""

import asyncio
import inspect
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from turnlog.replay.errors import RunLogError

T = TypeVar("T")


class Call(NamedTuple):
    """The user's code, which under the async driver may return an awaitable."""

    function: Callable[[], Any]


class Blocking(NamedTuple):
    """Our own I/O."""

    function: Callable[[], Any]


Logic = Generator[Call | Blocking, Any, T]


def drive(logic: Logic[T]) -> T:
    advance, value = logic.send, None
    while True:
        try:
            effect = advance(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            advance, value = logic.send, effect.function()
            if inspect.iscoroutine(value):
                value.close()
                raise RunLogError("an async function needs `execute_async`")
        except BaseException as error:
            advance, value = logic.throw, error


async def drive_async(logic: Logic[T]) -> T:
    advance, value = logic.send, None
    while True:
        try:
            effect = advance(value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            value = await asyncio.to_thread(effect.function) if isinstance(effect, Blocking) else effect.function()
            advance, value = logic.send, await value if inspect.isawaitable(value) else value
        except BaseException as error:
            advance, value = logic.throw, error
