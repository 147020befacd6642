"""The writer: how Python code adds events to the log."""

import atexit
import ctypes
import multiprocessing.util
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Required, Self, TypedDict, Unpack

from ..runtime import Settings
from ..schemas import ActorType, Event, InvalidEventError, Severity, TurnlogError
from ..schemas.event import DEFAULT_TENANT, check_id, new_event
from ..schemas.ids import IdSequence, derive_idempotent_id
from ..schemas.manifests import MANIFEST_TYPE, hash_of
from ..schemas.mime import mime_type_of
from ..schemas.payloads import capture, check_payload, from_json
from ..schemas.times import now_us, to_microseconds
from .delivery import Delivery, DeliveryError, FlushResult

DEFAULT_TIMEOUT_S = 30.0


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

    def __init__(self, tenant_id: str, manifest: Mapping[str, Any] | None) -> None:
        check_id("tenant_id", tenant_id)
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
        """Wait until everything written so far is delivered, or for `timeout` seconds."""

    @abstractmethod
    def close(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        """Flush, then report each event that is still pending as an error."""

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
        manifest_hash = hash_of(text := capture(manifest))
        self.send(new_event(tenant_id or self.tenant_id, None, manifest_hash, MANIFEST_TYPE, now_us(), text, {}))
        return manifest_hash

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
        on_error: Callable[[DeliveryError], object] | None = None,
    ) -> None:
        super().__init__(tenant_id, manifest)
        self._settings = (settings or Settings.load()).override(bootstrap_servers=bootstrap_servers)
        self._on_error = on_error
        self._delivery: Delivery | None = Delivery(self._settings, on_error)
        _open_writers.add(self)

    def _reset(self) -> None:
        self._lock, self._ids, self._delivery = threading.Lock(), IdSequence(), None

    def send(self, event: Event) -> None:
        (self._delivery or self._restart()).put(event)

    def _restart(self) -> Delivery:
        with self._lock:
            if self not in _open_writers:
                raise TurnlogError("the writer is closed")
            self._delivery = self._delivery or Delivery(self._settings, self._on_error)
            return self._delivery

    def flush(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        return self._delivery.flush(timeout) if self._delivery else FlushResult(0, [], [], None)

    def close(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> FlushResult:
        with self._lock:
            _open_writers.discard(self)
            delivery, self._delivery = self._delivery, None
        return delivery.close(timeout) if delivery else FlushResult(0, [], [], None)


_open_writers: set[EventLogWriter] = set()


@atexit.register
def _close_all() -> None:
    for writer in list(_open_writers):
        writer.close()


def _after_fork() -> None:
    """The parent delivers what was queued. Its client has no threads here, and would never send."""
    for writer in _open_writers:
        # Destroying that client would wait for those threads, so it is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(writer._delivery))
        writer._reset()
    # multiprocessing ends its children without running `atexit`, and clears its own hooks as they start.
    multiprocessing.util.register_after_fork(
        _close_all, lambda close: multiprocessing.util.Finalize(None, close, exitpriority=0)
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
