"""Finding all that a tenant has of one end user or one session.

This reads the log itself, since a summary may lag or be deferred, and knows only a chat's latest user and session.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import replace

from turnlog.conversations.spans import session_in
from turnlog.conversations.spans.labels import users_in
from turnlog.operations.removal.copies import ACTED_IN, LETTERS_OF_NO_CHAT, Copy
from turnlog.projections.fields import identifier, mapping
from turnlog.readers import ArtifactError, EventLog
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.postgres.connections import Queryable
from turnlog.runtime.postgres.log_table.removing.subjects import plain_part, rows_that_may_name
from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.labels import LABELLED
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.payloads.json_text import check_payload
from turnlog.schemas.payloads.offloading import Offloaded
from turnlog.schemas.records.event import check_id
from turnlog.schemas.records.removal import TOMBSTONES


class Subject(NamedTuple):
    """The end user or the session whose data is to go."""

    kind: Literal["user", "session"]
    id: str

    def labels(self, row: Row) -> bool:
        """Tell whether the row gives its chat this user or this session."""
        if self.kind == "session" and row.session_id == self.id:
            return True
        if row.event_type == LABELLED:
            return self.kind == "user" and identifier(row.payload.get("userId")) == self.id
        if row.event_type != SPAN:
            return False
        sources = mapping(row.payload.get("attributes")), mapping(row.payload.get("resource"))
        if self.kind == "session":
            return session_in(*sources) == self.id
        return self.id in (*users_in(*sources), mapping(row.payload.get("labels")).get("userId"))

    def acts_in(self, row: Row) -> bool:
        """Tell whether this is a user, and the row's actor."""
        return self.kind == "user" and row.actor_id == self.id and row.event_type not in TOMBSTONES


class Holdings(NamedTuple):
    """What a tenant has of a subject."""

    chat_ids: list[str]
    """The chats that have ever had the subject as their user or session, even by an event that was refused."""
    event_ids: list[str]
    """The subject's events that belong to no chat."""
    copies: list[Copy]
    """The other chats in which the user has acted, and the dead letters of no chat if one is the subject's."""


def holdings_of(log: EventLog, database: Queryable, subject: Subject) -> Holdings:
    """Go through the tenant's rows and dead letters for a subject. It raises InvalidEventError for a malformed id."""
    check_id(subject.kind, subject.id)
    own: set[str | None] = set()
    acted_in: set[str | None] = set()
    event_ids = []
    for row in rows_that_may_name(database, log.tenant_id, subject.id):
        if row.chat_id in own:
            continue
        is_labelled = subject.labels(_with_its_labels(log, row))
        if not is_labelled and not subject.acts_in(row):
            continue
        if row.chat_id:
            (own if is_labelled else acted_in).add(row.chat_id)
        else:
            event_ids.append(row.id)
    for row in _refused_events(log, subject):
        if subject.labels(row):
            own.add(row.chat_id)
        elif subject.acts_in(row):
            acted_in.add(row.chat_id)

    copies = [Copy(ACTED_IN, chat_id) for chat_id in sorted(filter(None, acted_in - own))]
    if None in own | acted_in:
        copies.append(LETTERS_OF_NO_CHAT)
    return Holdings(sorted(filter(None, own)), event_ids, copies)


def _with_its_labels(log: EventLog, row: Row) -> Row:
    """Return the row resolved, unless what was offloaded cannot hold a label. What is lost holds none."""
    if row.offloaded and row.event_type in (LABELLED, SPAN):
        paths = [path for path, _ in Offloaded.parse(row.offloaded).artifacts]
        if any(len(path) < 2 or path[-1] == "metadata" for path in paths):
            with suppress(ArtifactError):
                return log.resolve(row)
    return row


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
