"""Expiring a tenant's events and dead letters that belong to no chat, each by its own age."""

from collections.abc import Iterator
from datetime import datetime

from turnlog.operations.removal.archive import BY_RETENTION, Archive
from turnlog.operations.removal.erasure import Eraser
from turnlog.operations.removal.ties import Subject, Ties, actors_of, labels_of
from turnlog.runtime.postgres import log_table
from turnlog.schemas import Row
from turnlog.schemas.records.event import NO_CHAT
from turnlog.schemas.records.removal import MAX_LISTED_IDS, Part
from turnlog.schemas.times import now_us, to_microseconds

_HAS_OLD_LETTER = "SELECT FROM turnlog_dead_letters WHERE (tenant_id, chat_id) = (%s, '') AND rejected_at <= %s LIMIT 1"

Times = dict[str, int]
"""The time of each of some events in microseconds, by its id."""


def expire_chatless(eraser: Eraser, cutoff: datetime, archive: Archive | None, *, dry_run: bool) -> Iterator[Times]:
    """Expire what is older than the cutoff, but no manifest that a row names, and yield each page of events that went.

    A dry run yields the same and changes nothing. Raises TurnlogError if a page cannot be exported; it then stays.
    """
    tenant_id = eraser.log.tenant_id
    if not dry_run and eraser.database.fetch(_HAS_OLD_LETTER, [tenant_id, cutoff]):
        eraser.erase_part(Part(letters_until_us=to_microseconds(cutoff)), BY_RETENTION)

    for page in _old_pages(eraser, cutoff, manifests=False):
        if not dry_run:
            _expire(eraser, list(page), archive)
        yield page

    for page in _old_pages(eraser, cutoff, manifests=True):
        needed = log_table.needed_manifests(eraser.database, tenant_id, list(page))
        unneeded = [manifest_hash for manifest_hash in page if manifest_hash not in needed]
        if unneeded and not dry_run:
            unneeded = _expire_manifests(eraser, unneeded, archive)
        if unneeded:
            yield {manifest_hash: page[manifest_hash] for manifest_hash in unneeded}


def _old_pages(eraser: Eraser, cutoff: datetime, *, manifests: bool) -> Iterator[Times]:
    after = ""
    while page := log_table.old_chatless_rows(
        eraser.database, eraser.log.tenant_id, cutoff, manifests=manifests, after=after, limit=MAX_LISTED_IDS
    ):
        after = max(page)
        yield page


def _rows(eraser: Eraser, event_ids: list[str]) -> Iterator[Row]:
    for event_id in event_ids:
        if row := log_table.row_by_key(eraser.database, (eraser.log.tenant_id, NO_CHAT, event_id)):
            yield eraser.log.resolve(row)


def _export(eraser: Eraser, event_ids: list[str], archive: Archive) -> None:
    """Write a file for each user or session, so that their erasure can delete it without losing others' events."""
    by_owners: dict[frozenset[Subject], list[str]] = {}
    for row in _rows(eraser, event_ids):
        by_owners.setdefault(frozenset(labels_of(row) | actors_of(row)), []).append(row.id)
    for owners, owned_ids in by_owners.items():
        lines = (f"{row.to_json()}\n".encode() for row in _rows(eraser, owned_ids))
        archive.add(now_us(), lines, Ties(NO_CHAT, labels=set(owners)))


def _expire(eraser: Eraser, event_ids: list[str], archive: Archive | None) -> None:
    if archive:
        _export(eraser, event_ids, archive)
    eraser.erase_part(Part(event_ids=event_ids), BY_RETENTION)


def _expire_manifests(eraser: Eraser, manifest_hashes: list[str], archive: Archive | None) -> list[str]:
    """Expire manifests, and return those that stay gone.

    A row that names one may be on its way through another partition. Such a manifest is stored again.
    """
    rows = list(_rows(eraser, manifest_hashes))
    _expire(eraser, manifest_hashes, archive)
    eraser.workers.await_stored()
    needed = log_table.needed_manifests(eraser.database, eraser.log.tenant_id, manifest_hashes)
    eraser.send([row.to_event() for row in rows if row.id in needed])
    return [manifest_hash for manifest_hash in manifest_hashes if manifest_hash not in needed]
