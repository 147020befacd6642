"""Turning the events of an AG-UI stream into turnlog's.

A thread is a chat. Each AG-UI event is kept whole, under turnlog's type where there is one. Here `kind` is the type of
an AG-UI event, and `fields` is the rest of it, with names in camel case.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnlog.conversations.fields import objects_at
from turnlog.conversations.shape import ToolCall
from turnlog.producers.importers.agui.calls import ThreadCalls
from turnlog.producers.importers.drafts import IDS_PER_POSITION, Draft, objects_in, parse_arguments
from turnlog.producers.importers.json_events import camel_case
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.producers.importers.options import ImportOptions
from turnlog.projections.fields import identifier, mapping, text
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.ids import derived_ids
from turnlog.schemas.limits import MAX_ID_BYTES
from turnlog.schemas.meanings.run_events import MODEL_RESPONDED
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.records.event import DEFAULT_TENANT, is_id, new_event
from turnlog.schemas.time_spellings import parse_time_us
from turnlog.schemas.times import now_us

_KIND_PREFIXES = ("TEXT_MESSAGE_", "TOOL_CALL_", "REASONING_", "THINKING_", "ACTIVITY_")
# Other logs use these words too, so they count only inside a run.
_KINDS_INSIDE_A_RUN = (
    "RUN_FINISHED",
    "RUN_ERROR",
    "STEP_STARTED",
    "STEP_FINISHED",
    "STATE_SNAPSHOT",
    "STATE_DELTA",
    "RAW",
    "CUSTOM",
    "MESSAGES_SNAPSHOT",
    "SUBAGENT_STARTED",
    "SUBAGENT_FINISHED",
    "SUBAGENT_ERROR",
)
_FIELDS_OF_A_PLAIN_EVENT = ("chatId", "chat_id", "payload")


@dataclass
class _ToolCall:
    name: Any
    argument_pieces: list[str] = field(default_factory=list)


class _OpenChunks(NamedTuple):
    """A message or a tool call that comes in chunks. It has no end event, so the first other event ends it.

    Each later chunk gets a copy of the id, so an id that is too long opens nothing.
    """

    kind: str
    id_field: str
    id: str


class AguiStream:
    """Reads the AG-UI events of one file, in order.

    Most of them name neither their thread nor their run, so it remembers those of the last RUN_STARTED.
    """

    def __init__(self, options: ImportOptions, occurrences: Occurrences) -> None:
        self._options = options
        self._occurrences = occurrences
        self._thread_id: str | None = None
        self._id_at: Callable[[int], str] | None = None  # This gives the id of the run's event at a position.
        self._position = 0
        self._roles: dict[str, Any] = {}
        self._calls: dict[str, _ToolCall] = {}
        self._open_chunks: _OpenChunks | None = None
        self._threads: defaultdict[str | None, ThreadCalls] = defaultdict(ThreadCalls)

    def recognises(self, record: dict[str, Any]) -> bool:
        """Return whether a record is an AG-UI event. Outside a run, it takes more evidence than a type."""
        kind = record.get("type")
        if not isinstance(kind, str) or not kind.isupper():
            return False
        if not record.keys().isdisjoint(_FIELDS_OF_A_PLAIN_EVENT):
            return False
        if kind == "RUN_STARTED":
            return "threadId" in record or "thread_id" in record
        if self._id_at is None:
            names_its_subject = "messageId" in record or "toolCallId" in record
            return kind.startswith(_KIND_PREFIXES) and names_its_subject
        return kind.startswith(_KIND_PREFIXES) or kind in _KINDS_INSIDE_A_RUN

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        """Yield the events of a record that `recognises` has accepted.

        It raises `InvalidEventError` if neither the stream nor the options name a chat, or if an event is invalid.
        """
        kind = record["type"]
        fields = {camel_case(name): value for name, value in record.items() if name != "type"}
        if kind == "RUN_STARTED" or self._id_at is None:
            self._id_at = self._begin_run(record, fields)
        tenant_id = self._options.tenant_id or DEFAULT_TENANT
        chat_id = self._options.chat_id or self._thread_id
        if not chat_id:
            raise InvalidEventError("no RUN_STARTED before this AG-UI event names its thread; pass --chat")
        self._position += IDS_PER_POSITION
        at_us = _time_of(fields)
        drafts = self._continue_or_end_chunks(kind, fields)
        drafts.extend(self._drafts(kind, fields))
        # These come last, since an event's id depends on its place, and logs hold the others since release 0.1.0.
        drafts.extend(self._thread_calls.news_in(_listed_messages(kind, fields)))
        for part, draft in enumerate(drafts):
            optional = {
                "tool_call_id": draft.tool_call_id,
                "subagent_id": identifier(fields.get("subagentRunId")),
                "actor_type": "user" if draft.payload.get("role") == "user" else "system",
            }
            event_id = self._id_at(self._position + part)
            yield new_event(tenant_id, chat_id, event_id, draft.type, at_us, capture(draft.payload), optional)

    @property
    def _thread_calls(self) -> ThreadCalls:
        return self._threads[self._options.chat_id or self._thread_id]

    def _begin_run(self, record: dict[str, Any], fields: dict[str, Any]) -> Callable[[int], str]:
        """Forget the last run, and return the function that gives the new one's event ids."""
        thread_id = identifier(fields.get("threadId"))
        # An id that is too long is refused with each event of the run, so only enough of it for that is kept.
        self._thread_id = thread_id and thread_id[: MAX_ID_BYTES + 1]
        run_id = identifier(fields.get("runId")) or capture(record)
        name = f"agui\0{thread_id}\0{run_id}"
        occurrence = self._occurrences.count(name)
        self._position = 0
        self._roles = {}
        self._calls = {}
        self._open_chunks = None
        self._thread_calls.begin_run()
        return derived_ids(f"{name}\0{occurrence}")

    def _continue_or_end_chunks(self, kind: str, fields: dict[str, Any]) -> list[Draft]:
        """Give a chunk the id of those that it continues, or return the end that another event implies for them."""
        chunks = self._open_chunks
        if chunks is None or kind == "RAW":
            return []
        named_id = identifier(fields.get(chunks.id_field))
        if kind == chunks.kind and named_id in (None, chunks.id):
            fields[chunks.id_field] = chunks.id
            return []
        self._open_chunks = None
        end_kind = chunks.kind.replace("CHUNK", "END")
        return list(self._drafts(end_kind, {chunks.id_field: chunks.id}))

    def _drafts(self, kind: str, fields: dict[str, Any]) -> Iterator[Draft]:
        message_id = identifier(fields.get("messageId"))
        call_id = identifier(fields.get("toolCallId"))
        if message_id and kind.startswith("TEXT_MESSAGE_"):
            yield self._of_message(kind, fields, message_id)
        elif call_id and kind.startswith("TOOL_CALL_"):
            yield self._of_tool_call(kind, fields, call_id)
        else:
            for draft in _of_run(kind, fields):
                unique_id = draft.tool_call_id and self._thread_calls.latest_id(draft.tool_call_id)
                yield draft._replace(tool_call_id=unique_id)

    def _of_message(self, kind: str, fields: dict[str, Any], message_id: str) -> Draft:
        if message_id not in self._roles:
            self._roles[message_id] = fields.get("role") or "assistant"
        if kind == "TEXT_MESSAGE_END":
            role = self._roles.pop(message_id)
            return Draft("message.added", fields | {"role": role})
        if kind == "TEXT_MESSAGE_CHUNK" and is_id(message_id):
            self._open_chunks = _OpenChunks(kind, "messageId", message_id)
        if "delta" in fields:
            return Draft("content.delta", fields)
        return _as_it_is(kind, fields)

    def _of_tool_call(self, kind: str, fields: dict[str, Any], call_id: str) -> Draft:
        if kind == "TOOL_CALL_RESULT":
            unique_id = self._thread_calls.streamed_result(call_id)
            return Draft("tool.completed", _renamed(fields, content="result"), unique_id)
        call = self._calls.setdefault(call_id, _ToolCall(fields.get("toolCallName")))
        if kind == "TOOL_CALL_END":  # The arguments are complete, so the tool can start.
            del self._calls[call_id]
            joined = "".join(call.argument_pieces)
            arguments = parse_arguments(joined) if joined else None
            unique_id = self._thread_calls.streamed_call(ToolCall(call_id, text(call.name) or "", arguments))
            return Draft("tool.started", fields | {"toolName": call.name, "args": arguments}, unique_id)
        if kind == "TOOL_CALL_CHUNK" and is_id(call_id):
            self._open_chunks = _OpenChunks(kind, "toolCallId", call_id)
        if piece := text(fields.get("delta")):
            call.argument_pieces.append(piece)
        return _as_it_is(kind, fields, call_id)


