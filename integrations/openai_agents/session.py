"""The SDK's `Session`, kept in a chat; and any session as a run sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from agents import Session, SessionSettings, TResponseInputItem
from agents.memory.session_settings import resolve_session_limit

from turnlog.conversations.messages import read_messages
from turnlog.integrations.chat import Chat
from turnlog.integrations.plain import as_plain
from turnlog.integrations.users import as_user_id
from turnlog.producers.writer import Writer
from turnlog.projections.traces.conversation import details_of
from turnlog.readers.chat_reader import ChatReader
from turnlog.replay import idempotency_key
from turnlog.replay.hosting import HostedRun
from turnlog.replay.record.values import digest
from turnlog.schemas import Labels
from turnlog.schemas.ids import derive_id, new_id
from turnlog.schemas.meanings.vocabulary import HISTORY_ADDED

_POPPED = "session.item.popped"


class _Held(NamedTuple):
    item_id: str
    item: TResponseInputItem


class TurnlogSession(Session):
    """A conversation's history, in the chat with the session's id. Each method returns once its change is stored.

    `user` and `tags` label the chat. `timeout` is how many seconds to wait for the log.
    """

    def __init__(
        self,
        session_id: str,
        writer: Writer,
        log: ChatReader,
        *,
        user: str | int | None = None,
        tags: Mapping[str, str] | None = None,
        session_settings: SessionSettings | None = None,
        timeout: float = 120,
    ) -> None:
        self.session_id = session_id
        self.session_settings = session_settings
        self.labels = Labels(as_user_id(user), session_id, tags or {})
        self._log = log
        self._chat = Chat(writer, log, session_id, timeout, deleted_by="clear_session", noun="session")

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the items in their order, or only the last `limit`, for which no earlier ones are read."""
        return await self.items_through(None, limit)

    async def position(self) -> int:
        """Return the number of the chat's last row, which stands for the history as it is now."""
        return await asyncio.to_thread(self._log.last_sequence_number, self.session_id)

    async def items_through(self, position: int | None, limit: int | None) -> list[TResponseInputItem]:
        """Return what `get_items` did at a position, or nothing if the session has been cleared since."""
        limit = resolve_session_limit(limit, self.session_settings)
        count = None if limit is None or limit < 0 else limit
        newest_first = await asyncio.to_thread(lambda: list(islice(self._newest_first(position), count)))
        return [held.item for held in reversed(newest_first)]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append the items, all or none, and show their messages and tool calls in the chat."""
        if items:
            await asyncio.to_thread(self._add, as_plain(items), new_id(), are_shown=True)

    async def add_items_of_run(self, items: list[TResponseInputItem], key: str) -> None:
        """Append items that a run's own chat shows, once for each key."""
        await asyncio.to_thread(self._add, as_plain(items), derive_id(key), are_shown=False)

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the last item out of the history, and return it, or None. The chat goes on showing it."""
        return await asyncio.to_thread(self._pop, None, new_id())

    async def pop_item_of_run(self, position: int, token: str) -> TResponseInputItem | None:
        """Take the item that was the last at a position, once for each token. One that a rival takes is passed over."""
        return await asyncio.to_thread(self._pop, position, token)

    async def clear_session(self) -> None:
        """Remove the chat's rows, and return once their artifacts are gone too. The session's id can be used again."""
        await asyncio.to_thread(self._clear)

    def _newest_first(self, position: int | None) -> Iterator[_Held]:
        popped = set()
        before = None if position is None else position + 1
        for row in self._log.iterate_back(self.session_id, before, types=(HISTORY_ADDED, _POPPED)):
            if row.event_type == _POPPED:
                popped.add(row.payload["itemId"])
                continue
            items = self._log.resolve(row).payload["items"]
            held = [_Held(f"{row.id}/{position}", item) for position, item in enumerate(items)]
            yield from (each for each in reversed(held) if each.item_id not in popped)

    def _add(self, items: list[Any], event_id: str, *, are_shown: bool) -> None:
        key = f"labels {event_id} {self.labels}"
        self._chat.writer.label(self.session_id, self.labels, tenant_id=self._log.tenant_id, idempotency_key=key)
        if are_shown:
            for event_type, payload in _shown(items):
                self._chat.write(event_type, payload)
        self._chat.wait_for(self._chat.write(HISTORY_ADDED, {"items": items}, id=event_id))

    def _pop(self, position: int | None, token: str) -> TResponseInputItem | None:
        for held in self._newest_first(position):
            if self._take(held.item_id, token):
                return held.item
        return None

    def _take(self, item_id: str, token: str) -> bool:
        """Of two callers that take the same item, the log stores one's event, which has that caller's token."""
        event_id = self._chat.write(_POPPED, {"itemId": item_id}, idempotency_key=item_id, request_id=token)
        return self._chat.wait_for(event_id).request_id == token

    def _clear(self) -> None:
        if self._log.last_sequence_number(self.session_id):
            self._chat.delete()


def _shown(items: list[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for message in read_messages(items):
        if message.role == "tool":
            yield "tool.completed", {"callId": message.tool_call_id, "result": message.text}
            continue
        details = details_of(message)
        yield "message.added", {"role": message.role, "content": message.text} | details
        for call in details.get("toolCalls", ()):
            yield "tool.started", call


class RecordedSession(Session):
    """A session of any kind within a run: a resume reads what the run first read, and changes nothing twice."""

    def __init__(self, run: HostedRun, session: Session) -> None:
        self.session_id = session.session_id
        self.session_settings = getattr(session, "session_settings", None)
        self._run = run
        self._session = session

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the items as they were when the run first came here."""
        if isinstance(self._session, TurnlogSession):
            position = await self._position(self._session)
            kept = await self._session.items_through(position, limit)
            self._run.note_history(read_messages(kept), {"chatId": self.session_id, "through": position})
            return kept

        async def read(is_another_try: bool) -> Any:
            return as_plain(await self._session.get_items(limit))

        items: list[TResponseInputItem] = await self._run.chore("session.get_items", read, self.session_id)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add the items, unless the run has done so."""

        async def add(is_another_try: bool) -> None:
            if isinstance(self._session, TurnlogSession):
                await self._session.add_items_of_run(items, idempotency_key())
            elif not is_another_try or as_plain(await self._session.get_items(len(items))) != as_plain(items):
                await self._session.add_items(items)

        if items:
            await self._run.chore("session.add_items", add, self.session_id)

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the last item, unless the run has done so."""
        pop = await self._prepare_to_pop()
        item: TResponseInputItem | None = await self._run.chore("session.pop_item", pop, self.session_id)
        return item

    async def clear_session(self) -> None:
        """Clear the session, unless the run has done so."""
        await self._run.chore("session.clear", lambda _: self._session.clear_session(), self.session_id)

    async def _position(self, session: TurnlogSession) -> int:
        position: int = await self._run.chore("session.position", lambda _: session.position(), self.session_id)
        return position

    async def _prepare_to_pop(self) -> Callable[[bool], Awaitable[Any]]:
        """Record how the session stands, so that a pop that was cut off can tell whether it has had its effect."""
        session = self._session
        if isinstance(session, TurnlogSession):
            position = await self._position(session)
            return lambda _: session.pop_item_of_run(position, idempotency_key())

        async def look(is_another_try: bool) -> Any:
            items = as_plain(await session.get_items())
            return {"itemsHash": digest(items), "last": items[-1] if items else None}

        before = await self._run.chore("session.last_item", look, self.session_id)

        async def pop(is_another_try: bool) -> Any:
            if is_another_try and (await look(is_another_try))["itemsHash"] != before["itemsHash"]:
                return before["last"]
            return as_plain(await session.pop_item())

        return pop
