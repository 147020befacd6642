"""Expiring the chats that have been idle for longer than their tenant keeps them."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from turnlog.operations.removal.archive import BY_RETENTION, Archive
from turnlog.operations.removal.chatless import expire_chatless
from turnlog.operations.removal.erasure import Eraser
from turnlog.operations.removal.ties import Ties
from turnlog.readers import ChatExtent
from turnlog.runtime import Settings
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import PAGE_ROWS
from turnlog.runtime.postgres.sight import require_every_tenant
from turnlog.runtime.postgres.tables.locks import lease
from turnlog.schemas import TurnlogError
from turnlog.schemas.records.event import NO_CHAT, request_event
from turnlog.schemas.records.removal import EXPIRED, TOMBSTONES, RemovalRequest
from turnlog.schemas.times import now_us, to_iso, to_microseconds

_LEASE = timedelta(minutes=30)
_EVERY_S = 600

log = logging.getLogger(__name__)


class Policy(NamedTuple):
    """How long a tenant keeps an idle chat, and where the chat is exported before it expires."""

    tenant_id: str
    retention: timedelta
    export_url: str | None


class Expiry(NamedTuple):
    """The outcome for one chat that was due to expire."""

    chat: ChatExtent
    problem: str | None = None
    """The reason why the chat could not be removed, or None."""


def policies(database: Database) -> list[Policy]:
    """Return the policy of each tenant that has a retention, ordered by tenant id."""
    require_every_tenant(database, "turnlog_tenants")
    query = "SELECT tenant_id, retention, export_url FROM turnlog_tenants WHERE retention IS NOT NULL ORDER BY 1"
    return [Policy(tenant_id, retention, export_url) for tenant_id, retention, export_url in database.fetch(query)]


def expire(settings: Settings, policy: Policy, *, dry_run: bool = False) -> Iterator[Expiry]:
    """Expire the tenant's idle chats, and yield each one that is gone or could not be exported.

    A chat that gets a new row meanwhile is kept and not yielded. The old events without a chat go next, and are yielded
    as one chat with an empty id. A dry run yields what is due and changes nothing.
    """
    archive = Archive(policy.export_url, policy.tenant_id) if policy.export_url else None
    cutoff = datetime.now(UTC) - policy.retention
    with Eraser(settings, policy.tenant_id) as eraser:
        yield from _expire_chats(eraser, _idle_chats(eraser, cutoff), archive, dry_run=dry_run)
        # Dead letters are never exported.
        yield from _expire_chats(eraser, _chats_of_old_letters(eraser, cutoff), None, dry_run=dry_run)
        pages = expire_chatless(eraser, cutoff, archive, dry_run=dry_run)
        if times_us := [time_us for page in pages for time_us in page.values()]:
            yield Expiry(ChatExtent(NO_CHAT, len(times_us), to_iso(min(times_us)), to_iso(max(times_us)), None))


def _idle_chats(eraser: Eraser, cutoff: datetime) -> Iterator[ChatExtent]:
    """Yield the chats whose rows are all older than the cutoff, except those that end in a tombstone.

    A row that is dated in the future is as old as the time for which it has been stored.
    """
    cutoff_text = to_iso(to_microseconds(cutoff))
    now_text = to_iso(now_us())
    for chat in eraser.log.chats():
        if cutoff_text <= chat.last_at <= now_text:
            continue
        # Producers set the times, so the head need not be the newest row.
        if log_table.has_row_since(eraser.database, eraser.log.tenant_id, chat.chat_id, cutoff):
            continue
        head = next(eraser.log.iterate(chat.chat_id, after=chat.rows - 1), None)
        if head and head.event_type not in TOMBSTONES:
            yield chat


def _chats_of_old_letters(eraser: Eraser, cutoff: datetime) -> Iterator[ChatExtent]:
    """Yield the chats that hold nothing but old dead letters, with the times of those."""
    found = log_table.chats_with_only_old_letters(eraser.database, eraser.log.tenant_id, cutoff)
    for chat_id, last_sequence_number, first_at_us, last_at_us in found:
        yield ChatExtent(chat_id, last_sequence_number, to_iso(first_at_us), to_iso(last_at_us), None)


def _expire_chats(
    eraser: Eraser, chats: Iterator[ChatExtent], archive: Archive | None, *, dry_run: bool
) -> Iterator[Expiry]:
    while page := list(islice(chats, PAGE_ROWS)):
        yield from map(Expiry, page) if dry_run else _expire_page(eraser, page, archive)


def _expire_page(eraser: Eraser, chats: list[ChatExtent], archive: Archive | None) -> Iterator[Expiry]:
    requests = []
    for chat in chats:
        try:
            if archive:
                archive.add(chat.rows, eraser.log.export(chat.chat_id), Ties.of_chat(eraser.log, chat.chat_id))
        except TurnlogError as error:
            yield Expiry(chat, f"it could not be exported: {error}")
            continue
        removed_before = max(eraser.log.first_sequence_number(chat.chat_id) - 1, 0)
        wanted = RemovalRequest(by=BY_RETENTION, removed_before=removed_before, only_if_last=chat.rows)
        request = request_event(eraser.log.tenant_id, chat.chat_id, EXPIRED, wanted)
        requests.append((chat, request))
    eraser.send([request for _, request in requests])
    eraser.workers.await_stored()
    for chat, request in requests:
        # The request was void if the chat got a new row first.
        if log_table.row_by_key(eraser.database, request.key):
            eraser.await_clean(request)
            yield Expiry(chat)


def expire_regularly(settings: Settings) -> None:
    """Apply retention every ten minutes, and log any failure. It never returns, so give it a daemon thread."""
    while True:
        time.sleep(_EVERY_S)
        try:
            expire_all(settings)
        except Exception:
            log.exception("retention failed, and will be tried again")


def expire_all(settings: Settings) -> None:
    """Apply every tenant's policy once, unless another process is doing so. A tenant that fails is only logged."""
    with closing(Database(settings)) as database, lease(database, "retention", _LEASE) as has_lock:
        if not has_lock:
            return
        for policy in policies(database):
            try:
                _expire_and_log(settings, policy)
            except Exception:
                log.exception("retention failed for tenant %r, and will be tried again", policy.tenant_id)


def _expire_and_log(settings: Settings, policy: Policy) -> None:
    count = 0
    for chat, problem in expire(settings, policy):
        if problem:
            log.error("chat %r of tenant %r has not expired: %s", chat.chat_id, policy.tenant_id, problem)
        elif chat.chat_id == NO_CHAT:
            log.info("%d events of tenant %r without a chat have expired", chat.rows, policy.tenant_id)
        else:
            count += 1
    if count:
        log.info("%d chats of tenant %r have expired", count, policy.tenant_id)
