"""The importer of chat transcripts, `{"messages": [...]}`, with OpenAI's or Anthropic's tool calls."""

from collections.abc import Iterator
from typing import Any

from turnlog.producers.importers.drafts import IDS_PER_POSITION, Draft, objects_in, parse_arguments
from turnlog.producers.importers.json_events import as_text
from turnlog.producers.importers.json_stream import with_floats
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.producers.importers.options import ImportOptions
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.ids import derive_id
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.records.event import DEFAULT_TENANT, is_id, new_event
from turnlog.schemas.times import now_us

# The first of these fields that holds an id names the transcript.
_NAME_FIELDS = (
    "chatId",
    "chat_id",
    "id",
    "conversationId",
    "conversation_id",
    "threadId",
    "thread_id",
    "runId",
    "run_id",
    "traj_id",
    "instance_id",
    "sessionId",
    "session_id",
)
_TYPE_FIELDS = ("type", "event_type", "eventType")


def is_transcript(record: dict[str, Any]) -> bool:
    """Return whether a record is a transcript. An event that merely carries messages has a type."""
    return isinstance(record.get("messages"), list) and record.keys().isdisjoint(_TYPE_FIELDS)


def events_from_transcript(
    record: dict[str, Any], options: ImportOptions, occurrences: Occurrences
) -> Iterator[Event | InvalidEventError]:
    """Yield each message of a transcript as an event, followed by the tool events that it implies.

    An error is yielded in place of a message or an event that is bad. A transcript without messages raises
    `InvalidEventError`. The ids depend only on the transcript's name and each message's place in it.
    """
    if not record["messages"]:
        raise InvalidEventError("the transcript has no messages")
    name_field = _name_field_of(record)
    name = _unique_name(record, name_field, occurrences)
    details = {field: value for field, value in record.items() if field not in ("messages", name_field)}
    tenant_id = options.tenant_id or DEFAULT_TENANT
    chat_id = options.chat_id or name
    tool_names: dict[str, Any] = {}
    for number, message in enumerate(record["messages"], start=1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            yield InvalidEventError(f'message {number} is not an object with a "role"')
            continue
        position = number * IDS_PER_POSITION
        message_id = derive_id(name, position)
        for part, draft in enumerate(_drafts(message, message_id, tool_names)):
            payload = draft.payload
            if details:  # Only the first event carries the record's other fields.
                payload = payload | {"transcript": details}
                details = {}
            is_users_message = part == 0 and message["role"] == "user"
            optional = {
                "actor_type": "user" if is_users_message else "system",
                "tool_call_id": as_text(with_floats(draft.tool_call_id)),
            }
            event_id = derive_id(name, position + part)
            try:
                yield new_event(tenant_id, chat_id, event_id, draft.type, now_us(), capture(payload), optional)
            except InvalidEventError as error:
                yield InvalidEventError(f"message {number}: {error}", error.code)


def _name_field_of(record: dict[str, Any]) -> str | None:
    for field in _NAME_FIELDS:
        if is_id(as_text(record.get(field))):
            return field
    return None


def _unique_name(record: dict[str, Any], name_field: str | None, occurrences: Occurrences) -> str:
    """Name a transcript by a field or else by its content, and add "#2", "#3" and so on if the name comes again."""
    name: str = as_text(record[name_field]) if name_field else derive_id(capture(record))
    occurrence = occurrences.count(f"transcript\0{name}")
    if occurrence > 1:
        return f"{name}#{occurrence}"
    return name


def _drafts(message: dict[str, Any], message_id: str, tool_names: dict[str, Any]) -> Iterator[Draft]:
    """Yield the whole message, then its tool events. `tool_names` remembers each call's tool for its result."""
    yield Draft("message.added", {"messageId": message_id} | message)

    # OpenAI lists the calls beside the content, and gives each result a message of its own.
    for call in objects_in(message.get("tool_calls")):
        function = call["function"] if isinstance(call.get("function"), dict) else call
        arguments = function.get("arguments", function.get("args"))
        yield _started(call.get("id"), function.get("name"), parse_arguments(arguments), tool_names)
    if message["role"] == "tool":
        yield _ended(message.get("tool_call_id"), message, tool_names)

    # Anthropic puts both into blocks of the content.
    for block in objects_in(message.get("content")):
        if block.get("type") == "tool_use":
            yield _started(block.get("id"), block.get("name"), block.get("input"), tool_names)
        elif block.get("type") == "tool_result":
            yield _ended(block.get("tool_use_id"), block, tool_names)


def _started(call_id: Any, name: Any, arguments: Any, tool_names: dict[str, Any]) -> Draft:
    tool_names[str(call_id)] = name
    return Draft("tool.started", {"toolName": name, "args": arguments}, call_id)


def _ended(call_id: Any, result: dict[str, Any], tool_names: dict[str, Any]) -> Draft:
    name = result.get("name") or tool_names.get(str(call_id))
    content = result.get("content")
    if result.get("is_error"):
        return Draft("tool.failed", {"toolName": name, "error": content}, call_id)
    return Draft("tool.completed", {"toolName": name, "result": content}, call_id)
