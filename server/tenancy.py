"""Who is calling, and their share of the server."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from fastapi import HTTPException

from turnlog.operations.tenancy.keys import TRUSTED_FOR_S, Grant, find_grant, hash_of_key
from turnlog.runtime import Settings
from turnlog.runtime.postgres.connections import Database, DatabaseUnavailableError
from turnlog.server.reading import Logs, TenantLog

T = TypeVar("T")

# Each has a connection to Postgres.
_THREADS = 16
_THREADS_PER_TENANT = 2
# So that events still get in while Postgres restarts.
_TRUSTED_IN_AN_OUTAGE_S = 300
_BURST_S = 2
_MAX_RETRY_AFTER_S = 5
# Shorter than any Retry-After, so that a client that obeys it does not count as flooding.
_FLOODING_FOR_S = 0.9


class Allowance:
    """A token bucket that can go into debt, so that a batch of any allowed size gets through at any rate."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._balance, self._at = float(rate * _BURST_S), time.monotonic()
        self._refused_at = -math.inf

    @property
    def is_flooding(self) -> bool:
        return time.monotonic() < self._refused_at + _FLOODING_FOR_S

    def spend(self, events: float) -> None:
        now = time.monotonic()
        self._balance = min(self.rate * _BURST_S, self._balance + (now - self._at) * self.rate) - events
        self._at = now

    def admit(self) -> None:
        self.spend(0)
        if self._balance <= 0:
            self._refused_at = self._at
            seconds = min(math.ceil(-self._balance / self.rate) or 1, _MAX_RETRY_AFTER_S)
            reason = f"this tenant is over its rate limit of {self.rate:,} events a second"
            raise HTTPException(429, reason, {"Retry-After": str(seconds)})


class Tenant:
    def __init__(self, log: TenantLog, rate: int, threads: ThreadPoolExecutor) -> None:
        self.id, self.log = log.tenant_id, log
        self.allowance = Allowance(rate)
        self.streams = self.bytes_in_flight = 0
        self._threads = threads
        # Apart, so that a tenant's slow report does not stop its events.
        self._reading, self.parsing = asyncio.Semaphore(_THREADS_PER_TENANT), asyncio.Semaphore(1)

    async def read(self, work: Callable[[], T]) -> T:
        async with self._reading:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)


class _Known(NamedTuple):
    grant: Grant
    checked_at: float
    tried_at: float


class Tenants:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._logs = settings, Logs(settings)
        self._threads = ThreadPoolExecutor(_THREADS, "turnlog-read")
        self._tenants: dict[str, Tenant] = {}
        self._known: dict[bytes, _Known] = {}
        # Two lanes, so that a flood of wrong keys does not delay the keys in use.
        self._lanes = {is_known: (asyncio.Lock(), Database(settings)) for is_known in (True, False)}

    def tenant_of(self, grant: Grant) -> Tenant:
        rate = grant.rate_limit or self._settings.rate_limit
        if (tenant := self._tenants.get(grant.tenant_id)) is None:
            tenant = self._tenants[grant.tenant_id] = Tenant(self._logs.of(grant.tenant_id), rate, self._threads)
        tenant.allowance.rate = rate
        return tenant

    def admit_if_known(self, key: str) -> None:
        if grant := self._recent(hash_of_key(key)):
            self.tenant_of(grant).allowance.admit()

    async def grant_of(self, key: str) -> Grant | None:
        key_hash = hash_of_key(key)
        if grant := self._recent(key_hash):
            return grant
        lock, database = self._lanes[key_hash in self._known]
        async with lock:
            return self._recent(key_hash) or await self._look_up(key_hash, database)

    def _recent(self, key_hash: bytes) -> Grant | None:
        known = self._known.get(key_hash)
        return known.grant if known and time.monotonic() < known.tried_at + TRUSTED_FOR_S else None

    async def _look_up(self, key_hash: bytes, database: Database) -> Grant | None:
        started_at = time.monotonic()
        try:
            grant = await asyncio.to_thread(find_grant, database, key_hash)
        except DatabaseUnavailableError:
            if not (known := self._known.get(key_hash)) or started_at > known.checked_at + _TRUSTED_IN_AN_OUTAGE_S:
                raise
            self._known[key_hash] = known._replace(tried_at=time.monotonic())
            return known.grant
        if grant:
            self._known[key_hash] = _Known(grant, started_at, started_at)
        else:
            self._known.pop(key_hash, None)
        return grant
