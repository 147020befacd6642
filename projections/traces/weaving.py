"""Finding each turn of a conversation once, in the prompts and answers of its model calls.

An answer is always a new turn. A prompt is the hard part, since it may hold the whole history, a window of it, a
summary of it or none. Its *anchor* is its last answer that an earlier call has given. All before the anchor is history,
however the framework has changed it. All after it is new, unless another call has been sent the same at that point.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from turnlog.conversations.pairing import is_random_id
from turnlog.conversations.shape import Message
from turnlog.projections.traces.readings import Reading
from turnlog.schemas.meanings.spans import SPAN_MESSAGE_PREFIX

Key = tuple[str, ...]
"""Two messages with the same key say the same."""


@dataclass(eq=False)
class Turn:
    """One message of the conversation, with the model call in which it first appears."""

    number: int
    id: str
    message: Message
    source: Reading
    at_us: int
    is_answer: bool = False
    """The model gave it in a recorded call. Other messages of the assistant may be examples that every prompt has."""
    follows: Key | None = None
    followers: dict[Key, "Turn"] = field(default_factory=dict)
    """The turns that have come right after this one. There are several if the conversation has branched here."""
    last_sent_in: Reading | None = None
    """The latest call in whose prompt this turn was the last thing to answer."""
    sent_under: set[tuple[str, ...]] = field(default_factory=set)
    """The system prompts of all those calls."""


def key_of(message: Message) -> Key:
    """Return what identifies a message in a later prompt, where its spacing, thinking and ids may have changed."""
    if message.tool_calls:
        calls = [call.tool_name + json.dumps(call.args or {}, sort_keys=True) for call in message.tool_calls]
        return "calls", *sorted(calls)
    if message.role == "tool" and message.tool_call_id:
        return "result", message.tool_call_id
    _, _, after_thinking = message.text.rpartition("</think>")
    return message.role, _without_spacing(after_thinking if message.role == "assistant" else message.text)


def weave(exchanges: Iterable[Reading]) -> list[Turn]:
    """Return the turns of the conversation, given its model calls in the order in which they began."""
    loom = _Loom()
    for exchange in exchanges:
        loom.add(exchange)
    return loom.turns


class _Loom:
    """The conversation so far."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._system_prompts: set[str] = set()
        self._answers: dict[Key, list[Turn]] = {}
        self._keys_by_call_id: dict[str, Key] = {}
        self._askers: dict[str, Turn] = {}
        """The latest turn that has asked for a call with each id."""
        self._openings: dict[Key, Turn] = {}
        """The latest turn with each key that a prompt has had before any of the model's answers."""

    def add(self, exchange: Reading) -> None:
        """Add what is new in a call's prompt, and then its answer."""
        said = []
        for place, message in enumerate(exchange.prompt):
            if message.role != "system":
                said.append((place, message))
            elif message.text not in self._system_prompts:
                self._system_prompts.add(message.text)
                self._new_turn(exchange, place, message, exchange.start_us)

        history_length, previous = self._anchor([message for _, message in said])
        has_history = False
        asking = self._asking([message for _, message in said])
        for number in range(history_length, len(said)):
            place, message = said[number]
            has_history = has_history or (previous is not None and previous.is_answer)
            known = self._known_after(previous, message) or self._seen_alone(previous, message, exchange)
            if known and not has_history and _is_said_again(known, exchange, is_last=number == asking):
                known = None
            previous = known or self._append(previous, exchange, place, message, exchange.start_us)
            if number == asking:
                previous.last_sent_in = exchange
                previous.sent_under.add(_instructions(exchange))

        for place, message in enumerate(exchange.answer, start=len(exchange.prompt)):
            previous = self._append(previous, exchange, place, message, exchange.end_us)
            previous.is_answer = True

    def _asking(self, prompt: list[Message]) -> int:
        """Return the place of the message to be answered. The answer's first words may be put in after it."""
        place = len(prompt) - 1
        if place > 0 and prompt[place].role == "assistant":
            last_answer = self.turns[-1].message if self.turns else None
            if last_answer is None or not _extends(prompt[place], last_answer):
                return place - 1
        return place

    def _anchor(self, prompt: list[Message]) -> tuple[int, Turn | None]:
        """Return the length of the prompt up to and including its anchor, and the anchor's turn, or 0 and None."""
        anchor: tuple[int, Turn | None] = (0, None)
        occurrences: Counter[Key] = Counter()
        for length, message in enumerate(prompt, start=1):
            if message.role != "assistant":
                continue
            key = self._key_in_history(message)
            occurrences[key] += 1
            turns = self._answers.get(key, [])
            # A prompt that has an answer more often than it was recorded has a turn whose span is missing.
            if occurrences[key] <= len(turns) and _may_anchor(turns[-1], prompt, length):
                anchor = (length, turns[-1])
        if not occurrences and prompt and prompt[0].role == "tool":
            # The provider keeps the history, and is only sent the results.
            return 0, self._askers.get(prompt[0].tool_call_id)
        return anchor

    def _key_in_history(self, answer: Message) -> Key:
        """A framework may repair or hide a call's arguments, and the call's id then still tells which one it was."""
        for call in answer.tool_calls:
            if key := self._keys_by_call_id.get(call.call_id):
                return key
        return key_of(answer)

    def _known_after(self, previous: Turn | None, message: Message) -> Turn | None:
        """Return the turn that a message repeats, if an earlier prompt or answer had it after the same turn."""
        key = key_of(message)
        if previous is None:
            return self._openings.get(key)
        if key in previous.followers:
            return previous.followers[key]
        if message.role == "assistant":
            answer = next(reversed(previous.followers.values()), None)
            if answer and _is_edit_of(message, answer.message):
                self._answers.setdefault(key, []).append(answer)
                return answer
        return None

    def _seen_alone(self, previous: Turn | None, message: Message, exchange: Reading) -> Turn | None:
        """Return the turn that a message repeats, if a guard or a router of this trace has seen it without history."""
        key = key_of(message)
        turn = self._openings.get(key)
        if previous is None or turn is None or turn.number < previous.number:
            return None
        if turn.source.chat_id != exchange.chat_id or _instructions(exchange) in turn.sent_under:
            return None
        previous.followers[key] = turn
        return turn

    def _append(self, previous: Turn | None, exchange: Reading, place: int, message: Message, at_us: int) -> Turn:
        turn = self._new_turn(exchange, place, message, at_us)
        key = key_of(message)
        if previous:
            previous.followers[key] = turn
            turn.follows = key_of(previous.message)
        if message.role == "assistant":
            self._answers.setdefault(key, []).append(turn)
        elif previous is None or previous.message.role == "assistant":
            self._openings[key] = turn
        for call in message.tool_calls:
            self._askers[call.call_id] = turn
            if is_random_id(call.call_id):
                self._keys_by_call_id[call.call_id] = key
        return turn

    def _new_turn(self, exchange: Reading, place: int, message: Message, at_us: int) -> Turn:
        turn = Turn(len(self.turns), f"{SPAN_MESSAGE_PREFIX}{exchange.span_id}.{place:04}", message, exchange, at_us)
        self.turns.append(turn)
        return turn


