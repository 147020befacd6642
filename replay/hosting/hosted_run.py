"""The handle through which an adapter records what its framework does."""

# Without this, each call would evaluate the annotations of its inner functions, which is slow for a generic alias.
from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from turnlog.conversations.shape import Message
from turnlog.replay.effects import Call, Logic, drive_async
from turnlog.replay.engine import calls, waits
from turnlog.replay.engine.frame import Frame, exception_of, refuse_if_unrecorded
from turnlog.replay.engine.ordering.matching import Request
from turnlog.replay.errors import Halt, RunEndedError
from turnlog.replay.hosting.prompts import Prompt, Prompts
from turnlog.replay.record.operations import Payload
from turnlog.replay.record.values import as_recorded, digest
from turnlog.replay.responses import Captured
from turnlog.schemas.meanings.run_events import Error, RequestedToolCall

T = TypeVar("T")

_NO_REMEDY = "It is not called again, so mend what it returns and use a new run id."


class ToolOutcome(NamedTuple):
    """How a tool call has ended, if it has not raised."""

    result: Any
    """This is the JSON that the chat shows."""
    original: Any = None
    """This is whatever other JSON the adapter needs to make the framework's own result again."""
    error: Error | None = None
    """This says that the call has failed in a way that the framework takes for an answer."""


