"""Receiving and parsing request bodies, within the server's limits."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from turnlog.schemas.limits import MIB
from turnlog.server.errors import RETRY_SOON
from turnlog.server.tenancy import Tenant

T = TypeVar("T")

MAX_BODY_BYTES = 32 * MIB
"""The most bytes that a body may have, both as sent and after decompression."""
MAX_BATCH = 10_000
"""The most events or spans that a body may have."""
_MAX_BYTES_IN_FLIGHT = 4 * MAX_BODY_BYTES
_UPLOAD_S = 120
# Such a body is parsed sooner than a thread could take it over, and has nothing to offload.
_SMALL_BYTES = 2048
# So many bytes count against the rate limit as one event does.
_BYTES_PER_EVENT = 2048


class Meter:
    """What a request has used of the rate limit, whether it is accepted or refused."""

    items = 0
    size_bytes = 0

    def count(self, noun: str) -> None:
        """Count one item, and raise a 413 that calls the items `noun` if there are too many."""
        self.items += 1
        if self.items > MAX_BATCH:
            raise HTTPException(413, f"the body has more than {MAX_BATCH:,} {noun}; send them in several requests")


def _too_large(when: str) -> HTTPException:
    return HTTPException(413, f"the body has more than {MAX_BODY_BYTES // MIB} MiB {when}")


@asynccontextmanager
async def parsed_body(request: Request, tenant: Tenant, parse: Callable[[bytes, Meter], T]) -> AsyncIterator[T]:
    """Receive and decompress the body, charge the tenant for it, and yield what `parse` makes of it.

    A tenant parses one body at a time, and a large one in a thread. The body counts as in flight until the block ends.
    It raises an HTTPException if the body is unreadable, late or past a limit.
    """
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise HTTPException(415, f"the Content-Encoding {encoding!r:.40} is not supported; use gzip or none")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise _too_large("as sent")
    is_gzip = "gzip" in encoding
    meter = Meter()
    held_bytes = 0

    def hold(size_bytes: int) -> None:
        nonlocal held_bytes
        tenant.bytes_in_flight += size_bytes - held_bytes
        held_bytes = size_bytes

    def work() -> T:
        content = _decompressed(sent, meter) if is_gzip else sent
        return parse(content, meter)

    try:
        sent = await _receive(request, tenant, hold)
        meter.size_bytes = len(sent)
        is_small = len(sent) <= _SMALL_BYTES and not is_gzip
        async with tenant.parsing:
            tenant.allowance.admit()  # the requests before this one are paid for by now
            try:
                result = work() if is_small else await asyncio.to_thread(work)
            finally:
                tenant.allowance.spend(max(meter.items, meter.size_bytes / _BYTES_PER_EVENT))
        hold(meter.size_bytes)
        yield result
    finally:
        hold(0)


async def _receive(request: Request, tenant: Tenant, hold: Callable[[int], None]) -> bytes:
    body = io.BytesIO()
    try:
        async with asyncio.timeout(_UPLOAD_S):
            async for piece in request.stream():
                body.write(piece)
                hold(body.tell())
                if body.tell() > MAX_BODY_BYTES:
                    raise _too_large("as sent")
                if tenant.bytes_in_flight > _MAX_BYTES_IN_FLIGHT:
                    raise HTTPException(429, "this tenant has too many bytes on their way at once", RETRY_SOON)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive whole within {_UPLOAD_S} s") from None
    return body.getvalue()


def _decompressed(sent: bytes, meter: Meter) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(sent)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HTTPException(400, f"the body is not valid gzip: {error}") from None
    meter.size_bytes = len(content)
    if len(content) > MAX_BODY_BYTES:
        raise _too_large("after decompression")
    return content
