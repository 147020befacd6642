"""What a provider says that it has billed: the model, the service tier and the usage of its own response.

The SDK drops the first two and parts of the third when it converts a response, so they are read before it does.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from turnlog.integrations.plain import as_plain

Bill = dict[str, Any]
"""Those of `model`, `service_tier` and `usage` that one response has, as JSON."""

_FIELDS = ("model", "service_tier", "usage")
_bills: ContextVar[list[Bill] | None] = ContextVar("turnlog_bills", default=None)


@contextmanager
def collecting_bills() -> Iterator[list[Bill]]:
    """Give a list that gains a bill for each response that one of the SDK's OpenAI models fetches in the block."""
    bills: list[Bill] = []
    outer = _bills.set(bills)
    try:
        yield bills
    finally:
        _bills.reset(outer)


async def fetch_response(fetch: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any) -> Any:
    """Return what a model's `_fetch_response` does, and note the response's bill."""
    fetched = await fetch(*args, **kwargs)
    bills = _bills.get()
    if bills is None:
        return fetched
    if not kwargs.get("stream"):
        bills.append(_bill_of(fetched))
    elif isinstance(fetched, tuple):
        # This is a chat completion. A stream of the Responses API needs nothing, since it ends with the whole response.
        blank_response, chunks = fetched
        stream = _BilledStream(chunks)
        bills.append(stream.bill)
        return blank_response, stream
    return fetched


def _bill_of(response: Any) -> Bill:
    return {name: as_plain(value) for name in _FIELDS if (value := getattr(response, name, None))}


class _BilledStream:
    """It passes a chat completion's chunks on, and fills `bill` from them."""

    def __init__(self, chunks: Any) -> None:
        self.bill: Bill = {}
        self._chunks = chunks
        self._iterator: AsyncIterator[Any] = aiter(chunks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chunks, name)

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        chunk = await anext(self._iterator)
        self.bill.update(_bill_of(chunk))
        return chunk
