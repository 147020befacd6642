"""AG-UI event streams. A thread is a chat, and each event is kept whole, under our type where we have one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from turnlog.producers.importers.json_events import ImportOptions, camel_case
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.producers.importers.timestamps import parse_time_us
from turnlog.producers.importers.transcripts import Draft, objects_in
from turnlog.projections.fields import identifier, mapping, text
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.ids import derive_id
from turnlog.schemas.payloads.json_text import capture, from_json
from turnlog.schemas.records.event import DEFAULT_TENANT, new_event
from turnlog.schemas.run_events import MODEL_RESPONDED
from turnlog.schemas.times import now_us

_PREFIXES = ("TEXT_MESSAGE_", "TOOL_CALL_", "REASONING_", "THINKING_", "ACTIVITY_")
# Other logs use these words too, so they count only inside a run.
_INSIDE_A_RUN = (
    *("RUN_FINISHED", "RUN_ERROR", "STEP_STARTED", "STEP_FINISHED", "STATE_SNAPSHOT", "STATE_DELTA", "RAW", "CUSTOM"),
    *("MESSAGES_SNAPSHOT", "SUBAGENT_STARTED", "SUBAGENT_FINISHED", "SUBAGENT_ERROR"),
)
_EVENTS_PER_RECORD = 2**20


@dataclass
class _ToolCall:
    name: Any
    pieces: list[str] = field(default_factory=list)


class AguiStream:
    """Most events name neither their thread nor their run, so it remembers those of the last RUN_STARTED."""

    def __init__(self, options: ImportOptions, occurrences: Occurrences) -> None:
        self._options, self._occurrences = options, occurrences
        self._thread_id: str | None = None
        self._begin(None)

    def _begin(self, run: str | None) -> None:
        self._run, self._position = run, 0
        self._roles: dict[str, Any] = {}
        self._calls: dict[str, _ToolCall] = {}
        # A chunk continues the one before it, and the first other event ends them.
        self._chunked: tuple[str, str] | None = None

    def recognises(self, record: dict[str, Any]) -> bool:
        kind = record.get("type")
        if not isinstance(kind, str) or not kind.isupper() or record.keys() & {"chatId", "chat_id", "payload"}:
            return False
        if kind == "RUN_STARTED":
            return "threadId" in record or "thread_id" in record
        if self._run is None:
            return kind.startswith(_PREFIXES) and bool(record.keys() & {"messageId", "toolCallId"})
        return kind.startswith(_PREFIXES) or kind in _INSIDE_A_RUN

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        fields = {camel_case(name): value for name, value in record.items() if name != "type"}
        if record["type"] == "RUN_STARTED" or self._run is None:
            self._thread_id = identifier(fields.get("threadId"))
            name = f"agui\0{self._thread_id}\0{identifier(fields.get('runId')) or capture(record)}"
            self._begin(f"{name}\0{self._occurrences.count(name)}")
        if not (chat_id := self._options.chat_id or self._thread_id):
            raise InvalidEventError("no RUN_STARTED before this AG-UI event names its thread; pass --chat")
        self._position += _EVENTS_PER_RECORD
        at_us, tenant_id = _time_of(fields), self._options.tenant_id or DEFAULT_TENANT
        drafts = [*self._end_chunks(record["type"], fields), *self._drafts(record["type"], fields)]
        for part, draft in enumerate(drafts):
            optional = {
                "tool_call_id": draft.tool_call_id,
                "subagent_id": identifier(fields.get("subagentRunId")),
                "actor_type": "user" if draft.payload.get("role") == "user" else "system",
            }
            event_id = derive_id(str(self._run), self._position + part)
            yield new_event(tenant_id, chat_id, event_id, draft.type, at_us, capture(draft.payload), optional)

    def _end_chunks(self, kind: str, fields: dict[str, Any]) -> Iterator[Draft]:
        if self._chunked and kind != "RAW":
            chunk_kind, chunk_id = self._chunked
            id_field = "toolCallId" if chunk_kind == "TOOL_CALL_CHUNK" else "messageId"
            if kind == chunk_kind and identifier(fields.get(id_field)) in (None, chunk_id):
                fields[id_field] = chunk_id
            else:
                self._chunked = None
                yield from self._drafts(chunk_kind.replace("CHUNK", "END"), {id_field: chunk_id})

    def _drafts(self, kind: str, fields: dict[str, Any]) -> Iterator[Draft]:
        if kind.startswith("TEXT_MESSAGE_") and (message_id := identifier(fields.get("messageId"))):
            yield self._of_message(kind, fields, message_id)
        elif kind.startswith("TOOL_CALL_") and (call_id := identifier(fields.get("toolCallId"))):
            yield self._of_tool_call(kind, fields, call_id)
        else:
            yield from _of_run(kind, fields)

    def _of_message(self, kind: str, fields: dict[str, Any], message_id: str) -> Draft:
        role = self._roles.setdefault(message_id, fields.get("role") or "assistant")
        if kind == "TEXT_MESSAGE_END":
            return Draft("message.added", fields | {"role": self._roles.pop(message_id, role)})
        if kind == "TEXT_MESSAGE_CHUNK":
            self._chunked = kind, message_id
        return Draft("content.delta", fields) if "delta" in fields else _as_it_is(kind, fields)

    def _of_tool_call(self, kind: str, fields: dict[str, Any], call_id: str) -> Draft:
        if kind == "TOOL_CALL_RESULT":
            return Draft("tool.completed", _renamed(fields, content="result"), call_id)
        call = self._calls.setdefault(call_id, _ToolCall(fields.get("toolCallName")))
        if kind == "TOOL_CALL_END":
            arguments: Any = "".join(self._calls.pop(call_id).pieces) or None
            with suppress(ValueError, RecursionError):  # models do write arguments that are not JSON
                arguments = arguments and from_json(arguments)
            return Draft("tool.started", fields | {"toolName": call.name, "args": arguments}, call_id)
        if kind == "TOOL_CALL_CHUNK":
            self._chunked = kind, call_id
        call.pieces.append(text(fields.get("delta")) or "")
        return _as_it_is(kind, fields)._replace(tool_call_id=call_id)


def _of_run(kind: str, fields: dict[str, Any]) -> Iterator[Draft]:
    match kind:
        case "RUN_STARTED":
            yield Draft("RunStarted", fields)
            yield from _messages_in(mapping(fields.get("input")))
            for answer in objects_in(mapping(fields.get("input")).get("resume")):
                yield Draft("interrupt.resolved", answer)
        case "RUN_FINISHED" | "RUN_ERROR":
            for usage in objects_in(fields.get("usage")):
                model = {"provider": usage.get("provider"), "modelId": usage.get("model")}
                yield Draft(MODEL_RESPONDED, {"model": model, "response": {"usage": usage}})
            if kind == "RUN_ERROR":
                yield Draft("RunFailed", fields | {"error": {"message": fields.get("message")}})
            elif interrupts := objects_in(mapping(fields.get("outcome")).get("interrupts")):
                yield _as_it_is(kind, fields)
                for each in interrupts:
                    payload = _renamed(each, id="interruptId")
                    yield Draft("interrupt.requested", payload, identifier(each.get("toolCallId")))
            else:
                yield Draft("RunCompleted", _renamed(fields, result="output"))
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
        case _:
            yield _as_it_is(kind, fields)
            if kind == "MESSAGES_SNAPSHOT":
                yield from _messages_in(fields)


def _messages_in(holder: dict[str, Any]) -> Iterator[Draft]:
    for message in objects_in(holder.get("messages")):
        if message.get("content") and message.get("role") != "tool":
            yield Draft("message.added", _renamed(message, id="messageId"))


def _as_it_is(kind: str, fields: dict[str, Any]) -> Draft:
    return Draft(f"agui.{kind.lower()}", fields)


def _renamed(fields: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in fields.items()}


def _time_of(fields: dict[str, Any]) -> int:
    with suppress(InvalidEventError):  # the protocol gives no unit, and the payload keeps the value
        if fields.get("timestamp") is not None:
            return parse_time_us(fields["timestamp"], None)
    return now_us()