def _of_run(kind: str, fields: dict[str, Any]) -> Iterator[Draft]:
    """Yield the drafts of an AG-UI event that is part of no message and no tool call."""
    match kind:
        case "RUN_STARTED":
            run_input = mapping(fields.get("input"))
            yield Draft("RunStarted", fields)
            yield from _messages_in(run_input)
            for answer in objects_in(run_input.get("resume")):
                yield Draft("interrupt.resolved", answer)
        case "RUN_FINISHED":
            yield from _model_calls_in(fields)
            yield from _of_finished_run(fields)
        case "RUN_ERROR":
            yield from _model_calls_in(fields)
            yield Draft("RunFailed", fields | {"error": {"message": fields.get("message")}})
        case "STEP_STARTED":
            yield Draft("StepAttemptStarted", _renamed(fields, stepName="stepPath"))
        case "STEP_FINISHED":
            yield Draft("StepCompleted", _renamed(fields, stepName="stepPath"))
        case "SUBAGENT_STARTED":
            yield Draft("subagent.spawned", _renamed(fields, parentSubagentRunId="parentSubagentId"))
        case "SUBAGENT_FINISHED":
            yield Draft("subagent.completed", fields)
        case "SUBAGENT_ERROR":
            yield Draft("subagent.failed", _renamed(fields, message="error"))
        case "MESSAGES_SNAPSHOT":
            yield _as_it_is(kind, fields)
            yield from _messages_in(fields)
        case _:
            yield _as_it_is(kind, fields)


