"""Model calls and tool calls."""

# Without this, each call would evaluate the annotations of its inner functions, which is slow for a generic alias.
from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from turnlog.producers.recording import enclosing_message
from turnlog.projections.cost.usage import USAGE_FIELDS, tokens_of
from turnlog.replay.effects import Call, Logic
from turnlog.replay.engine.frame import Frame, exception_of, refuse_if_unrecorded, running_frame
from turnlog.replay.engine.ordering.matching import Request
from turnlog.replay.errors import RunLogError, ToolCallFailedError
from turnlog.replay.record.failures import describe
from turnlog.replay.record.operations import Payload
from turnlog.replay.record.values import UnrecordableError, as_recorded, digest, has_sets
from turnlog.replay.responses import Captured, capture, restore
from turnlog.schemas import TurnlogError
from turnlog.schemas.meanings.run_events import Error, Model
from turnlog.schemas.payloads import json_text
from turnlog.schemas.payloads.manifests import hash_of

Read = Callable[["LiveMessage"], Logic[Captured]]
"""It asks a model, and adds the text of a stream to the message as it comes."""

_CUT_OFF: Error = {"message": "the run's owner stopped during the call", "causeCode": "CutOff"}


def idempotency_key() -> str:
    """Return a key for the tool call, model call or step in which this is called, to give to the service that it uses.

    A call that is cut off before its result is stored is made again. The key is the same on that try, on a step's later
    attempts, and when the agent asks for the same call again after a failure; any other call has another key. It has
    the form of a UUID. Raises TurnlogError outside a call or a step.
    """
    frame = running_frame.get()
    if frame is None or frame.section.owner is None:
        raise TurnlogError("idempotency_key() must be called inside a run's call or step, in its own thread or task")
    journal = frame.execution.journal
    effect = json_text.to_json([journal.log.tenant_id, journal.run_id, frame.section.owner.slot])
    return str(uuid.UUID(bytes=sha256(effect.encode()).digest()[:16], version=4))


def milliseconds_since(start: float) -> float:
    """Return the time since a reading of `time.perf_counter`."""
    return round(1000 * (time.perf_counter() - start), 3)


def tool_call(
    frame: Frame, name: str, args: Any, call: Callable[[], Any], call_id: str | None, repeatable: bool
) -> Logic[Any]:
    """Return the tool's result. Raises ToolCallFailedError."""
    request = tool_request(frame, name, args, call_id, repeatable)

    def code() -> Logic[Payload]:
        return {"result": as_recorded((yield Call(call)))}

    def make() -> Logic[None]:
        frame.start(request)
        yield from make_call(frame, request, code())

    return tool_result(request, (yield from frame.perform(request, make)))


def tool_request(
    frame: Frame, name: str, args: Any, call_id: str | None, repeatable: bool, identity: Payload | None = None
) -> Request:
    """Return the request for a tool call. `call_id` is the model's id for a call that it has asked for.

    `identity` replaces the fields by which a resume knows the call.
    """
    fields = {"callKey": digest([name, args]), "toolName": name, "args": as_recorded(args), "caller": "code"}
    if call_id:
        fields |= {"callId": call_id, "caller": "model", "turn": frame.tally.turns}
    if repeatable:
        fields["repeatable"] = True
    request = frame.request("tool", fields | (identity or {}))
    request.has_sets = has_sets(args)
    return request


def tool_result(request: Request, outcome: Payload) -> Any:
    """Return a copy of the result in a tool call's end, or raise its failure."""
    if "error" not in outcome:
        return as_recorded(outcome["result"])
    refuse_if_unrecorded(request, outcome)
    wrapper = ToolCallFailedError(f"the tool {request.fields['toolName']}", outcome["error"])
    raise exception_of(request, outcome["error"], wrapper)


def make_call(
    frame: Frame, request: Request, code: Logic[Payload], on_failure: Callable[[], Payload] = dict
) -> Logic[None]:
    """Run the code of a call that has been started, and write its end with the fields that the code returns.

    If the code raises, the end has the error and the fields that `on_failure` returns.
    """
    execution = frame.execution
    if request.kind == "tool":
        # Then the log will know of every side effect, and no other process owns the run.
        yield from frame.wait_until_recorded(request)
    yield from execution.make_sure_of_lease(frame.section)
    inner = frame.inside(request)
    start = time.perf_counter()
    request.is_calling = True
    try:
        fields = yield from inner.run(code)
        frame.end(request, fields | {"durationMs": milliseconds_since(start)})
    except UnrecordableError as error:
        failure = {"error": describe(error), "unrecorded": True}
        frame.end(request, failure | on_failure() | {"durationMs": milliseconds_since(start)})
    except RunLogError:
        raise
    except Exception as error:
        yield from execution.drain(inner.section)
        frame.end(request, frame.failure_of(request, error) | on_failure() | {"durationMs": milliseconds_since(start)})
    finally:
        request.is_calling = False


def model_call(
    frame: Frame,
    call: Callable[[], Any],
    model: Model,
    messages: Sequence[Any],
    system: Any,
    tools: Sequence[Any],
    on_chunk: Callable[[Any], Any] | None,
) -> Logic[Any]:
    """Return the model's response, in the type that `call` gave it. Raises what `call` has raised."""
    request = model_request(frame, model, as_recorded({"system": system, "messages": messages, "tools": tools}))

    def read(message: LiveMessage) -> Logic[Captured]:
        return (yield from capture((yield Call(call)), message.add, on_chunk, message.begin))

    outcome = yield from perform_model_call(frame, request, model, read)
    if "original" in outcome:
        return restore(as_recorded(outcome["original"]))
    return as_recorded(outcome["response"])