class HostedRun:
    """Its methods make a call unless the record has it, and raise what the call has raised, on a resume too.

    When the execution has to stop, they raise the reason, such as RunSuspended, since frameworks do not let a
    BaseException pass their tasks. Whatever the framework makes of that, the run makes no further call.
    """

    def __init__(self, frame: Frame) -> None:
        self._own_frame = frame
        self._prompts = Prompts()
        self._unanswered: dict[str, RequestedToolCall] = {}
        self._started_ids: set[str] = set()
        self._denied_ids: set[str] = set()
        self._calling: list[asyncio.Task[Any]] = []

    def holds(self, frame: Frame) -> bool:
        """Return whether the frame is this run's own, or lies in it."""
        return self._own_frame.section in frame.section.lineage()

    @property
    def is_in_a_call(self) -> bool:
        """Whether the running code is that of one of the run's calls."""
        return self._own_frame.innermost().section.is_in_a_call

    def note_history(self, messages: list[Message], place: Payload) -> None:
        """Say where earlier turns are kept, so that a prompt that begins with them is stored without them."""
        if messages:
            self._prompts.note_history(messages, place)

    async def model_call(self, prompt: Prompt, ask: Callable[[Callable[[str], None]], Awaitable[Captured]]) -> Any:
        """Return the `original` of the model's response. `ask` is given a function for each piece of streamed text."""
        frame = self._own_frame.innermost()
        self.note_results(prompt.messages)
        request = self._prompts.request_for(frame, prompt)

        def read(message: calls.LiveMessage) -> Logic[Captured]:
            def on_text(text: str) -> None:
                message.begin()
                message.add(text)

            captured: Captured = yield Call(lambda: ask(on_text))
            return captured

        try:
            outcome = await self._carry_out(frame, calls.perform_model_call(frame, request, prompt.model, read))
        finally:
            self._prompts.note_recorded(prompt, request)
        self.expect_results(outcome["response"]["toolCalls"])
        return as_recorded(outcome["original"])

    async def tool_call(self, call: RequestedToolCall, run_tool: Callable[[], Awaitable[ToolOutcome]]) -> ToolOutcome:
        """Return the outcome of a call that a model has asked for, which a resume knows by its name and its id."""
        frame = self._own_frame.innermost()
        identity = {"callKey": digest([call["toolName"], call["callId"]]), "branch": []}
        request = calls.tool_request(frame, call["toolName"], call["args"], call["callId"], False, identity)

        async def fields() -> Payload:
            outcome = await run_tool()
            failure = {"error": outcome.error} if outcome.error else {}
            return {"result": outcome.result, "original": outcome.original} | failure

        self._unanswered.pop(call["callId"], None)
        self._started_ids.add(call["callId"])
        ended = await self._carry_out(frame, _perform(frame, request, fields))
        return ToolOutcome(ended["result"], ended["original"], ended.get("error"))

    async def chore(self, name: str, work: Callable[[bool], Awaitable[Any]], subject: Any = None) -> Any:
        """Return the JSON of other work that must not be repeated, which the chat does not show as a tool call.

        A resume knows it by `name` and `subject`. `work` is told whether an earlier try may have had its effect.
        """
        frame = self._own_frame.innermost()
        request = frame.request("chore", {"callKey": digest([name, subject]), "name": name, "branch": []})

        async def fields() -> Payload:
            return {"result": await work(request.is_another_try)}

        return (await self._carry_out(frame, _perform(frame, request, fields)))["result"]

    async def approvals(self, asked: Sequence[RequestedToolCall]) -> list[waits.Answer]:
        """Ask for an approval of each tool call, under the tool's name. Raises RunSuspended until all have answers."""
        frame = self._own_frame.innermost()
        pending = (self._carry_out(frame, waits.approval(frame, call["toolName"], call, None)) for call in asked)
        return await asyncio.gather(*pending)

    def note_denial(self, call_id: str) -> None:
        """Let `note_results` show the call as failed, if the framework's message does not say that it is."""
        self._denied_ids.add(call_id)

    def expect_results(self, asked: Iterable[RequestedToolCall]) -> None:
        """Let `note_results` show these calls, unless they are made through `tool_call` first."""
        for call in asked:
            self._unanswered[call["callId"]] = call
            self._denied_ids.discard(call["callId"])

    def show_start(self, call_id: str) -> None:
        """Show that the framework has begun an expected call that it answers itself."""
        if call := self._unanswered.get(call_id):
            event_type = "tool.retried" if call_id in self._started_ids else "tool.started"
            self.show(event_type, call, call_id)

    def note_results(self, messages: Iterable[Message]) -> None:
        """Show the calls that the framework has answered itself, such as a handoff or one that was denied."""
        # A provider may use an id again in a later turn, so the newest result is the call's.
        for message in reversed(list(messages)):
            call_id = message.tool_call_id
            if message.role != "tool" or call_id not in self._unanswered:
                continue
            self.show_start(call_id)
            del self._unanswered[call_id]
            if message.is_error or call_id in self._denied_ids:
                self.show("tool.failed", {"callId": call_id, "error": {"message": message.text}}, call_id)
            else:
                self.show("tool.completed", {"callId": call_id, "result": message.text}, call_id)

    def show(self, event_type: str, payload: object, key: str) -> None:
        """Write an event that a resume does not read, once for its type and `key`."""
        if self._own_frame.innermost().section.is_live:
            self._own_frame.execution.write_once(event_type, payload, key)

    def cancel_calls(self) -> None:
        """Cancel the tasks that are in a call, which a cancelled framework may do only after the run has let go."""
        for task in set(self._calling):
            if not task.cancelling():
                task.cancel()

    async def _carry_out(self, frame: Frame, logic: Logic[T]) -> T:
        task = asyncio.current_task()
        assert task
        self._calling.append(task)
        try:
            return await drive_async(frame.guarded(logic))
        except asyncio.CancelledError:
            if frame.section.is_live or task.cancelling():
                raise
            reason: BaseException | None = RunEndedError(frame.execution.journal.run_id)
        except Halt:
            reason = frame.execution.halted_by
            if not isinstance(reason, Exception):
                raise asyncio.CancelledError from None
        finally:
            self._calling.remove(task)
        assert reason
        raise reason


def _perform(frame: Frame, request: Request, fields: Callable[[], Awaitable[Payload]]) -> Logic[Payload]:
    """Return a copy of the end of a tool call or a chore, which has the fields that its code has returned."""

    def code() -> Logic[Payload]:
        recorded: Payload = as_recorded((yield Call(fields)))
        return recorded

    def make() -> Logic[None]:
        frame.start(request)
        yield from calls.make_call(frame, request, code())

    outcome = yield from frame.perform(request, make)
    if "result" not in outcome:
        refuse_if_unrecorded(request, outcome, _NO_REMEDY)
        raise exception_of(request, outcome["error"])
    copy: Payload = as_recorded(outcome)
    return copy
