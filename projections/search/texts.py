"""The texts that a search finds: messages, and tools' arguments and results."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import reduce
from hashlib import sha256
from typing import Any, NamedTuple

from turnlog.conversations.fields import find, objects_at, text_at
from turnlog.conversations.messages import read_messages, read_request
from turnlog.conversations.shape import Message
from turnlog.projections.builtin.messages import messages
from turnlog.projections.fields import State
from turnlog.projections.search.words import sections_of, words_of
from turnlog.projections.traces.readings import Reading, reading_of
from turnlog.schemas import Row
from turnlog.schemas.indexes import TOOL_FIELDS, TextKind
from turnlog.schemas.meanings.run_events import MODEL_CALLED, MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN_TYPES, is_made_from_a_span
from turnlog.schemas.payloads.json_text import from_json

_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/_-"
_AS_RUNS = bytes(ord("x" if code in _BASE64_ALPHABET else " ") for code in range(256))
_SHORTEST_BASE64_LINE = b"x" * 60
_BASE64 = re.compile(r"(?<![\w+/-])(?:[\w+/-]{200,}|(?:[\w+/-]{60,76}\r?\n){3,}[\w+/-]*)=*", re.ASCII)
_SAMPLE_CHARS = 1000
# Frameworks wrap a tool's value in these, and reorder its keys, on its way from the tool to the next prompt.
_WRAPPERS = frozenset(b"content false iserror json output response result text type value".split())
_MAX_REORDERED_CHARS = 4096


class Source(IntEnum):
    """How directly a row tells of a text. Of equal texts, only those from the most direct source are indexed."""

    OWN = 0
    """The row is the message, or the tool call's start or end."""
    NEW = 1
    """It is a model's answer, or the message that it answers. Other rows of its chat may repeat it."""
    COPY = 2
    """It may be repeated in any chat of its session, as each prompt repeats the history."""


class Text(NamedTuple):
    """One thing that a search can find."""

    kind: TextKind
    body: str
    at_us: int
    role: str = ""
    tool_name: str = ""
    tool_call_id: str = ""
    source: Source = Source.COPY


def message_key(row: Row) -> str | None:
    """Return the key of the message that the row is folded into, or None if it is not part of one."""
    if row.event_type in SPAN_TYPES or not messages.reads(row.event_type):
        return None
    return messages.key_of(row)


def state_after(rows: Iterable[Row], state: State | None = None) -> State:
    """Fold the rows of one message into its state, which is changed, or into a new one."""
    folded: State = reduce(messages.reduce, rows, state or messages.initial())
    return folded


def text_of_message(state: State, at_us: int) -> Text:
    """Return the text of a message, given its state in the `messages` projection."""
    role, content = state["role"], state["content"]
    if isinstance(content, list) and (found := read_messages([{"role": role, "content": content}])):
        content = "\n".join(message.text for message in found if message.role != "tool")
    kind: TextKind = "result" if role == "tool" else "message"
    return Text(kind, _readable(content), at_us, role, source=Source.OWN)


def texts_in(row: Row) -> list[Text]:
    """Return the texts of a row whose offloaded values are back in place, but for the message that it is part of."""
    if is_made_from_a_span(row):
        return []
    return [text for text in _texts_in(row) if text.body]


def _texts_in(row: Row) -> Iterator[Text]:
    payload = row.payload
    at_us = row.created_at_us
    if row.event_type in SPAN_TYPES:
        if reading := reading_of(row):
            yield from _texts_of_span(reading)
    elif field := TOOL_FIELDS.get(row.event_type):
        kind: TextKind = "arguments" if field == "args" else "result"
        call_id = row.tool_call_id or text_at(payload, "toolCallId", "callId")
        value = _message_of(payload.get(field)) if field == "error" else payload.get(field)
        yield Text(kind, _readable(value), at_us, "", text_at(payload, "toolName"), call_id, source=Source.OWN)
    elif row.event_type == MODEL_CALLED:
        yield from _ending_anew(_texts_of(read_request(payload.get("request")) or [], at_us))
    elif row.event_type == MODEL_RESPONDED or "toolCalls" in payload:
        for call in objects_at(payload, "response.toolCalls") or objects_at(payload, "toolCalls"):
            body = _readable(call.get("args"))
            yield Text("arguments", body, at_us, "", text_at(call, "toolName"), text_at(call, "callId"))
    elif "role" in payload:
        # A message in a provider's format may hold calls and results beside what it says.
        is_the_message = payload["role"] == "tool" and not isinstance(payload.get("content"), list)
        found = [] if is_the_message else read_messages([payload])
        yield from (text for text in _texts_of(found, at_us) if text.kind != "message")


