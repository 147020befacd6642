"""The conversations in a chat's rows, as plain lists of messages."""

from collections.abc import Iterable, Iterator
from heapq import merge
from operator import itemgetter

from turnlog.conversations.fields import objects_at, text_at
from turnlog.conversations.messages import read_messages
from turnlog.conversations.messages.parts import as_text
from turnlog.conversations.messages.spellings import ROLES
from turnlog.conversations.shape import Message, ToolCall
from turnlog.projections.builtin.lifecycles import PENDING
from turnlog.projections.fields import State, mapping
from turnlog.projections.views.chat_state import ChatState, hydrate_from_events
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_CALLED
from turnlog.schemas.meanings.spans import SPAN_TYPES

_Placed = tuple[int, Message]
"""A message after the sequence number of its row."""


def conversations_in(rows: Iterable[Row]) -> list[list[Message]]:
    """Return the conversations in one chat's resolved rows.

    A chat or a trace has one. A run that shows no message of a user has one for each model call, unless a later call's
    prompt goes on from it.
    """
    prompts = _Prompts()
    span_numbers: set[int] = set()

    def noted(row: Row) -> Row:
        if row.event_type == MODEL_CALLED:
            prompts.note(row)
        elif row.event_type in SPAN_TYPES:
            span_numbers.add(row.sequence_number)
        return row

    state = hydrate_from_events(map(noted, rows))
    if prompts.by_call and all(message["role"] != "user" for message in state.messages):
        return _of_model_calls(state, prompts)
    shown = _as_shown(state, span_numbers)
    has_instructions = any(message.role == "system" for message in shown)
    return [shown if has_instructions else prompts.first_instructions + shown]


class _Prompts:
    """The prompts of a chat's recorded model calls. That of a call is None if its beginning is stored elsewhere."""

    def __init__(self) -> None:
        self.by_call: dict[str, list[Message] | None] = {}
        self.first_instructions: list[Message] = []
        self._whole_by_hash: dict[str, list[Message]] = {}

    def note(self, row: Row) -> None:
        request = mapping(row.payload.get("request"))
        continued_hash = text_at(request, "continues")
        earlier = self._whole_by_hash.get(continued_hash) if continued_hash else []
        is_whole = earlier is not None and "history" not in request
        messages = (earlier or []) + read_messages(request.get("messages") or [])
        if is_whole:
            self._whole_by_hash[text_at(row.payload, "promptHash")] = messages
        prompt = read_messages(request.get("system") or [], "system") + messages
        if not self.by_call:
            self.first_instructions = [message for message in prompt if message.role == "system"]
        self.by_call[text_at(row.payload, "callId")] = prompt if is_whole else None


def _of_model_calls(state: ChatState, prompts: _Prompts) -> list[list[Message]]:
    """Return each call's prompt with its answer, but for those with which a later one begins."""
    latest: dict[int, list[Message]] = {}
    for answer in state.messages:
        if prompt := prompts.by_call.get(text_at(answer, "details.callId")):
            conversation = [*prompt, _message_of(answer)]
            beginning = 0
            for message in conversation:
                beginning = hash((beginning, message.role, message.text, *_gists(message.tool_calls)))
                latest.pop(beginning, None)
            latest[beginning] = conversation
    return list(latest.values())


def _gists(calls: list[ToolCall]) -> Iterator[str]:
    return (call.tool_name + as_text(call.args) for call in calls)


def _as_shown(state: ChatState, span_numbers: set[int]) -> list[Message]:
    """Return the chat's messages, with the tool calls and the results that are in rows of their own."""
    said = [(each["sequenceNumber"], message) for each in state.messages for message in _messages_of(each)]
    ended = [call for call in state.tool_calls if call["status"] != PENDING]
    if not any(message.tool_calls for _, message in said):
        # No message asks for these. A span's tool may have been called by code, and a subagent's is its own affair.
        own = [call for call in ended if call["sequenceNumber"] not in span_numbers and not call["subagentId"]]
        return [message for _, message in merge(said, _exchanges(own), key=itemgetter(0))]
    answered = {message.tool_call_id for _, message in said}
    results = {call["toolCallId"]: _result_of(call) for call in ended if call["toolCallId"] not in answered}
    conversation = []
    for _, message in said:
        conversation.append(message)
        conversation += [results[call.call_id] for call in message.tool_calls if call.call_id in results]
    return conversation


def _exchanges(calls: list[State]) -> Iterator[_Placed]:
    for call in calls:
        asked = ToolCall(call["toolCallId"], call["toolName"] or "", call["args"])
        yield call["sequenceNumber"], Message("assistant", tool_calls=[asked])
        yield call["sequenceNumber"], _result_of(call)


def _result_of(call: State) -> Message:
    outcome = call["result"]
    if call["status"] == "failed":
        outcome = {"error": text_at(call["error"], "message") or call["error"]}
    return Message("tool", as_text(outcome), tool_call_id=call["toolCallId"])


def _messages_of(state: State) -> list[Message]:
    """Return what a state of the `messages` projection says. Content in blocks may hold several messages."""
    if isinstance(state["content"], list):
        return read_messages([mapping(state["details"]) | {"role": state["role"], "content": state["content"]}])
    return [_message_of(state)]


def _message_of(state: State) -> Message:
    details = mapping(state["details"])
    calls = [
        ToolCall(text_at(call, "callId"), text_at(call, "toolName"), call.get("args"))
        for call in objects_at(details, "toolCalls")
    ]
    role: str = state["role"]
    media = details.get("media")
    return Message(
        role=ROLES.get(role.lower(), role),
        text=as_text(state["content"]),
        tool_calls=calls,
        media=list(map(str, media)) if isinstance(media, list) else [],
        tool_call_id=text_at(details, "toolCallId"),
    )
