"""Telling, from its first records, whether a file is in a format that turnlog reads.

Any object with a type is an event, so another tool's log would be stored without a fault, and then show nothing.
"""

import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

from turnlog.conversations.fields import Json, find, text_at
from turnlog.producers.importers.json_events import NO_TYPE, NOT_AN_OBJECT, has_only_event_fields, has_type
from turnlog.producers.importers.json_stream import BadRecord, Record, records_in
from turnlog.schemas.meanings.vocabulary import CORE_NAMESPACES

_KNOWN_FORMATS = (
    'turnlog reads JSON or JSON Lines, plain or gzipped, that holds events with a "type", chat transcripts (OpenAI, '
    "Anthropic, Gemini, Bedrock, Vercel AI SDK, LangChain, Pydantic AI, ShareGPT), OpenTelemetry traces as OTLP JSON, "
    "or AG-UI streams"
)
_FIRST_BYTES = 512
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_MAX_HELD_UNREADABLE = 10_000
_MAX_HELD_DOUBTFUL = 50

# Each line has a tool's log, the types of its records (or none, for any type), and the fields that they have.
_OTHER_LOGS: tuple[tuple[str, tuple[str, ...], set[str]], ...] = (
    ("a Claude Code session", (), {"parentUuid", "isSidechain"}),
    ("a Claude Code session", ("user", "assistant"), {"uuid", "sessionId", "message"}),
    ("a Claude Code session", ("queue-operation",), {"sessionId"}),
    ("a Claude Code session", ("summary",), {"leafUuid"}),
    ("a Claude Code session", ("file-history-snapshot",), {"snapshot"}),
    ("Claude Code's output", ("system", "result"), {"subtype", "session_id"}),
    ("a Codex session", ("session_meta", "response_item", "event_msg", "turn_context"), {"timestamp", "payload"}),
    ("Codex's output", ("thread.started",), {"thread_id"}),
    ("a Copilot CLI session", ("session.start",), {"data", "parentId"}),
    ("Gemini CLI's output", ("init",), {"session_id", "model", "timestamp"}),
    ("an export of Langfuse's observations", ("GENERATION", "SPAN", "EVENT"), {"traceId", "startTime"}),
    ("a stream of Anthropic's API", ("message_start",), {"message"}),
    ("a stream of OpenAI's API", ("response.created",), {"response"}),
)
_CHAT_FIELDS = ("chatId", "chat_id")
_EVENT_FIELDS = (
    *_CHAT_FIELDS,
    *("payload", "runId", "run_id", "tenantId", "tenant_id", "createdAt", "created_at"),
    *("idempotencyKey", "idempotency_key", "actorType", "actor_type"),
)
# Other tools' logs have these fields: mostly their own names for a chat.
_FOREIGN_FIELDS = (
    *("sessionId", "session_id", "sessionID", "conversationId", "conversation_id", "threadId", "thread_id"),
    *("traceId", "trace_id", "uuid", "cwd", "msg", "logger", "message.role"),
)


def first_bytes(file: BinaryIO) -> bytes:
    """Return the start of a file without moving past it. It is empty if the file can neither peek nor seek."""
    if hasattr(file, "peek"):
        return bytes(file.peek(_FIRST_BYTES)[:_FIRST_BYTES])
    if not file.seekable():
        return b""
    position = file.tell()
    start = file.read(_FIRST_BYTES)
    file.seek(position)
    return start


def records_if_known(
    file: BinaryIO, is_known: Callable[[Json], bool], *, has_chat: bool
) -> Iterator[Record | BadRecord]:
    """Yield the records of a file, or only one `BadRecord` if the file is in no known format.

    `is_known` recognises the records that are not plain events. `has_chat` says whether the user has named a chat. The
    records are held back until one shows the format, which in most files is the first.
    """
    start = first_bytes(file)
    if _CONTROL_BYTE.search(start) and not _JSON_START.match(start):
        yield _refusal(1, "it is binary, or text that is not UTF-8")
        return
    records = records_in(file)
    opening = _Opening(is_known)
    refusal = opening.read(records, has_chat=has_chat)
    if refusal:
        yield refusal
        return
    yield from opening.held()
    yield from records


class _Opening:
    """The records at the start of a file, up to the one that shows its format."""

    def __init__(self, is_known: Callable[[Json], bool]) -> None:
        self._is_known = is_known
        self._unreadable: list[BadRecord] = []
        self._unlisted = 0
        self._readable: list[Record] = []

    def read(self, records: Iterator[Record | BadRecord], *, has_chat: bool) -> BadRecord | None:
        """Take records until the format is clear, and return the refusal if it is no known one."""
        for record in self._readable_in(records):
            if log := _other_log(record.value):
                return _refusal(record.line, f"it looks like {log}")
            self._readable.append(record)
            if self._is_known(record.value) or _is_surely_an_event(record.value):
                return None
            if not _looks_foreign(self._readable[0].value):
                return None
            if len(self._readable) == _MAX_HELD_DOUBTFUL:
                break
        if self._readable:
            cause = "it looks like another tool's log, and names no chat (--chat ID stores its records as they are)"
            return None if has_chat else _refusal(self._readable[0].line, cause)
        return _refusal(*self._unreadable[0]) if self._unreadable else None

    def held(self) -> list[Record | BadRecord]:
        """Return the records that were taken, in the order of their lines."""
        held: list[Record | BadRecord] = [*self._unreadable, *self._readable]
        if self._unlisted:
            held.append(BadRecord(self._unreadable[-1].line, f"{self._unlisted} more records cannot be read"))
        return sorted(held, key=lambda record: record.line)

    def _readable_in(self, records: Iterator[Record | BadRecord]) -> Iterator[Record]:
        for record in records:
            if isinstance(record, BadRecord):
                self._hold(record)
            elif not isinstance(record.value, dict):
                self._hold(BadRecord(record.line, NOT_AN_OBJECT))
            elif has_type(record.value) or self._is_known(record.value):
                yield record
            else:
                self._hold(BadRecord(record.line, NO_TYPE))

    def _hold(self, record: BadRecord) -> None:
        if len(self._unreadable) < _MAX_HELD_UNREADABLE:
            self._unreadable.append(record)
        else:
            self._unlisted += 1


def _refusal(line: int, cause: str) -> BadRecord:
    return BadRecord(line, f"the file is in no known format: {cause}. {_KNOWN_FORMATS}")


def _other_log(record: Json) -> str | None:
    if not record.keys().isdisjoint(_CHAT_FIELDS):
        return None
    for log, types, fields in _OTHER_LOGS:
        if fields <= record.keys() and (not types or record.get("type") in types):
            return log
    return None


def _is_surely_an_event(record: Json) -> bool:
    namespace, dot, _ = text_at(record, "type", "eventType", "event_type").partition(".")
    if has_only_event_fields(record):
        return True
    return (dot != "" and namespace in CORE_NAMESPACES) or not record.keys().isdisjoint(_EVENT_FIELDS)


def _looks_foreign(record: Json) -> bool:
    return find(record, *_FOREIGN_FIELDS) is not None or {"level", "message"} <= record.keys()