def _may_anchor(turn: Turn, prompt: list[Message], length: int) -> bool:
    """Tell whether the prompt's first `length` messages end with the turn, and not just with the same fixed words."""
    if turn.is_answer:
        return True
    if length == len(prompt):
        return False
    return length == 1 or key_of(prompt[length - 2]) == turn.follows


def _is_said_again(known: Turn, exchange: Reading, *, is_last: bool) -> bool:
    """Tell whether a prompt without history has a new turn where it has the words of the turn `known`."""
    earlier = known.last_sent_in
    if earlier is None:  # It has only ever come before other messages, as a fixed preamble does.
        return is_last and bool(known.followers)
    was_answered = any(turn.message.role == "assistant" for turn in known.followers.values())
    if not was_answered or exchange.start_us < earlier.end_us:  # This is a retry, or a call beside the other.
        return False
    if exchange.continues:
        return True
    if not is_last:  # The framework resends what the user has said, without the answers.
        return False
    # Within one trace, a router, a guard and an agent are all sent the user's message, each under its own instructions.
    return exchange.chat_id != earlier.chat_id or _instructions(exchange) in known.sent_under


def _instructions(exchange: Reading) -> tuple[str, ...]:
    return tuple(message.text for message in exchange.prompt if message.role == "system")


def _is_edit_of(message: Message, answer: Message) -> bool:
    """Tell whether the history has an answer cut short, or with a tool's output added, as in a ReAct loop."""
    if answer.role != "assistant":
        return False
    return not message.tool_calls and (_extends(message, answer) or _extends(answer, message))


def _extends(longer: Message, shorter: Message) -> bool:
    start = _without_spacing(shorter.text)
    return bool(start) and _without_spacing(longer.text).startswith(start)


def _without_spacing(text: str) -> str:
    return "".join(text.split())
