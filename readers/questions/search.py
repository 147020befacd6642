"""The questions about what was said."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from turnlog.projections.search.snippets import snippet_of
from turnlog.projections.search.texts import Text, message_key, state_after, text_of_message, texts_in
from turnlog.projections.search.words import MAX_PHRASE_WORDS, words_of
from turnlog.readers.questions.asking import Questions
from turnlog.runtime.postgres.log_table.reading.search import Match, matches
from turnlog.runtime.postgres.paging import PAGE_ROWS
from turnlog.runtime.postgres.tables.stale_chats import is_current
from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.indexes import SEARCH, TextKind
from turnlog.schemas.limits import MIB
from turnlog.schemas.payloads.json_text import from_json
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.schemas.periods import Moment, time_of
from turnlog.schemas.records.event import NO_CHAT, is_id
from turnlog.schemas.times import EARLIEST_US, LATEST_US, to_datetime, to_iso

_MAX_PHRASE_CHARS = 2000
_POLL_S = 0.05
_MAX_COUNT = 2**31 - 1
# A page ends once its snippets have taken this much text from the artifact store and the log.
_PAGE_CHARS = 16 * MIB

SearchCursor = tuple[int, str, int, int]
"""A place among the hits: a time in microseconds, a chat id, a sequence number, and a place in that row."""


class Hit(NamedTuple):
    """A message, or a tool call's arguments or result, that has what was searched for."""

    chat_id: str
    sequence_number: int
    """The row that has the text. For a streamed message, it is the first of its rows."""
    created_at: str
    kind: TextKind
    role: str | None
    """Who has said it, if it is a message."""
    tool_name: str | None
    message_id: str | None
    """The message's id in the `messages` projection, unless the text was found in a prompt or a span."""
    tool_call_id: str | None
    snippet: str
    """One line of the text, around the first match."""
    match: tuple[int, int] | None
    """The start and the end of the match in the snippet, or None if an offloaded value has been lost."""

    def as_json(self) -> dict[str, Any]:
        """Return the fields under their JSON names."""
        return {
            "chatId": self.chat_id,
            "sequenceNumber": self.sequence_number,
            "createdAt": self.created_at,
            "kind": self.kind,
            "role": self.role,
            "toolName": self.tool_name,
            "messageId": self.message_id,
            "toolCallId": self.tool_call_id,
            "snippet": self.snippet,
            "match": self.match,
        }


class SearchPage(NamedTuple):
    """One page of a search."""

    hits: list[Hit]
    next: SearchCursor | None
    """Pass this as `after` for the next page. It is None once the hits have run out."""
    is_current: bool
    """Whether the index had every stored row of the tenant. If not, some hits may still be missing."""


class SearchQuestions(Questions):
    """The methods of `EventLog` about what was said."""

    def search(
        self,
        text: str,
        *,
        since: Moment | None = None,
        before: Moment | None = None,
        limit: int = 20,
        after: SearchCursor | None = None,
        wait_s: float = 0,
    ) -> SearchPage:
        """Find a word, a phrase or an id in messages and in tools' arguments and results, the newest first.

        Case and punctuation do not count. A page has at most `limit` hits, and fewer if their texts are large. The
        search first waits for up to `wait_s` seconds until the index has caught up.

        It raises InvalidEventError if `text` has no word or is too long, and StoreUnavailableError if a snippet needs
        the artifact store and that is away.
        """
        phrase = _phrase_in(text)
        if not 1 <= limit <= PAGE_ROWS:
            raise InvalidEventError(f"the limit of a search must be from 1 to {PAGE_ROWS}, not {limit}")
        database = self._selection.database
        # This is asked first, since the index may catch up just after the search.
        was_current = self._await_search_index(wait_s)
        period = (time_of(since), time_of(before))
        start = _start_after(after) if after else None
        found = matches(database, self.tenant_id, phrase, period, start, limit)
        hits = []
        size = 0
        cursor = None
        for match in found.items:
            row = _resolved(match, self.resolve)
            hits.append(_hit(match, row, phrase))
            size += len(row.payload_json)
            cursor = (match.created_at_us, row.chat_id or NO_CHAT, match.sequence_number, match.part)
            if size > _PAGE_CHARS:
                break
        has_more = found.is_full or len(hits) < len(found.items)
        return SearchPage(hits, cursor if has_more else None, was_current)

    def _await_search_index(self, wait_s: float) -> bool:
        deadline = time.monotonic() + wait_s
        while not is_current(self._selection.database, SEARCH, self.tenant_id):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_S)
        return True


class AsyncSearchQuestions:
    """The same methods, of `AsyncEventLog`."""

    _log: SearchQuestions

    async def search(
        self,
        text: str,
        *,
        since: Moment | None = None,
        before: Moment | None = None,
        limit: int = 20,
        after: SearchCursor | None = None,
        wait_s: float = 0,
    ) -> SearchPage:
        """Find a word, a phrase or an id in messages and in tools' arguments and results, the newest first.

        Case and punctuation do not count. A page has at most `limit` hits, and fewer if their texts are large. The
        search first waits for up to `wait_s` seconds until the index has caught up.

        It raises InvalidEventError if `text` has no word or is too long, and StoreUnavailableError if a snippet needs
        the artifact store and that is away.
        """
        search = self._log.search
        return await asyncio.to_thread(
            search, text, since=since, before=before, limit=limit, after=after, wait_s=wait_s
        )


def _phrase_in(text: str) -> str:
    """Return the text without what Postgres cannot take, which is no part of any word."""
    if len(text) > _MAX_PHRASE_CHARS or len(words_of(text)) > MAX_PHRASE_WORDS:
        raise InvalidEventError(
            f"a search takes at most {MAX_PHRASE_WORDS} words and {_MAX_PHRASE_CHARS:,} characters; use a part of it"
        )
    if not words_of(text):
        raise InvalidEventError(f"there is no letter or digit to search for in {text!r:.60}")
    return text.encode(errors="replace").decode().replace("\0", " ")


def _start_after(cursor: SearchCursor) -> tuple[datetime, str, int, int]:
    at_us, chat_id, sequence_number, part = cursor
    has_numbers = EARLIEST_US <= at_us <= LATEST_US and 0 <= sequence_number < 2**63 and 0 <= part <= _MAX_COUNT
    if not has_numbers or not is_id(chat_id):
        raise InvalidEventError("after: it is not the `next` of an earlier page")
    return to_datetime(at_us), chat_id, sequence_number, part


def _resolved(match: Match, resolve: Callable[[Row], Row]) -> Row:
    if match.state is None:
        with suppress(ArtifactError, InvalidEventError, ValueError):  # The hit stands, though it has no snippet.
            return resolve(match.row)
    return match.row


def _hit(match: Match, row: Row, phrase: str) -> Hit:
    text = _text_of(match, row)
    snippet = snippet_of(text.body, phrase)
    return Hit(
        chat_id=row.chat_id or NO_CHAT,
        sequence_number=match.sequence_number,
        created_at=to_iso(match.created_at_us),
        kind=match.kind,
        role=match.role,
        tool_name=text.tool_name or None,
        message_id=None if match.part else message_key(row),
        tool_call_id=text.tool_call_id or None,
        snippet=snippet.text,
        match=snippet.match,
    )


def _text_of(match: Match, row: Row) -> Text:
    if match.part == 0:
        state = from_json(match.state) if match.state else state_after([row])
        return text_of_message(state, match.created_at_us)
    texts = texts_in(row)
    return texts[match.part - 1] if match.part <= len(texts) else Text(match.kind, "", match.created_at_us)
