"""The indexer's side of the tables of the search index. Migration 22 explains their columns."""

import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.log_table import columns_of

TextKey = tuple[str, str]
"""A chat's id, and the key of one of its texts."""

_PIECES_PER_INSERT = 500
_LEVELS = 7
_SECRET_BYTES = 16

_POSITIONS = """
    SELECT chat, known.version, coalesce(known.indexed_until, 0), known.session_id, coalesce((
        SELECT sequence_number FROM turnlog_removals WHERE (tenant_id, chat_id) = (%(tenant)s, chat)
    ), 0)
    FROM unnest(%(chats)b::text[]) AS chat LEFT JOIN LATERAL (
        SELECT * FROM turnlog_search_chats WHERE (tenant_id, chat_id) = (%(tenant)s, chat) LIMIT 1
    ) AS known ON true
"""
_SAVE_POSITIONS = """
    INSERT INTO turnlog_search_chats SELECT %s, * FROM unnest(%b::text[], %b::integer[], %b::bigint[], %b::text[])
    ON CONFLICT (tenant_id, chat_id) DO UPDATE
    SET version = excluded.version, indexed_until = excluded.indexed_until, session_id = excluded.session_id
"""
_HEAD_COLUMNS = """
    chat_id, key, created_at_us, sequence_number, part, last_number, source, occurrence, kind, role, digest
"""
_MESSAGES = f"""
    SELECT text.* FROM unnest(%b::text[], %b::text[]) AS wanted (chat, name), LATERAL (
        SELECT {_HEAD_COLUMNS}, state FROM turnlog_search_texts
        WHERE (tenant_id, chat_id, key, piece) = (%s, chat, name, 0) LIMIT 1
    ) AS text
"""
# The digest covers the tenant. A long session may have said one thing anew many times, and a few of those will do.
_OF_DIGEST = f"SELECT {_HEAD_COLUMNS} FROM turnlog_search_texts WHERE (digest, piece) = (wanted, 0)"
_EQUALS = f"""
    SELECT text.* FROM unnest(%b::bytea[]) AS wanted, LATERAL (
        ({_OF_DIGEST} AND source = 0 LIMIT 1)
        UNION ALL ({_OF_DIGEST} AND source > 0 ORDER BY source DESC LIMIT 1000)
    ) AS text
"""
_DELETE = """
    DELETE FROM turnlog_search_texts WHERE ctid = ANY (ARRAY(
        SELECT text.ctid FROM unnest(%b::text[], %b::text[], %b::integer[]) AS wanted (chat, name, kept), LATERAL (
            SELECT ctid FROM turnlog_search_texts
            WHERE (tenant_id, chat_id, key) = (%s, chat, name) AND (piece = 0 OR piece >= kept) OFFSET 0
        ) AS text
    ))
"""
_SPANS = ", ".join(f"turnlog_search_span(%s, created_at_us, {level})" for level in range(_LEVELS))
_INSERT = f"""
    INSERT INTO turnlog_search_texts (tenant_id, words, {_HEAD_COLUMNS}, state, piece)
    SELECT %s, words::tsvector || array_to_tsvector(ARRAY[{_SPANS}]), {_HEAD_COLUMNS}, state, piece FROM unnest(
        %b::text[], %b::text[], %b::bigint[], %b::bigint[], %b::integer[], %b::bigint[], %b::integer[],
        %b::integer[], %b::text[], %b::text[], %b::bytea[], %b::bytea[], %b::integer[], %b::text[]
    ) AS new ({_HEAD_COLUMNS}, state, piece, words)
    ON CONFLICT DO NOTHING
"""
_OF_CHATS = "tenant_id = %(tenant)s AND chat_id = ANY (%(chats)b::text[])"
_DELETE_PIECES = f"""
    DELETE FROM turnlog_search_texts
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM turnlog_search_texts WHERE {_OF_CHATS} LIMIT %(limit)s))
"""
_FORGET = f"""
    WITH texts AS (DELETE FROM turnlog_search_texts WHERE {_OF_CHATS})
    DELETE FROM turnlog_search_chats WHERE {_OF_CHATS} RETURNING session_id
"""
_REWIND = """
    UPDATE turnlog_search_chats SET indexed_until = 0
    WHERE tenant_id = %s AND session_id = ANY (%b::text[]) AND indexed_until > 0 RETURNING chat_id
"""
_SECRET = "SELECT secret FROM turnlog_search_secrets WHERE tenant_id = %s"
_ADD_SECRET = "INSERT INTO turnlog_search_secrets VALUES (%s, %s) RETURNING secret"
_ADD_ALPHABET = """
    INSERT INTO turnlog_search_alphabet SELECT * FROM unnest(%b::integer[], %b::text[]) ON CONFLICT DO NOTHING
"""


