"""Messages as their reader saw them, from deltas, resets, corrections and truncations."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

from turnlog.projections.definition import Fold, Projection
from turnlog.projections.fields import State, as_list, id_in, mapping, note_origin, text
from turnlog.schemas import Row
from turnlog.schemas.run_events import MODEL_RESPONDED

_WHOLE_MESSAGES = ("message.added", "message.user", "message.assistant", MODEL_RESPONDED)
_OWN_FIELDS = {"messageId", "content", "role", "turnId"}
_message_id = id_in("messageId")
_turn_id = id_in("turnId")


def _key(row: Row) -> str | None:
    if row.event_type == MODEL_RESPONDED and mapping(row.payload.get("response")).keys() == {"usage"}:
        return _message_id(row)  # it says nothing, though it may end a message that was streamed
    if message_id := _message_id(row):
        return message_id
    return row.id if row.event_type in _WHOLE_MESSAGES else _turn_id(row) or "unnamed"


def _initial() -> State:
    return {
        "messageId": None,
        "role": "assistant",
        "content": "",
        "status": "streaming",
        "corrected": False,
        **dict.fromkeys(("reason", "details", "turnId", "sequenceNumber", "createdAt")),
    }


def _reduce(state: State, row: Row) -> State:
    payload = row.payload
    if state["messageId"] is None:
        state.update(messageId=_key(row), createdAt=row.created_at)
    note_origin(state, row)
    match row.event_type:
        case "content.delta":
            delta = payload.get("delta")
            if state["status"] == "streaming" and isinstance(delta, str) and isinstance(state["content"], str):
                # With no other reference to it, CPython extends the string in place, which keeps the fold linear.
                content, state["content"] = state["content"], ""
                content += delta
                state["content"] = content
        case "content.reset":
            state.update(content="", status="streaming", corrected=False, reason=None)
        case "content.correction":
            if payload.get("content") is not None:
                state.update(content=payload["content"], corrected=True)
        case "stream.truncated":
            keep = payload.get("keepChars")
            if type(keep) is int and keep >= 0 and isinstance(state["content"], str):
                state["content"] = state["content"][:keep]
            state.update(status="truncated", reason=text(payload.get("reason")))
        case _:
            _commit(state, row)
    return state


def _commit(state: State, row: Row) -> None:
    payload = row.payload
    if row.event_type == MODEL_RESPONDED:
        response = mapping(payload.get("response"))
        payload = {name: payload[name] for name in ("callId", "stepPath", "model") if name in payload}
        payload |= {"content": response.get("text"), "toolCalls": response.get("toolCalls")}
    by_user = row.event_type == "message.user" or (
        row.event_type == "message.added" and row.actor_type in ("user", "guest")
    )
    state["role"] = text(payload.get("role")) or ("user" if by_user else "assistant")
    state["details"] = {name: value for name, value in payload.items() if name not in _OWN_FIELDS} or None
    if state["status"] == "streaming":
        state["status"] = "complete"
    # A guard may correct the text before the model's own final version is written.
    if payload.get("content") is not None and not state["corrected"]:
        state["content"] = payload["content"]


messages = Projection(
    "messages",
    _initial,
    _reduce,
    (*_WHOLE_MESSAGES, "content.delta", "content.reset", "content.correction", "stream.truncated"),
    _key,
    as_list,
)


class Content(NamedTuple):
    content: Any
    """Of the message that was touched last."""
    messages: list[State]


class ContentLedger:
    """The messages projection, fed by hand: with rows, or with pieces as they arrive."""

    def __init__(self) -> None:
        self._fold = Fold(messages)
        self._latest: State = _initial()
        self._position = 0

    def apply(self, row: Row) -> None:
        self._position = row.sequence_number
        if entity := self._fold.apply(row):
            self._latest = entity.state

    def delta(self, delta: str, message_id: str | None = None) -> None:
        self._feed("content.delta", messageId=message_id, delta=delta)

    def reset(self, message_id: str | None = None) -> None:
        self._feed("content.reset", messageId=message_id)

    def correct(self, content: str, message_id: str | None = None) -> None:
        self._feed("content.correction", messageId=message_id, content=content)

    def truncate(self, keep_chars: int | None = None, message_id: str | None = None) -> None:
        self._feed("stream.truncated", messageId=message_id, keepChars=keep_chars)

    def _feed(self, event_type: str, **payload: Any) -> None:
        self.apply(Row.of(event_type, payload, self._position + 1))

    def materialize(self) -> Content:
        return deepcopy(Content(self._latest["content"], self._fold.result()))


def replay_content_events(rows: Iterable[Row]) -> Content:
    ledger = ContentLedger()
    for row in rows:
        ledger.apply(row)
    return ledger.materialize()