def _of_finished_run(fields: dict[str, Any]) -> Iterator[Draft]:
    """AG-UI also finishes a run that waits for answers to interrupts. Such a run has not completed."""
    outcome = mapping(fields.get("outcome"))
    interrupts = objects_in(outcome.get("interrupts"))
    if not interrupts:
        yield Draft("RunCompleted", _renamed(fields, result="output"))
        return
    yield _as_it_is("RUN_FINISHED", fields)
    for interrupt in interrupts:
        payload = _renamed(interrupt, id="interruptId")
        yield Draft("interrupt.requested", payload, identifier(interrupt.get("toolCallId")))


def _model_calls_in(fields: dict[str, Any]) -> Iterator[Draft]:
    for usage in objects_in(fields.get("usage")):
        model = {"provider": usage.get("provider"), "modelId": usage.get("model")}
        yield Draft(MODEL_RESPONDED, {"model": model, "response": {"usage": usage}})


def _listed_messages(kind: str, fields: dict[str, Any]) -> list[dict[str, Any]]:
    if kind == "RUN_STARTED":
        return objects_at(fields, "input.messages")
    return objects_at(fields, "messages") if kind == "MESSAGES_SNAPSHOT" else []


def _messages_in(holder: dict[str, Any]) -> Iterator[Draft]:
    for message in objects_in(holder.get("messages")):
        if message.get("content") and message.get("role") != "tool":
            yield Draft("message.added", _renamed(message, id="messageId"))


def _as_it_is(kind: str, fields: dict[str, Any], tool_call_id: str | None = None) -> Draft:
    return Draft(f"agui.{kind.lower()}", fields, tool_call_id)


def _renamed(fields: dict[str, Any], **new_names: str) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in fields.items()}


def _time_of(fields: dict[str, Any]) -> int:
    timestamp = fields.get("timestamp")
    if timestamp is not None:
        with suppress(InvalidEventError):  # The protocol gives no unit, and the payload keeps the value.
            return parse_time_us(timestamp, assumed_zone=None)
    return now_us()
