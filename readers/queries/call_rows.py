"""The rows that a cost is counted from: those of the log, and those that were kept when their chats were removed."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from heapq import merge
from itertools import chain

from turnlog.projections.cost.keeping import kept_row
from turnlog.readers.queries.selection import Filters, Selection
from turnlog.runtime.postgres import log_table
from turnlog.runtime.postgres.log_table import Place, place_of
from turnlog.runtime.postgres.paging import Page, paged
from turnlog.schemas import Row
from turnlog.schemas.limits import MAX_SEQUENCE_NUMBER
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.meanings.spend import KEPT_CALL, KEPT_SPAN, KEPT_TYPES, RECORDED_TYPES
from turnlog.schemas.payloads.offloading import ArtifactError
from turnlog.schemas.records.event import NO_CHAT

_BEFORE_CHATLESS: Place = (NO_CHAT, 0)
_AFTER_CHATLESS: Place = (NO_CHAT, MAX_SEQUENCE_NUMBER)


@dataclass(frozen=True)
class CallRows:
    """Reads either one tenant's spans or its recorded calls, with a kept row in the place of each removed one.

    A removal may move rows during the read. So each slice is read from the log first, and then from `turnlog_spend`:
    a row is in one of the two at least, and its place shows if it is in both.
    """

    selection: Selection
    resolve: Callable[[Row], Row]
    spans: bool

    def of_chat(self, chat_id: str, after: int = 0) -> Iterator[Row]:
        """Yield the chat's rows in order, after a sequence number."""
        filters = Filters(types=self._types, chat_id=chat_id)
        return self._merged(self.selection.chat_pages(chat_id, after, filters), filters, (chat_id, after))

    def of_tenant(self) -> Iterator[Row]:
        """Yield the rows chat by chat, and then those of no chat."""
        filters = Filters(types=self._types)
        return self._merged(self.selection.query_pages(filters), filters, _AFTER_CHATLESS)

    def without_chat(self) -> Iterator[Row]:
        """Yield the rows that belong to no chat."""
        filters = Filters(types=self._types)
        selection = self.selection
        for page in paged(partial(log_table.chatless_page, selection.database, selection.tenant_id, filters)):
            yield from page
        yield from self._removed(filters, _BEFORE_CHATLESS, _AFTER_CHATLESS)

    @property
    def _types(self) -> Collection[str]:
        return (SPAN,) if self.spans else RECORDED_TYPES

    def _merged(self, pages: Iterator[list[Row]], filters: Filters, after: Place) -> Iterator[Row]:
        chatless: list[Row] = []
        for page in pages:
            if page[0].chat_id is None:
                chatless = page
                break
            until = place_of(page[-1])
            places = set(map(place_of, page))
            removed = (row for row in self._removed(filters, after, until) if place_of(row) not in places)
            yield from merge(removed, page, key=place_of)
            after = until
        yield from self._removed(filters, after, None)

        if filters.get("chat_id") is None:
            # These have no places. The counter takes one that has moved meanwhile for a resend.
            yield from chain(chatless, chain.from_iterable(pages))
            yield from self._removed(filters, _BEFORE_CHATLESS, _AFTER_CHATLESS)

    def _removed(self, filters: Filters, after: Place, until: Place | None) -> Iterator[Row]:
        for row in self._stored(filters, after, until):
            if kept := self._as_kept(row):
                yield kept

    def _stored(self, filters: Filters, after: Place, until: Place | None) -> Iterator[Row]:
        filters = filters | {"types": (*self._types, KEPT_SPAN if self.spans else KEPT_CALL)}

        def fetch_after(last: Row | None) -> Page[Row]:
            start = after if last is None else place_of(last)
            return log_table.spend_page(self.selection.database, self.selection.tenant_id, filters, start, until)

        return chain.from_iterable(paged(fetch_after))

    def _as_kept(self, row: Row) -> Row | None:
        """Reduce a row that the sink has not reached yet, as the sink will."""
        if row.event_type in KEPT_TYPES:
            return row
        with suppress(ArtifactError):
            return kept_row(row, self.resolve(row))
        # The sink may have reduced the row by now, and then deleted its artifacts.
        chat_id, number = place_of(row)
        for again in self._stored({}, (chat_id, number - 1), (chat_id, number)):
            return again if again.event_type in KEPT_TYPES else kept_row(again, again)
        return None


def billed_chats(selection: Selection, session: str) -> list[str]:
    """Return the chats of a session, after those whose calls in it were removed. `session` is an id or its digest."""
    database = selection.database
    present = selection.session_chats(session)
    removed = log_table.removed_session_chats(database, selection.tenant_id, session)
    if removed and not present:
        if not session.startswith(log_table.DIGEST_MARK):
            return []  # A session's id may name a person, so it leads to nothing once the session is gone.
        if session_id := log_table.session_of_digest(database, selection.tenant_id, session):
            present = selection.session_chats(session_id)
    gone = set(removed).difference(present)
    return [chat_id for chat_id in removed if chat_id in gone] + present