def _texts_of_span(reading: Reading) -> Iterator[Text]:
    yield from _ending_anew(_texts_of(reading.prompt, reading.start_us))
    yield from _ending_anew(_texts_of(reading.answer, reading.end_us))
    if run := reading.tool_run:
        result = _message_of(run.error) if run.result is None else run.result
        yield Text("arguments", _readable(run.args), reading.start_us, "", run.tool_name, run.call_id)
        yield Text("result", _readable(result), reading.end_us, "", run.tool_name, run.call_id)


def _ending_anew(found: Iterable[Text]) -> list[Text]:
    texts = list(found)
    if texts and texts[-1].role in ("user", "assistant"):
        texts[-1] = texts[-1]._replace(source=Source.NEW)
    return texts


def _texts_of(found: Iterable[Message], at_us: int) -> Iterator[Text]:
    for message in found:
        if message.role == "tool":
            yield Text("result", _readable(message.text), at_us, "", message.tool_name, message.tool_call_id)
        else:
            yield Text("message", _readable(message.text), at_us, message.role)
        for call in message.tool_calls:
            yield Text("arguments", _readable(call.args), at_us, "", call.tool_name, call.call_id)


def _message_of(error: object) -> object:
    return find(error, "message") or error


def _readable(value: object) -> str:
    """Return a JSON value as text without escapes, which would join a letter to the next word, and without base64."""
    text = "" if value is None else "".join(_parts_of(value))
    if _SHORTEST_BASE64_LINE not in text.encode(errors="replace").translate(_AS_RUNS):
        return text
    return _BASE64.sub(_unless_base64, text)


def _parts_of(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.startswith(("{", "[", '"')) and "\\" in value:
        with suppress(ValueError, RecursionError):
            yield "".join(_parts_of(from_json(value)))
            return
    if isinstance(value, dict):
        for place, (key, item) in enumerate(value.items()):
            yield f", {key}: " if place else f"{key}: "
            yield from _parts_of(item)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield ", " if place else ""
            yield from _parts_of(item)
    elif value is None or isinstance(value, bool):
        yield "null" if value is None else str(value).lower()
    else:
        yield str(value)


def _unless_base64(found: re.Match[str]) -> str:
    """Keep a long path or a list of hashes. Two in five of the characters of base64 are capitals."""
    sample = found[0][:_SAMPLE_CHARS]
    return "…" if 4 * sum(map(str.isupper, sample)) > len(sample) else found[0]


def digest_of(text: Text, scope: str) -> bytes:
    """Return what is equal for a text and its copies within one scope, whatever their spacing and punctuation."""
    digest = sha256(ascii((scope, text.kind, text.tool_name if text.kind == "arguments" else "")).encode())
    for start, end in sections_of(text.body):
        words = words_of(text.body[start:end])
        if text.kind != "message" and len(text.body) <= _MAX_REORDERED_CHARS:
            words = sorted(word for word in words if word not in _WRAPPERS) or words
        digest.update(b" ".join(words))
    return digest.digest()[:16]


def occurrences(digests: Iterable[bytes]) -> Iterator[int]:
    """Number the equal texts of one row from 1, since a "yes" that a history has twice was said twice."""
    seen: Counter[bytes] = Counter()
    for digest in digests:
        seen[digest] += 1
        yield seen[digest]
