"""Chat transcripts: `{"messages": [...]}`, with OpenAI's or Anthropic's tool calls."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from turnlog.producers.importers.json_events import ImportOptions, as_text
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.ids import derive_id
from turnlog.schemas.payloads.json_text import capture, from_json
from turnlog.schemas.records.event import DEFAULT_TENANT, is_id, new_event
from turnlog.schemas.times import now_us

_NAME_FIELDS = (
    *("chatId", "chat_id", "id", "conversationId", "conversation_id", "threadId", "thread_id"),
    *("runId", "run_id", "traj_id", "instance_id", "sessionId", "session_id"),
)
# Ids leave this much room between messages, for the tool calls of each.
_EVENTS_PER_MESSAGE = 2**20


class Draft(NamedTuple):
    type: str
    payload: dict[str, Any]
    tool_call_id: Any = None


def is_transcript(record: dict[str, Any]) -> bool:
    """An event that merely carries messages has a type."""
    return isinstance(record.get("messages"), list) and not record.keys() & {
        "type",
        "event_type",
        "eventType",
    }


def events_from_transcript(
    record: dict[str, Any], options: ImportOptions, occurrences: Occurrences
) -> Iterator[Event | InvalidEventError]:
    """A bad message costs only itself."""
    if not record["messages"]:
        raise InvalidEventError("the transcript has no messages")
    name_field = next((field for field in _NAME_FIELDS if is_id(as_text(record.get(field)))), None)
    name = as_text(record[name_field]) if name_field else derive_id(capture(record))
    if (occurrence := occurrences.count(f"transcript\0{name}")) > 1:
        name += f"#{occurrence}"
    details = {field: value for field, value in record.items() if field not in ("messages", name_field)}
    tenant_id, chat_id = options.tenant_id or DEFAULT_TENANT, options.chat_id or name
    tool_names: dict[str, Any] = {}
    for number, message in enumerate(record["messages"], 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            yield InvalidEventError(f'message {number} is not an object with a "role"')
            continue
        position = number * _EVENTS_PER_MESSAGE
        for part, draft in enumerate(_drafts(message, derive_id(name, position), tool_names)):
            payload, details = draft.payload | ({"transcript": details} if details else {}), {}
            optional = {
                "actor_type": "user" if message["role"] == "user" and not part else "system",
                "tool_call_id": as_text(draft.tool_call_id),
            }
            try:
                event_id = derive_id(name, position + part)
                yield new_event(tenant_id, chat_id, event_id, draft.type, now_us(), capture(payload), optional)
            except InvalidEventError as error:
                yield InvalidEventError(f"message {number}: {error}", error.code)


def _drafts(message: dict[str, Any], message_id: str, tool_names: dict[str, Any]) -> Iterator[Draft]:
    """Each message is stored whole; the tool events that it implies follow it."""
    yield Draft("message.added", {"messageId": message_id} | message)
    for call in objects_in(message.get("tool_calls")):
        function = call["function"] if isinstance(call.get("function"), dict) else call
        arguments = function.get("arguments", function.get("args"))
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):  # models do write arguments that are not JSON
                arguments = from_json(arguments)
        yield _started(call.get("id"), function.get("name"), arguments, tool_names)
    if message["role"] == "tool":
        yield _ended(message.get("tool_call_id"), message, tool_names)
    for block in objects_in(message.get("content")):
        if block.get("type") == "tool_use":
            yield _started(block.get("id"), block.get("name"), block.get("input"), tool_names)
        elif block.get("type") == "tool_result":
            yield _ended(block.get("tool_use_id"), block, tool_names)


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _started(call_id: Any, name: Any, arguments: Any, tool_names: dict[str, Any]) -> Draft:
    tool_names[str(call_id)] = name
    return Draft("tool.started", {"toolName": name, "args": arguments}, call_id)


def _ended(call_id: Any, result: dict[str, Any], tool_names: dict[str, Any]) -> Draft:
    name = result.get("name") or tool_names.get(str(call_id))
    event_type, field = ("tool.failed", "error") if result.get("is_error") else ("tool.completed", "result")
    return Draft(event_type, {"toolName": name, field: result.get("content")}, call_id)
