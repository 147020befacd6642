"""The questions about users, sessions, tags and datasets."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Any, Unpack

from turnlog.conversations.training import training_example
from turnlog.projections import summary
from turnlog.projections.fields import State
from turnlog.projections.views.chat_state import CHAT_STATE_PROJECTIONS
from turnlog.projections.views.datasets import conversations_in
from turnlog.readers.queries.activity import Activity, Place, find_chat_ids, find_chats
from turnlog.readers.queries.chat_filters import ChatFilters
from turnlog.readers.queries.sessions import Session, User, find_sessions, find_users
from turnlog.readers.questions.asking import Questions, streamed
from turnlog.schemas import Row
from turnlog.schemas.limits import MIB
from turnlog.schemas.meanings.run_events import MODEL_CALLED

Example = dict[str, Any]
"""A conversation as `{"messages": […]}`, which `turnlog ingest` and OpenAI's fine-tuning API both take."""

MAX_READ_CHAT_BYTES = 64 * MIB
"""A dataset has what is said in this much of a chat's payloads, so that its memory is bounded."""


class ChatQuestions(Questions):
    """The methods of `EventLog` about users, sessions, tags and datasets.

    The lists go as far as the projector has come. Those that take `ChatFilters` raise TypeError for an unknown one, and
    InvalidEventError for a value that it cannot have.
    """

    def find_chats(self, *, after: Place | None = None, **filters: Unpack[ChatFilters]) -> Iterator[Activity]:
        """Yield the chats that match the filters, the latest first, as in `find_chats(user="ann", since="7d")`.

        To go on from an earlier result, pass its `(last_at, chat_id)` as `after`.
        """
        return find_chats(self._selection, filters, after, self._folded_summary)

    def find_chat_ids(self, **filters: Unpack[ChatFilters]) -> list[str]:
        """Return the ids of the chats that match the filters, the latest first, all as of one moment.

        `find_chats` reads a page at a time, and so passes over a chat that gets a new event before its page is read.
        """
        return find_chat_ids(self._selection, filters, self._folded_summary)

    def _folded_summary(self, chat_id: str) -> State:
        state: State = self.fold(summary, chat_id).state
        return state

    def sessions(self, *, after: Place | None = None, **filters: Unpack[ChatFilters]) -> Iterator[Session]:
        """Yield the sessions that have a matching chat, the latest first, each with the totals of those chats.

        To go on from an earlier result, pass its `(last_at, last_chat_id)` as `after`.
        """
        return find_sessions(self._selection, filters, after)

    def users(self, *, after: str | None = None) -> Iterator[User]:
        """Yield each end user's id and latest time, in the order of the ids, starting after the id `after`."""
        return find_users(self._selection, after)

    def dataset(self, **filters: Unpack[ChatFilters]) -> Iterator[Example]:
        """Yield the `examples` of each chat that matches the filters, the latest first. It holds one chat at a time."""
        return chain.from_iterable(map(self.examples, self.find_chat_ids(**filters)))

    def examples(self, chat_id: str) -> list[Example]:
        """Return a chat's conversations as examples for fine-tuning. It raises what `resolve` raises.

        A chat or a trace gives one, or none if no prompt was answered. A run may give one for each model call.
        """
        examples = map(training_example, conversations_in(self._first_rows(chat_id)))
        return [example for example in examples if example]

    def _first_rows(self, chat_id: str) -> Iterator[Row]:
        bytes_left = MAX_READ_CHAT_BYTES
        for stored in self.iterate(chat_id):
            event_type = stored.event_type
            if event_type == MODEL_CALLED or any(each.reads(event_type) for each in CHAT_STATE_PROJECTIONS):
                row = self.resolve(stored)
                bytes_left -= len(row.payload_json)
                if bytes_left < 0:
                    return
                yield row


class AsyncChatQuestions:
    """The same methods, of `AsyncEventLog`."""

    _log: ChatQuestions

    def find_chats(self, *, after: Place | None = None, **filters: Unpack[ChatFilters]) -> AsyncIterator[Activity]:
        """Yield the chats that match the filters, the latest first, as in `find_chats(user="ann", since="7d")`.

        To go on from an earlier result, pass its `(last_at, chat_id)` as `after`.
        """
        return streamed(self._log.find_chats, after=after, **filters)

    async def find_chat_ids(self, **filters: Unpack[ChatFilters]) -> list[str]:
        """Return the ids of the chats that match the filters, the latest first, all as of one moment.

        `find_chats` reads a page at a time, and so passes over a chat that gets a new event before its page is read.
        """
        return await asyncio.to_thread(self._log.find_chat_ids, **filters)

    def sessions(self, *, after: Place | None = None, **filters: Unpack[ChatFilters]) -> AsyncIterator[Session]:
        """Yield the sessions that have a matching chat, the latest first, each with the totals of those chats.

        To go on from an earlier result, pass its `(last_at, last_chat_id)` as `after`.
        """
        return streamed(self._log.sessions, after=after, **filters)

    def users(self, *, after: str | None = None) -> AsyncIterator[User]:
        """Yield each end user's id and latest time, in the order of the ids, starting after the id `after`."""
        return streamed(self._log.users, after=after)

    async def dataset(self, **filters: Unpack[ChatFilters]) -> AsyncIterator[Example]:
        """Yield the `examples` of each chat that matches the filters, the latest first. It holds one chat at a time."""
        for chat_id in await self.find_chat_ids(**filters):
            for example in await self.examples(chat_id):
                yield example

    async def examples(self, chat_id: str) -> list[Example]:
        """Return a chat's conversations as examples for fine-tuning. It raises what `resolve` raises.

        A chat or a trace gives one, or none if no prompt was answered. A run may give one for each model call.
        """
        return await asyncio.to_thread(self._log.examples, chat_id)