@dataclass
class Position:
    """How far the index has got in a chat."""

    version: int | None
    """The version of the index that has the chat, or None if none has."""
    indexed_until: int
    session_id: str | None


class Head(NamedTuple):
    """What the table says of one text, apart from its words."""

    chat_id: str
    key: str
    created_at_us: int
    sequence_number: int
    part: int
    last_number: int
    source: int
    occurrence: int
    kind: str
    role: str | None
    digest: bytes
    state: bytes | None = None


@dataclass(frozen=True)
class SearchTable:
    """One tenant's part of the search index. Use it only while holding that tenant's turn."""

    database: Database
    tenant_id: str

    def positions(self, chat_ids: list[str]) -> dict[str, Position]:
        """Return each chat's position, which is never before its tombstone."""
        found = self.database.fetch(_POSITIONS, {"tenant": self.tenant_id, "chats": chat_ids})
        return {chat: Position(version, max(until, gone), session) for chat, version, until, session, gone in found}

    def save(self, positions: Mapping[str, Position]) -> None:
        """Store the chats' positions."""
        if rows := [(chat, each.version, each.indexed_until, each.session_id) for chat, each in positions.items()]:
            self._execute(_SAVE_POSITIONS, [self.tenant_id, *columns_of(rows)])

    def heads(self, keys: Collection[TextKey]) -> list[Head]:
        """Return the heads of those of the texts that are indexed."""
        found = self.database.fetch(_MESSAGES, [*columns_of(keys), self.tenant_id]) if keys else []
        return [Head(*values) for values in found]

    def equals(self, digests: Collection[bytes]) -> list[Head]:
        """Return, without states, the texts that have the digests, but only one of a chat's own for each."""
        return [Head(*values) for values in self.database.fetch(_EQUALS, [list(digests)])] if digests else []

    def delete(self, kept_pieces: Mapping[TextKey, int]) -> None:
        """Delete each text's piece 0, and its pieces from the given number on."""
        if kept_pieces:
            self._execute(_DELETE, [*columns_of(kept_pieces), list(kept_pieces.values()), self.tenant_id])

    def insert(self, pieces: Iterable[tuple[Head, int, str]]) -> None:
        """Add the pieces that are not there yet. Each has its text's head, its number and its tsvector."""
        rows = ((*head[:-1], None if piece else head.state, piece, words) for head, piece, words in pieces)
        while batch := list(islice(rows, _PIECES_PER_INSERT)):
            self._execute(_INSERT, [*[self.tenant_id] * (1 + _LEVELS), *columns_of(batch)])

    def delete_pieces(self, chat_ids: list[str], limit: int) -> int:
        """Delete up to `limit` of the chats' pieces, and return their number."""
        parameters = {"tenant": self.tenant_id, "chats": chat_ids, "limit": limit}
        return self.database.connection.execute(_DELETE_PIECES, parameters, prepare=False).rowcount

    def forget(self, chat_ids: list[str]) -> list[str]:
        """Take the chats out, and return the other chats of their sessions, which must be read again.

        Those may repeat a text that was indexed only here.
        """
        if not chat_ids:
            return []
        found = self.database.fetch(_FORGET, {"tenant": self.tenant_id, "chats": chat_ids})
        sessions = list({session_id for (session_id,) in found if session_id})
        return [chat_id for (chat_id,) in self.database.fetch(_REWIND, [self.tenant_id, sessions])]

    def secret(self) -> bytes:
        """Return the secret with which the tenant's words are digested, and make one if it has none."""
        found = self.database.fetch(_SECRET, [self.tenant_id])
        if not found:
            found = self.database.fetch(_ADD_SECRET, [self.tenant_id, secrets.token_bytes(_SECRET_BYTES)])
        [(secret,)] = found
        return bytes(secret)

    def has_alphabet(self) -> bool:
        """Tell whether the database knows the alphabet, which all tenants share."""
        return bool(self.database.fetch("SELECT FROM turnlog_search_alphabet LIMIT 1"))

    def add_alphabet(self, folds: Mapping[int, str]) -> None:
        """Tell the database what stands for each character."""
        self._execute(_ADD_ALPHABET, [list(folds), list(folds.values())])

    def settle(self) -> None:
        """Merge the index's pending entries, those of every tenant."""
        self._execute("SELECT turnlog_search_settle()", [])

    def _execute(self, statement: str, parameters: list[object]) -> None:
        self.database.connection.execute(statement, parameters, prepare=False)
