"""Expiring the chats that have been idle for longer than their tenant keeps them."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

from turnlog.operations.removal.erasure import Eraser, request_event
from turnlog.readers import ChatExtent
from turnlog.runtime import Settings
from turnlog.runtime.artifacts import ArtifactStore
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.removal import EXPIRED, TOMBSTONES, RemovalRequest
from turnlog.schemas.times import to_iso, to_microseconds

_EVERY_S = 600

log = logging.getLogger(__name__)


class Policy(NamedTuple):
    tenant_id: str
    retention: timedelta
    export_url: str | None


class Expiry(NamedTuple):
    chat: ChatExtent
    problem: str | None = None
    """Why the chat is still there."""


def policies(database: Database) -> list[Policy]:
    query = "SELECT tenant_id, retention, export_url FROM turnlog_tenants WHERE retention IS NOT NULL ORDER BY 1"
    return [Policy(*values) for values in database.fetch(query)]


def expire(settings: Settings, policy: Policy, *, dry_run: bool = False) -> Iterator[Expiry]:
    with Eraser(settings, policy.tenant_id) as eraser:
        idle = _idle_chats(eraser, datetime.now(UTC) - policy.retention)
        if dry_run:
            yield from map(Expiry, idle)
            return
        while page := list(islice(idle, PAGE_ROWS)):
            yield from _expire_page(eraser, page, policy.export_url)


def _idle_chats(eraser: Eraser, cutoff: datetime) -> Iterator[ChatExtent]:
    """No row is newer than the cutoff, in whatever order their times came."""
    log, cutoff_text = eraser.log, to_iso(to_microseconds(cutoff))
    for chat in log.chats():
        if chat.last_at < cutoff_text and not any(log.query(chat_id=chat.chat_id, since=cutoff, limit=1)):
            last = next(log.iterate(chat.chat_id, chat.rows - 1), None)
            if last and last.event_type not in TOMBSTONES:
                yield chat


def _expire_page(eraser: Eraser, chats: list[ChatExtent], export_url: str | None) -> Iterator[Expiry]:
    requests = []
    for chat in chats:
        try:
            if export_url:
                _export(eraser, chat, export_url)
        except TurnlogError as error:
            yield Expiry(chat, f"it could not be exported: {error}")
            continue
        wanted = RemovalRequest("retention", eraser.log.first_sequence_number(chat.chat_id) - 1, chat.rows)
        requests.append((chat, request_event(eraser.log.tenant_id, chat.chat_id, EXPIRED, wanted)))
    eraser.send([request for _, request in requests])
    eraser.workers.await_stored()
    for chat, request in requests:
        if eraser.log.first_sequence_number(chat.chat_id) > chat.rows:
            eraser.await_clean(request)
            yield Expiry(chat)


def _export(eraser: Eraser, chat: ChatExtent, url: str) -> None:
    name = f"{_file_name(eraser.log.tenant_id)}/{_file_name(chat.chat_id)}.{chat.rows}.jsonl"
    ArtifactStore(url).write_file(name, eraser.log.export(chat.chat_id))


def _file_name(text: str) -> str:
    """Readable, but never a path, and never the same for two ids."""
    return f"{quote(text, safe='').replace('.', '%2E')[:80]}-{sha256(text.encode()).hexdigest()[:16]}"


def expire_regularly(settings: Settings) -> None:
    """For a worker's thread."""
    while True:
        time.sleep(_EVERY_S)
        try:
            expire_all(settings)
        except Exception:
            log.exception("retention failed, and will be tried again")


def expire_all(settings: Settings) -> None:
    """Unless another worker is at it."""
    with closing(Database(settings)) as database:
        if database.fetch("SELECT pg_try_advisory_lock(hashtext('turnlog retention'))")[0][0]:
            for policy in policies(database):
                _expire_and_log(settings, policy)


def _expire_and_log(settings: Settings, policy: Policy) -> None:
    count = 0
    for chat, problem in expire(settings, policy):
        if problem:
            log.error("chat %r of tenant %r has not expired: %s", chat.chat_id, policy.tenant_id, problem)
        count += not problem
    if count:
        log.info("%d chats of tenant %r have expired", count, policy.tenant_id)
