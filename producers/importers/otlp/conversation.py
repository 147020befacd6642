"""The messages that a span's attributes and events hold, in one shape."""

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
_NUMBERED = re.compile(r"(\d{1,6})\.(.+)")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")


def messages_of(span: Span) -> Iterator[tuple[Json, bool]]:
    """Payloads for `message.added`, each with whether it is the span's output.

    Every call repeats the conversation so far. A message's id comes from its content and from what user and
    assistant have said before it, so that each repeat has the id of the first.
    """
    said = ""
    inputs, outputs = _sides(span)
    for is_output, side in enumerate((inputs, outputs)):
        for raw in side:
            message = _normalised(raw, "assistant" if is_output else "user")
            calls = [call["callId"] or call for call in message.get("toolCalls", ())]
            if message["content"] or calls:
                before = "" if message["role"] == "system" else said
                identity = [before, message["role"], message["content"] or calls, message.get("toolCallId")]
                message_id = derive_id(to_json(identity))
                if message["content"] and message["role"] in ("user", "assistant"):
                    said = message_id
                yield {"messageId": SPAN_MESSAGE_PREFIX + message_id, **message}, bool(is_output)


def _sides(span: Span) -> tuple[list[Json], list[Json]]:
    attributes = span.attributes
    for event in span.events:
        if event["name"].startswith("gen_ai.client.inference"):
            attributes = event["attributes"] | attributes
    system = parsed(attributes.get("gen_ai.system_instructions"))
    inputs = (
        _listed(attributes.get("gen_ai.input.messages"))
        or _numbered(attributes, "llm.input_messages.")
        or _numbered(attributes, "gen_ai.prompt.")
        or _listed(attributes.get("ai.prompt.messages"))
        or [
            {"role": found[1], "content": parsed(event["attributes"].get("content"))}
            for event in span.events
            if (found := _MESSAGE_EVENT.fullmatch(event["name"]))
        ]
    )
    outputs = (
        _listed(attributes.get("gen_ai.output.messages"))
        or _numbered(attributes, "llm.output_messages.")
        or _numbered(attributes, "gen_ai.completion.")
        or [
            {"content": parsed(event["attributes"].get("message"))}
            for event in span.events
            if event["name"] == "gen_ai.choice"
        ]
    )
    if "ai.prompt.messages" in attributes and not outputs:
        calls = _listed(attributes.get("ai.response.toolCalls"))
        outputs = [{"content": attributes.get("ai.response.text"), "tool_calls": calls}]
    return [*([{"role": "system", "content": system}] if system else ()), *inputs], outputs


def _listed(value: Any) -> list[Json]:
    value = parsed(value)
    return [item for each in value if isinstance(item := parsed(each), dict)] if isinstance(value, list) else []


def _numbered(flat: Json, prefix: str) -> list[Json]:
    """The list that attributes such as `prefix.0.role` stand for."""
    items: dict[int, Json] = {}
    for name, value in flat.items():
        if name.startswith(prefix) and (found := _NUMBERED.fullmatch(name, len(prefix))):
            field = re.sub(r"^(message|message_content|tool_call(\.function)?|function)\.", "", found[2])
            items.setdefault(int(found[1]), {})[field] = value
    return [items[number] for number in sorted(items)]


def _normalised(raw: Json, default_role: str) -> Json:
    """Text, and the calls that it asks for. Media stay in the span."""
    role = (text(raw.get("role")) or default_role).lower()
    content = raw.get("parts") or raw.get("content") or _numbered(raw, "contents.")
    if not (parts := _listed(content)) or not all(part.keys() & {"type", "text", "toolUse"} for part in parts):
        parts = [{"text": content}] if content else []
    texts: list[Any] = []
    calls = _listed(raw.get("tool_calls")) or _numbered(raw, "tool_calls.")
    answered = raw.get("tool_call_id")
    for part in parts:
        match str(part.get("type", "text")).replace("-", "_"):
            case "text":
                texts.append(part.get("text", part.get("content")))
            case "tool_call" | "tool_use":
                calls.append(part)
            case "tool_call_response" | "tool_result":
                role, answered = "tool", answered or first_of(part, "id", "toolCallId", "tool_use_id")
                texts.append(first_of(part, "response", "result", "output", "content"))
    message = {
        "role": _ROLES.get(role, role),
        "content": "\n".join(each if isinstance(each, str) else to_json(each) for each in texts if each),
    }
    if calls:
        message["toolCalls"] = [_call(call | mapping(call.get("function"))) for call in calls]  # type: ignore[assignment]
    return message | ({"toolCallId": call_id} if (call_id := identifier(answered)) else {})


def _call(call: Json) -> Json:
    return {
        "callId": first_of(call, "id", "toolCallId"),
        "toolName": first_of(call, "name", "toolName"),
        "args": parsed(first_of(call, "arguments", "args", "input")),
    }
