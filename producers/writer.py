"""The writer: how Python code adds events to the log."""

import asyncio
import ctypes
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any, Required, Self, TypedDict, TypeVar, Unpack, cast

from turnlog.producers.delivery import teardown
from turnlog.producers.delivery.queue import Delivery
from turnlog.producers.delivery.results import DeliveryError, FlushResult
from turnlog.producers.delivery.spool import size_bytes
from turnlog.producers.scrubbing import Scrub, scrubbed
from turnlog.runtime import Settings
from turnlog.schemas import ActorType, Event, InvalidEventError, Severity, TurnlogError
from turnlog.schemas.ids import IdSequence, derive_idempotent_id
from turnlog.schemas.payloads.json_text import capture, check_payload, from_json
from turnlog.schemas.payloads.manifests import MANIFEST_TYPE, hash_of
from turnlog.schemas.payloads.mime import mime_type_of
from turnlog.schemas.records.event import DEFAULT_TENANT, check_id, new_event
from turnlog.schemas.times import now_us, to_microseconds

if TYPE_CHECKING:
    from prometheus_client.core import Metric

DEFAULT_TIMEOUT_S = 10.0

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Origin(TypedDict, total=False):
    """What all the events of one activity share."""

    chat_id: Required[str]
    tenant_id: str | None
    session_id: str | None
    actor_type: ActorType | None
    actor_id: str | None
    subagent_id: str | None
    request_id: str | None


class OptionalFields(TypedDict, total=False):
    severity: Severity | None
    actor_type: ActorType | None
    session_id: str | None
    actor_id: str | None
    tool_call_id: str | None
    subagent_id: str | None
    job_id: str | None
    checkpoint_id: str | None
    request_id: str | None
    duration_ms: float | None
    domain: str | None
    kind: str | None
    manifest_hash: str | None


class Writer(ABC):
    """Turns calls into checked events, wherever they go from there."""

    def __init__(self, tenant_id: str, manifest: Mapping[str, Any] | None, scrub: Scrub | None = None) -> None:
        check_id("tenant_id", tenant_id)
        self.scrub = scrub
        self.tenant_id = tenant_id
        self.manifest: dict[str, Any] | None = None if manifest is None else check_payload(capture(manifest))
        self._manifest_hashes: dict[str, str] = {}
        self._lock = threading.Lock()
        self._ids = IdSequence()

    @abstractmethod
    def send(self, event: Event) -> None:
        """Queue an event that `new_event` has made."""

    @abstractmethod
    def flush(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        """Wait until everything written so far is delivered. After `timeout` seconds, spool the rest."""

    @abstractmethod
    def close(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        """Flush, and report as lost what can be neither delivered nor spooled."""

    def write(
        self,
        type: str,
        payload: object = None,
        *,
        chat_id: str | None = None,
        tenant_id: str | None = None,
        id: str | None = None,
        idempotency_key: str | None = None,
        created_at: datetime | None = None,
        **optional: Unpack[OptionalFields],
    ) -> str:
        """Queue an event and return its id. Raises InvalidEventError for one that the log cannot hold."""
        if idempotency_key is not None:
            if id is not None:
                raise InvalidEventError("give an id or an idempotency_key, not both")
            id = derive_idempotent_id(idempotency_key)
        payload_json = capture(payload)
        if type == "asset.offloaded" and isinstance(asset := from_json(payload_json), dict):
            payload_json = capture(asset | {"mime_type": mime_type_of(asset)})
        if self.scrub:
            payload_json = scrubbed(self.scrub, type, payload_json)
        if id is None:
            with self._lock:
                id = self._ids.next()
        created_at_us = now_us() if created_at is None else to_microseconds(created_at)
        tenant_id = self.tenant_id if tenant_id is None else tenant_id
        if self.manifest is not None and not optional.get("manifest_hash"):
            if tenant_id not in self._manifest_hashes:
                self._manifest_hashes[tenant_id] = self.store_manifest(self.manifest, tenant_id)
            optional["manifest_hash"] = self._manifest_hashes[tenant_id]
        self.send(new_event(tenant_id, chat_id, id, type, created_at_us, payload_json, optional))
        return id

    def store_manifest(self, manifest: Mapping[str, Any], tenant_id: str | None = None) -> str:
        """Return the hash that rows can carry as their `manifest_hash`. Storing it again changes nothing."""
        text = scrubbed(self.scrub, MANIFEST_TYPE, capture(manifest)) if self.scrub else capture(manifest)
        manifest_hash = hash_of(text)
        self.send(new_event(tenant_id or self.tenant_id, None, manifest_hash, MANIFEST_TYPE, now_us(), text, {}))
        return manifest_hash

    async def flush_async(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        return await asyncio.to_thread(self.flush, timeout)

    def flush_after(self, handler: Handler) -> Handler:
        """Decorate a sync or async handler whose process may be frozen or ended once it returns."""

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            try:
                return await handler(*args, **kwargs)
            finally:
                await self.flush_async()

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return handler(*args, **kwargs)
            finally:
                self.flush()

        return cast(Handler, wraps(handler)(call_async if inspect.iscoroutinefunction(handler) else call))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class EventLogWriter(Writer):
    """Queues events and sends them to Kafka in the background. Threads may share one."""

    def __init__(
        self,
        tenant_id: str = DEFAULT_TENANT,
        *,
        bootstrap_servers: str | None = None,
        settings: Settings | None = None,
        manifest: Mapping[str, Any] | None = None,
        scrub: Scrub | None = None,
        on_error: Callable[[DeliveryError], object] | None = None,
        wait_until: Callable[[Future[bool]], object] | None = None,
    ) -> None:
        super().__init__(tenant_id, manifest, scrub)
        self.wait_until = wait_until
        """A platform's hook that keeps the process alive. It gets a future for each write."""
        self._settings = (settings or Settings.load()).override(bootstrap_servers=bootstrap_servers)
        self._on_error = on_error
        self._delivery: Delivery | None = Delivery(self._settings, on_error)
        teardown.guard(self)

    def send(self, event: Event) -> None:
        delivery = self._delivery or self._restart()
        delivery.put(event)
        if self.wait_until:
            self.wait_until(delivery.when_safe())

    def flush(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        return self._delivery.flush(timeout) if self._delivery else FlushResult()

    def close(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        delivery = self._delivery
        result = delivery.close(timeout) if delivery else FlushResult()
        teardown.open_writers.discard(self)  # only now: SIGTERM may come while it closes
        self._delivery = None
        return result

    def collect(self) -> Iterable["Metric"]:
        """This makes the writer a Prometheus collector: `registry.register(writer)`."""
        from turnlog.runtime.metrics import writer_metrics  # an application without Prometheus need not import it

        counts = self._delivery.counts() if self._delivery else (0, 0, 0, 0)
        return writer_metrics(*counts, size_bytes(self._settings.spool_folder()))

    def forget_parent(self) -> None:
        """After a fork. The parent delivers what was queued; its Kafka client has no threads here."""
        if self._delivery:
            self._delivery.spool.release()
            # Destroying that client would wait for those threads, so it is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._delivery))
        self._lock, self._ids, self._delivery = threading.Lock(), IdSequence(), None

    def _restart(self) -> Delivery:
        with self._lock:
            if self not in teardown.open_writers:
                raise TurnlogError("the writer is closed")
            if self._delivery is None:
                self._delivery = Delivery(self._settings, self._on_error)
                teardown.guard(self)
            return self._delivery
