"""Turning a page of rows into changes of the search index, with each text once."""

import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, takewhile
from typing import NamedTuple

from turnlog.projections.builtin.messages import messages
from turnlog.projections.fields import State
from turnlog.projections.search.texts import (
    Source,
    Text,
    digest_of,
    message_key,
    occurrences,
    state_after,
    text_of_message,
    texts_in,
)
from turnlog.projections.search.vectors import Vectors
from turnlog.projections.search.words import pieces_of
from turnlog.runtime.postgres.log_table import rows_between
from turnlog.runtime.postgres.tables.search_table import Head, Position, SearchTable, TextKey
from turnlog.schemas import Row
from turnlog.schemas.indexes import SEARCH
from turnlog.schemas.payloads.json_text import from_json, to_json, value_digest
from turnlog.schemas.records.event import NO_CHAT, is_id

_MESSAGE_PREFIX = "message "
# What a later row of a message, or a snippet, needs of its state.
_KEPT_FIELDS = ("role", "content", "status", "corrected")

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    head: Head
    body: str
    kept_pieces: int = 0
    """The number of pieces at the start of a growing message that are in the index as they are."""


class SearchBatch:
    """Indexes rows of one tenant. Rows that the index has had before change nothing."""

    def __init__(self, table: SearchTable, positions: Mapping[str, Position], resolve: Callable[[Row], Row]) -> None:
        self._table = table
        self._positions = positions
        self._resolve = resolve
        self._deleted: dict[TextKey, int] = {}

    def index(self, rows: list[Row]) -> None:
        """Index the rows, which are in order within each chat, and whose offloaded values are back in place."""
        rows_of_messages: dict[TextKey, list[Row]] = {}
        entries: list[_Entry] = []
        for row in rows:
            try:
                entries += self._entries_in(row)
                if key := message_key(row):
                    rows_of_messages.setdefault((row.chat_id or NO_CHAT, _MESSAGE_PREFIX + key), []).append(row)
            except Exception as error:  # No row may stop its tenant's index.
                log.warning("row %d of chat %r is not indexed: %s", row.sequence_number, row.chat_id, type(error))
        entries += self._changed_messages(rows_of_messages)
        entries = self._without_repeats(entries)
        self._table.delete(self._deleted)
        vectors = Vectors(self._table.secret())
        self._table.insert(piece for entry in entries for piece in _new_pieces(entry, vectors))

    def _entries_in(self, row: Row) -> Iterator[_Entry]:
        texts = texts_in(row)
        if not texts:
            return
        digests = [self._digest(row, text) for text in texts]
        for part, (text, digest, occurrence) in enumerate(zip(texts, digests, occurrences(digests), strict=True), 1):
            # A call that is tried again has its id and its arguments again.
            name = (text.tool_call_id or row.id) if text.source == Source.OWN else occurrence
            key = value_digest([digest.hex(), text.source, name])[:32]
            yield _Entry(_head(row, key, text, digest)._replace(part=part, occurrence=occurrence), text.body)

    def _digest(self, row: Row, text: Text) -> bytes:
        session_id = self._positions[row.chat_id or NO_CHAT].session_id
        scope = (SEARCH.version, row.tenant_id, session_id, None if session_id else row.chat_id)
        return digest_of(text, repr(scope))

    def _changed_messages(self, rows_by_key: Mapping[TextKey, list[Row]]) -> Iterator[_Entry]:
        """Fold each message on from the state that the index has of it."""
        may_be_indexed = [(chat, key) for chat, key in rows_by_key if self._positions[chat].version is not None]
        heads = {(head.chat_id, head.key): head for head in self._table.heads(may_be_indexed)}
        for text_key, rows in rows_by_key.items():
            head = heads.get(text_key)
            new_rows = [row for row in rows if head is None or row.sequence_number > head.last_number]
            if new_rows:
                yield self._message_after(text_key, head, new_rows)

    def _message_after(self, text_key: TextKey, before: Head | None, rows: list[Row]) -> _Entry:
        last = rows[-1]
        at_us = before.created_at_us if before else rows[0].created_at_us
        state = self._state_of(before) if before else messages.initial()
        indexed = text_of_message(state, at_us) if before else None
        state = state_after(rows, state)
        text = text_of_message(state, at_us)
        # Keeping a stream's state from its first delta on saves fetching that row again.
        is_in_the_row = state["status"] != "streaming" and _kept(state) == _kept(state_after([last]))
        _, key = text_key
        head = _head(last, key, text, self._digest(last, text))._replace(
            sequence_number=(before or rows[0]).sequence_number,
            state=None if is_in_the_row else to_json(_kept(state)).encode(),
        )
        if before is None or indexed is None:
            # A tool's message usually stands beside the row of the call's end.
            is_copy = text.kind == "result" and is_in_the_row
            return _Entry(head._replace(source=Source.COPY) if is_copy else head, text.body)
        self._deleted[text_key] = 0 if before.source == Source.COPY else _equal_pieces(indexed, text)
        return _Entry(head, text.body, self._deleted[text_key])

    def _state_of(self, head: Head) -> State:
        if head.state:
            state: State = messages.initial() | from_json(head.state)
            return state
        chat = (self._table.tenant_id, head.chat_id)
        rows = rows_between(self._table.database, chat, head.last_number - 1, head.last_number)
        return state_after(map(self._resolve, rows))

    def _without_repeats(self, entries: list[_Entry]) -> list[_Entry]:
        """Of equal texts, keep those from the most direct source, and of equal copies the earliest."""
        stored = self._table.equals({entry.head.digest for entry in entries})
        best: dict[bytes, int] = {}
        for head in chain(stored, (entry.head for entry in entries)):
            best[head.digest] = min(head.source, best.get(head.digest, head.source))
        indexed: dict[tuple[object, ...], Head] = {}
        for head in stored:
            if head.source > best[head.digest]:
                self._deleted[head.chat_id, head.key] = 0
            elif head.source != Source.OWN:
                indexed[_identity(head)] = head
        kept: dict[tuple[object, ...], _Entry] = {}
        for entry in sorted(entries, key=lambda entry: entry.head.created_at_us):
            head = entry.head
            rival = indexed.get(_identity(head))
            if head.source > best[head.digest] or (rival and rival.created_at_us <= head.created_at_us):
                continue
            if rival:
                self._deleted[rival.chat_id, rival.key] = 0
            kept.setdefault(_identity(head), entry)
        return list(kept.values())


def _identity(head: Head) -> tuple[object, ...]:
    return (head.digest, head.occurrence) if head.source == Source.COPY else (head.chat_id, head.key)


def _head(row: Row, key: str, text: Text, digest: bytes) -> Head:
    role = text.role if text.kind == "message" and is_id(text.role) else None
    number = row.sequence_number
    return Head(row.chat_id or NO_CHAT, key, text.at_us, number, 0, number, text.source, 1, text.kind, role, digest)


def _kept(state: State) -> State:
    return {name: state[name] for name in _KEPT_FIELDS}


def _equal_pieces(before: Text, after: Text) -> int:
    if before.role != after.role:
        return 0
    pairs = zip(pieces_of(before.body), pieces_of(after.body), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _new_pieces(entry: _Entry, vectors: Vectors) -> Iterator[tuple[Head, int, str]]:
    for number, words in enumerate(pieces_of(entry.body)):
        if number == 0 or number >= entry.kept_pieces:
            yield entry.head, number, vectors.of(words)
