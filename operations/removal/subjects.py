"""Finding all that a tenant has of one end user or one session.

This reads the log itself, since a summary may lag or be deferred, and knows only a chat's latest user and session.
"""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.conversations.fields import object_at
from turnlog.operations.removal.archive import Archives
from turnlog.operations.removal.copies import ACTED_IN, LETTERS_OF_NO_CHAT, Copy
from turnlog.operations.removal.ties import Subject, actors_of, labels_of, with_its_labels
from turnlog.readers import EventLog
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.removing.subjects import REMINDER, plain_part, rows_that_may_name
from turnlog.schemas import Event, InvalidEventError, Row
from turnlog.schemas.ids import new_id
from turnlog.schemas.payloads.json_text import check_payload, to_json
from turnlog.schemas.records.event import check_id, new_event
from turnlog.schemas.records.removal import MAX_LISTED_IDS
from turnlog.schemas.times import now_us

__all__ = ["Holdings", "Subject", "holdings_of", "reminders_of"]


class Holdings(NamedTuple):
    """What a tenant has of a subject."""

    chat_ids: list[str]
    """The chats that have ever had the subject as their user or session, even by an event that was refused."""
    event_ids: list[str]
    """The subject's events that belong to no chat."""
    copies: list[Copy]
    """The other chats in which the user has acted, those that an earlier erasure has left, and the dead letters of no
    chat if one is the subject's."""
    subject: Subject | None = None
    """This is None for the holdings of a chat that was named by its id."""
    reminder_ids: tuple[str, ...] = ()
    """The ids of the reminders that earlier erasures have written."""


def holdings_of(log: EventLog, database: Queryable, subject: Subject) -> Holdings:
    """Go through the tenant's rows, dead letters and exports for a subject.

    It raises InvalidEventError for a malformed id.
    """
    check_id(subject.kind, subject.id)
    own: set[str | None] = set()
    acted_in: set[str | None] = set()
    event_ids = []
    reminders = []
    for row in rows_that_may_name(database, log.tenant_id, subject.id):
        if row.event_type == REMINDER and row.kind == _digest_of(log, subject) and not row.chat_id:
            reminders.append(row)
        if row.chat_id in own:
            continue
        is_labelled = subject in labels_of(with_its_labels(log, row))
        if not is_labelled and subject not in actors_of(row):
            continue
        if row.chat_id:
            (own if is_labelled else acted_in).add(row.chat_id)
        else:
            event_ids.append(row.id)
    for row in _refused_events(log, subject):
        if subject in labels_of(row):
            own.add(row.chat_id)
        elif subject in actors_of(row):
            acted_in.add(row.chat_id)
    for ties in Archives(database, log.tenant_id).ties(subject):
        (own if subject in ties.labels else acted_in).add(ties.chat_id)

    kinds = dict.fromkeys(sorted(filter(None, acted_in)), ACTED_IN)
    for row in reminders:
        kinds |= {chat_id: str(kind) for chat_id, kind in object_at(log.resolve(row).payload, "copies").items()}
    copies = [Copy(kind, chat_id) for chat_id, kind in kinds.items() if chat_id not in own]
    if None in own | acted_in:
        copies.append(LETTERS_OF_NO_CHAT)
    return Holdings(sorted(filter(None, own)), event_ids, copies, subject, tuple(row.id for row in reminders))


def reminders_of(log: EventLog, subject: Subject, copies: list[Copy]) -> Iterator[Event]:
    """Yield the events by which the subject's next erasure finds the chats of the copies that this one leaves."""
    kinds = [(copy.chat_id, copy.kind) for copy in copies if copy.chat_id]
    for start in range(0, len(kinds), MAX_LISTED_IDS):
        payload_json = to_json({"copies": dict(kinds[start : start + MAX_LISTED_IDS])})
        columns = {"kind": _digest_of(log, subject), "severity": "audit"}
        yield new_event(log.tenant_id, None, new_id(), REMINDER, now_us(), payload_json, columns)


def _digest_of(log: EventLog, subject: Subject) -> str:
    return sha256("\0".join((log.tenant_id, *subject)).encode()).hexdigest()


def _refused_events(log: EventLog, subject: Subject) -> Iterator[Row]:
    """Yield a row for each dead letter whose event can be read, and may name the subject."""
    framing = framing_of(log.settings)
    hint = plain_part(subject.id).encode()
    for letter in log.dead_letters():
        if hint not in letter.record:
            continue
        try:
            event = framing.read_event(letter.record)
        except InvalidEventError:
            continue
        payload = {}
        with suppress(InvalidEventError):
            payload = check_payload(event.payload_json)
        columns = {name: event.attributes.get(name) for name in ("session_id", "actor_id")}
        yield replace(Row.of(event.event_type, payload), chat_id=letter.chat_id or None, **columns)
