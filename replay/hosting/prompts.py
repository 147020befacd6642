"""A framework's prompts: how a resume knows them again, and which part of each is stored.

A framework puts times and ids in its messages, its users put the date in their instructions, and a history may have
grown by the time that a run is executed again. So a call is known by its agent, its model and the present turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from turnlog.conversations.shape import Message
from turnlog.replay.engine.calls import model_request
from turnlog.replay.engine.frame import Frame
from turnlog.replay.engine.ordering.matching import Request
from turnlog.replay.record.values import digest
from turnlog.schemas.meanings.run_events import Model

_MARK_DIGITS = 8


@dataclass(frozen=True)
class Prompt:
    """What one of a framework's agents asks of a model."""

    agent: str
    model: Model
    messages: Sequence[Message]
    """The whole conversation, with the instructions as system messages."""
    tools: Sequence[dict[str, Any]]
    """Each has a `name`, and whatever else defines the tool."""


class _Earlier(NamedTuple):
    messages: list[Message]
    prompt_hash: str


class _History(NamedTuple):
    messages: list[Message]
    place: dict[str, Any]

    def part_in(self, prompt: list[Message]) -> tuple[int, dict[str, Any]]:
        """Return how many of the prompt's first messages are from here, and which. A framework may leave some out."""
        count = 0
        left_out = []
        for position, message in enumerate(self.messages):
            if count < len(prompt) and prompt[count] == message:
                count += 1
            else:
                left_out.append(position)
        return count, self.place | {"count": len(self.messages), "leftOut": left_out}


class Prompts:
    """The latest prompt of each agent of a run, so that the next one stores only what it adds."""

    def __init__(self) -> None:
        self._latest: dict[str, _Earlier] = {}
        self._histories: list[_History] = []

    def note_history(self, messages: list[Message], place: dict[str, Any]) -> None:
        """Let a prompt that begins with these messages store the place where they are kept, instead of a copy."""
        self._histories.append(_History(messages, place))

    def request_for(self, frame: Frame, prompt: Prompt) -> Request:
        """Return the request for a model call with this prompt."""
        instructions = [message.text for message in prompt.messages if message.role == "system"]
        messages = [message for message in prompt.messages if message.role != "system"]
        said = [_essence_of(message) for message in messages]
        turn_start = max((place for place, message in enumerate(messages) if message.role == "user"), default=0)
        identity = {
            "callKey": digest([prompt.agent, prompt.model, said[turn_start:]]),
            # These choose among equal calls that are made side by side, but never make a resume refuse one.
            "branch": [digest(each)[-_MARK_DIGITS:] for each in (instructions, said)],
        }
        whole = {"system": "\n\n".join(instructions) or None, "messages": msgspec.to_builtins(messages)}
        request = model_request(frame, prompt.model, whole | {"tools": list(prompt.tools)}, identity)
        earlier = self._latest.get(prompt.agent)
        stored = request.fields["request"]
        if earlier and messages[: len(earlier.messages)] == earlier.messages:
            stored["messages"] = stored["messages"][len(earlier.messages) :]
            stored["continues"] = earlier.prompt_hash
        elif self._histories:
            stored |= self._without_history(messages[:turn_start], stored["messages"])
        self._latest[prompt.agent] = _Earlier(messages, request.fields["promptHash"])
        return request

    def _without_history(self, earlier_turns: list[Message], whole: list[Any]) -> dict[str, Any]:
        """Return the fields of a request that names a history's place, or none if the prompt begins with no history."""
        parts = (history.part_in(earlier_turns) for history in self._histories)
        count, place = max(parts, key=lambda part: part[0])
        return {"messages": whole[count:], "history": place} if count else {}

    def note_recorded(self, prompt: Prompt, request: Request) -> None:
        """Let the next prompt refer to this one only if the log has it, as it does not once it has changed."""
        prompt_hash = request.fields["promptHash"]
        if request.operation is None or request.operation.started.get("promptHash") != prompt_hash:
            self._latest.pop(prompt.agent, None)


def _essence_of(message: Message) -> list[Any]:
    """What a tool or a model has said is left out, since the record decides it, and JSON or a scrub hook changes it."""
    if message.role == "user":
        return [message.role, message.text]
    return [message.role, message.tool_call_id, [call.call_id for call in message.tool_calls]]
