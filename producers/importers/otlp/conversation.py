"""Reading the messages in a span's attributes and events into one shape."""

import re
from collections.abc import Iterator
from typing import Any

from turnlog.producers.importers.otlp.conventions import parsed
from turnlog.producers.importers.otlp.spans import Json, Span, first_of
from turnlog.projections.fields import identifier, mapping, text
from turnlog.schemas.ids import derive_id
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.spans import SPAN_MESSAGE_PREFIX

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_NUMBERED = re.compile(r"(?P<number>\d{1,6})\.(?P<field>.+)")
_FIELD_PREFIX = re.compile(r"^(message|message_content|tool_call(\.function)?|function)\.")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(?P<role>system|user|assistant|tool)\.message")
_FIELDS_OF_A_PART = {"type", "text", "toolUse"}


def messages_of(span: Span) -> Iterator[tuple[Json, bool]]:
    """Yield a `message.added` payload for each message of a span, with whether it is the span's output.

    Every call repeats the conversation so far. A message's id comes from its content and from what user and
    assistant have said before it, so that each repeat has the id of the first.
    """
    last_said_id = ""
    for message, is_output in _conversation_of(span):
        if not message["content"] and "toolCalls" not in message:
            continue
        message_id = _message_id(message, last_said_id)
        if message["content"] and message["role"] in ("user", "assistant"):
            last_said_id = message_id
        yield {"messageId": SPAN_MESSAGE_PREFIX + message_id, **message}, is_output


def _message_id(message: Json, last_said_id: str) -> str:
    role = message["role"]
    follows = "" if role == "system" else last_said_id
    substance = message["content"]
    if not substance:
        substance = [call["callId"] or call for call in message["toolCalls"]]
    identity = [follows, role, substance, message.get("toolCallId")]
    return derive_id(to_json(identity))


def _conversation_of(span: Span) -> Iterator[tuple[Json, bool]]:
    """Yield a span's instructions, inputs and outputs in one shape, each with whether it is an output."""
    attributes = span.attributes
    for event in span.events:
        if event["name"].startswith("gen_ai.client.inference"):
            attributes = event["attributes"] | attributes
    if instructions := parsed(attributes.get("gen_ai.system_instructions")):
        yield _normalised({"content": instructions}, default_role="system"), False
    for raw in _inputs(attributes, span.events):
        yield _normalised(raw, default_role="user"), False
    for raw in _outputs(attributes, span.events):
        yield _normalised(raw, default_role="assistant"), True


def _inputs(attributes: Json, span_events: list[Json]) -> list[Json]:
    """Return the input messages of the first convention that has any."""
    if messages := _listed(attributes.get("gen_ai.input.messages")):  # GenAI
        return messages
    if messages := _numbered(attributes, "llm.input_messages."):  # OpenInference
        return messages
    if messages := _numbered(attributes, "gen_ai.prompt."):  # OpenLLMetry
        return messages
    if messages := _listed(attributes.get("ai.prompt.messages")):  # Vercel
        return messages
    messages = []
    for event in span_events:  # GenAI, with a span event for each message
        if found := _MESSAGE_EVENT.fullmatch(event["name"]):
            content = parsed(event["attributes"].get("content"))
            messages.append({"role": found["role"], "content": content})
    return messages


def _outputs(attributes: Json, span_events: list[Json]) -> list[Json]:
    """Return the output messages of the first convention that has any."""
    if messages := _listed(attributes.get("gen_ai.output.messages")):  # GenAI
        return messages
    if messages := _numbered(attributes, "llm.output_messages."):  # OpenInference
        return messages
    if messages := _numbered(attributes, "gen_ai.completion."):  # OpenLLMetry
        return messages
    choices = [event for event in span_events if event["name"] == "gen_ai.choice"]
    if choices:  # GenAI, with a span event for each message
        return [{"content": parsed(choice["attributes"].get("message"))} for choice in choices]
    if "ai.prompt.messages" in attributes:  # Vercel
        calls = _listed(attributes.get("ai.response.toolCalls"))
        return [{"content": attributes.get("ai.response.text"), "tool_calls": calls}]
    return []


def _listed(value: Any) -> list[Json]:
    """Return the objects in an array. The array, and each object in it, may be JSON text."""
    array = parsed(value)
    if not isinstance(array, list):
        return []
    return [item for item in map(parsed, array) if isinstance(item, dict)]


def _numbered(flat: Json, prefix: str) -> list[Json]:
    """Return the list of objects that attributes such as `prefix.0.role` stand for."""
    items: dict[int, Json] = {}
    for name, value in flat.items():
        if not name.startswith(prefix):
            continue
        if found := _NUMBERED.fullmatch(name, len(prefix)):
            item = items.setdefault(int(found["number"]), {})
            field = _FIELD_PREFIX.sub("", found["field"])
            item[field] = value
    return [items[number] for number in sorted(items)]


def _normalised(raw: Json, default_role: str) -> Json:
    """Return a message's role and text, the tool calls that it asks for, and the call that it answers.

    Media stay in the span.
    """
    role = (text(raw.get("role")) or default_role).lower()
    texts: list[Any] = []
    calls = _listed(raw.get("tool_calls"))
    if not calls:
        calls = _numbered(raw, "tool_calls.")
    answered_id = raw.get("tool_call_id")
    for part in _parts_of(raw):
        match str(part.get("type", "text")).replace("-", "_"):
            case "text":
                texts.append(part.get("text", part.get("content")))
            case "tool_call" | "tool_use":
                calls.append(part)
            case "tool_call_response" | "tool_result":
                role = "tool"
                if not answered_id:
                    answered_id = first_of(part, "id", "toolCallId", "tool_use_id")
                texts.append(first_of(part, "response", "result", "output", "content"))
    message: Json = {"role": _ROLES.get(role, role), "content": _joined(texts)}
    if calls:
        message["toolCalls"] = [_call(call) for call in calls]
    if call_id := identifier(answered_id):
        message["toolCallId"] = call_id
    return message


def _parts_of(raw: Json) -> list[Json]:
    """Return the parts of a message. Content that is not a list of parts is one text part."""
    content = raw.get("parts") or raw.get("content")
    if not content:
        content = _numbered(raw, "contents.")
    if not content:
        return []
    parts = _listed(content)
    if parts and all(part.keys() & _FIELDS_OF_A_PART for part in parts):
        return parts
    return [{"text": content}]


def _joined(texts: list[Any]) -> str:
    lines = [each if isinstance(each, str) else to_json(each) for each in texts if each]
    return "\n".join(lines)


def _call(raw: Json) -> Json:
    call = raw | mapping(raw.get("function"))
    return {
        "callId": first_of(call, "id", "toolCallId"),
        "toolName": first_of(call, "name", "toolName"),
        "args": parsed(first_of(call, "arguments", "args", "input")),
    }