def perform_model_call(frame: Frame, request: Request, model: Model, read: Read) -> Logic[Payload]:
    """Return the payload of the model call's end, or raise its failure."""

    def make() -> Logic[None]:
        _end_cut_off_try(frame, request, model)
        call_id = frame.start(request).started["callId"]
        message = LiveMessage(frame, call_id, needs_reset=request.is_another_try)

        def on_failure() -> Payload:
            return {"model": model, "mayBeBilled": True} if message.has_begun else {}

        yield from make_call(frame, request, _ask_model(read, model, message), on_failure)

    outcome = yield from frame.perform(request, make)
    if "error" in outcome:
        refuse_if_unrecorded(request, outcome)
        raise exception_of(request, outcome["error"])
    tokens, _ = tokens_of(outcome["response"].get("usage"))
    with frame.execution.lock:
        frame.tally.usage.update(dict(zip(USAGE_FIELDS, tokens, strict=True)))
    return outcome


def _end_cut_off_try(frame: Frame, request: Request, model: Model) -> None:
    """If an earlier owner has left the call open, record that the provider may have billed that try."""
    earlier = request.operation
    # What a fork has inherited is its origin's cost.
    if earlier and earlier.is_open and "inheritedFrom" not in earlier.started:
        frame.end(request, {"error": _CUT_OFF, "cutOff": True, "mayBeBilled": True, "model": model})


def model_request(frame: Frame, model: Model, prompt: Payload, identity: Payload | None = None) -> Request:
    """Return the request for a model call, whose prompt has `system`, `messages` and `tools`.

    `identity` replaces the fields by which a resume knows the call.
    """
    prompt_hash = hash_of(json_text.capture(prompt))
    offered = [{"toolName": _tool_name(tool), "schemaHash": digest(tool)} for tool in prompt["tools"] or ()]
    with frame.execution.lock:
        frame.tally.turns += 1
        turn = frame.tally.turns
    asked = {"model": model["modelId"], "system": prompt["system"], "messages": prompt["messages"], "tools": offered}
    fields = {"callKey": digest([prompt_hash, model]), "turn": turn, "promptHash": prompt_hash, "request": asked}
    return frame.request("model", fields | (identity or {}))


def _tool_name(tool: Any) -> str:
    """Return the name in a bare name, or in a definition in OpenAI's or Anthropic's form."""
    if isinstance(tool, dict):
        return _tool_name(tool.get("function") or tool.get("name") or tool.get("toolName") or tool.get("type"))
    return str(tool)


@dataclass
class LiveMessage:
    """The one message that a model call's text makes, whether we stream it, `record_stream` does, or nobody."""

    frame: Frame
    id: str
    needs_reset: bool
    """Whether an earlier try may have left a part of its text."""
    streamed_chars: int = 0
    is_recorded_by_the_agent: bool = False
    has_begun: bool = False

    def begin(self) -> None:
        """Note that the model has begun to answer."""
        self.has_begun = True

    def add(self, text: str) -> None:
        """Send a piece of the text to the chat's subscribers."""
        if text and not self.is_recorded_by_the_agent:
            self._reset_once()
            self.frame.execution.write("content.delta", {"messageId": self.id, "delta": text})
            self.streamed_chars += len(text)

    def hand_over(self, chat_id: str, message_id: str | None) -> str | None:
        """Return the id under which `record_stream` is to write a stream of this call."""
        self.begin()
        if chat_id != self.frame.execution.journal.run_id:
            return message_id
        if self.is_recorded_by_the_agent:
            self.id = message_id or f"{self.id}+"  # a second stream is a second message
        else:
            self.id = message_id or self.id
        self.is_recorded_by_the_agent = True
        self._reset_once()
        return self.id

    def break_off(self, error: BaseException) -> None:
        """Tell the subscribers that no more text will come."""
        if self.streamed_chars:
            reason = f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "cancelled"
            payload = {"messageId": self.id, "keepChars": self.streamed_chars, "reason": reason}
            self.frame.execution.write("stream.truncated", payload)

    def _reset_once(self) -> None:
        if self.needs_reset:
            self.needs_reset = False
            self.frame.execution.write("content.reset", {"messageId": self.id})


def _ask_model(read: Read, model: Model, message: LiveMessage) -> Logic[Payload]:
    outer = enclosing_message.set(message.hand_over)
    try:
        captured = yield from read(message)
    except BaseException as error:
        message.break_off(error)
        raise
    finally:
        enclosing_message.reset(outer)
    message.begin()
    response = as_recorded(captured.response)
    if not isinstance(response, dict):
        raise UnrecordableError('a model call must return a response, a stream, or {"text": …, "usage": {…}}')
    fields: Payload = {"model": captured.model or model, "response": response}
    if message.is_recorded_by_the_agent or response.keys() - {"usage"}:
        fields["messageId"] = message.id
    if captured.response_id:
        fields["responseId"] = captured.response_id
    if captured.original is not None:
        fields["original"] = captured.original
    return fields
