"""Messages as their reader saw them, from deltas, resets, corrections and truncations."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

from turnlog.conversations.messages import read_messages
from turnlog.projections.definition import Fold, Projection
from turnlog.projections.fields import State, id_in, mapping, note_origin, text
from turnlog.projections.traces.conversation import Conversation, details_of
from turnlog.projections.traces.projection import SPAN_STATUS, with_traces
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_RESPONDED

_WHOLE_MESSAGES = ("message.added", "message.user", "message.assistant", MODEL_RESPONDED)
_OWN_FIELDS = {"messageId", "content", "role", "turnId"}
_PROVIDERS_FIELDS = ("tool_calls", "tool_call_id", "parts")
_message_id = id_in("messageId")
_turn_id = id_in("turnId")


def _key(row: Row) -> str | None:
    if row.event_type == MODEL_RESPONDED and mapping(row.payload.get("response")).keys() == {"usage"}:
        return _message_id(row)  # it says nothing, though it may end a message that was streamed
    if message_id := _message_id(row):
        return message_id
    if row.event_type in _WHOLE_MESSAGES:
        return row.id
    return _turn_id(row) or "unnamed"


def _initial() -> State:
    return {
        "messageId": None,
        "role": "assistant",
        "content": "",
        "status": "streaming",
        "corrected": False,
        "reason": None,
        "details": None,
        "turnId": None,
        "sequenceNumber": None,
        "createdAt": None,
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
                content = state["content"]
                state["content"] = ""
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
    """Take in a whole message, which may be the final form of one that was streamed."""
    payload = row.payload
    if row.event_type == MODEL_RESPONDED:
        response = mapping(payload.get("response"))
        payload = {name: payload[name] for name in ("callId", "stepPath", "model") if name in payload}
        payload |= {"content": response.get("text"), "toolCalls": response.get("toolCalls")}
    if role := text(payload.get("role")):
        state["role"] = role
    elif row.event_type == "message.user":
        state["role"] = "user"
    elif row.event_type == "message.added":
        state["role"] = "user" if row.actor_type in ("user", "guest") else "assistant"
    else:
        state["role"] = "assistant"
    details = {name: value for name, value in payload.items() if name not in _OWN_FIELDS}
    if "role" in payload and _has_a_providers_fields(payload):
        details = _read_as_a_providers(state, payload) | details
    state["details"] = details or None
    if state["status"] == "streaming":
        state["status"] = "complete"
    # A guard may correct the text before the model's own final version is written.
    if payload.get("content") is not None and not state["corrected"]:
        state["content"] = payload["content"]


def _has_a_providers_fields(payload: State) -> bool:
    return any(name in payload for name in _PROVIDERS_FIELDS) or isinstance(payload.get("content"), list)


def _read_as_a_providers(state: State, payload: State) -> State:
    """Return the details of a message that is stored in a provider's format, with `text` if its content is blocks."""
    found = read_messages([payload], state["role"])
    if not found:
        return {}
    message = next((each for each in found if each.role != "tool"), found[0])
    if message.role == "tool":
        state["role"] = "tool"
    details = details_of(message) if len(found) == 1 else {}
    said = "\n".join(each.text for each in found if each.role == message.role and each.text)
    if isinstance(payload.get("content"), list):
        details["text"] = said
    elif "parts" in payload and not state["corrected"]:
        state["content"] = said
    return details


_own_messages = Projection(
    name="messages",
    initial=_initial,
    reduce=_reduce,
    types=(*_WHOLE_MESSAGES, "content.delta", "content.reset", "content.correction", "stream.truncated"),
    key=_key,
    version=2,
)
messages = with_traces(_own_messages, Conversation.messages)
"""Lists a chat's messages as their reader saw them, by `messageId`. Each is `streaming`, `complete` or `truncated`.

A correction outlasts the final message. A whole message without an id takes its event's id. A piece without one
belongs to the message that is named after its `turnId`, or else to the message "unnamed". The turns that spans record
are listed once each, in the order of the conversation.
"""


class Content(NamedTuple):
    """The messages that a `ContentLedger` or `replay_content_events` has put together."""

    content: Any
    """The content of the message that was touched last, or an empty string if there is none."""
    messages: list[State]
    """All the messages, in order of arrival, as the `messages` projection gives them."""


class ContentLedger:
    """The `messages` projection, fed by hand with rows or with pieces as they arrive.

    The pieces for which no `message_id` is given all belong to one message, "unnamed".
    """

    def __init__(self) -> None:
        self._fold = Fold(messages)
        self._latest: State | None = _initial()
        """The state of the message that was touched last, or None if that was a span's."""
        self._position = 0

    def apply(self, row: Row) -> None:
        """Fold in a row. One that is not about a message changes no message."""
        self._position = row.sequence_number
        if entity := self._fold.apply(row):
            self._latest = None if entity.state["status"] == SPAN_STATUS else entity.state

    def delta(self, delta: str, message_id: str | None = None) -> None:
        """Append the text `delta` to the message, if it is still streaming."""
        self._feed("content.delta", messageId=message_id, delta=delta)

    def reset(self, message_id: str | None = None) -> None:
        """Empty the message, and let it stream again."""
        self._feed("content.reset", messageId=message_id)

    def correct(self, content: str, message_id: str | None = None) -> None:
        """Replace the message's text with `content`, which a later final message does not overwrite."""
        self._feed("content.correction", messageId=message_id, content=content)

    def truncate(self, keep_chars: int | None = None, message_id: str | None = None) -> None:
        """Mark the message as truncated, and keep only its first `keep_chars` characters if that is given."""
        self._feed("stream.truncated", messageId=message_id, keepChars=keep_chars)

    def _feed(self, event_type: str, **payload: Any) -> None:
        self.apply(Row.of(event_type, payload, self._position + 1))

    def materialize(self) -> Content:
        """Return a copy of the messages so far, which later calls do not change."""
        states = self._fold.result()
        latest = self._latest or next(reversed(states), _initial())
        return deepcopy(Content(latest["content"], states))


def replay_content_events(rows: Iterable[Row]) -> Content:
    """Return the messages in `rows`, which are any slice of one chat, and the content of the one touched last."""
    ledger = ContentLedger()
    for row in rows:
        ledger.apply(row)
    return ledger.materialize()
