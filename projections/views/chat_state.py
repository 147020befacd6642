"""A chat's whole state, from one pass over its rows."""

from bisect import bisect_right
from collections.abc import Iterable
from heapq import merge
from typing import NamedTuple

import msgspec

from turnlog.projections.builtin.artifacts import artifacts
from turnlog.projections.builtin.chat import config, user_cards
from turnlog.projections.builtin.lifecycles import PENDING, exports, interrupts, jobs, subagents, tool_calls
from turnlog.projections.builtin.messages import messages
from turnlog.projections.definition import Fold
from turnlog.projections.fields import State
from turnlog.projections.traces.conversation import Conversation, Found
from turnlog.projections.traces.projection import in_order
from turnlog.projections.traces.readings import Reading, reading_of
from turnlog.projections.traces.recorded import without_recorded
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import SPAN_TYPES
from turnlog.schemas.payloads.json_text import to_json


class ChatState(msgspec.Struct, rename="camel"):
    """A chat's whole state. Its lists hold the states that the built-in projections give, in order of arrival."""

    sequence_number: int
    """The sequence number of the last row that was folded in."""
    messages: list[State]
    tool_calls: list[State]
    """All the tool calls, including the pending ones."""
    pending_tool_calls: list[State]
    pending_jobs: list[State]
    completed_jobs: list[State]
    """The jobs that have ended, including those that failed or timed out."""
    interrupts: list[State]
    subagents: list[State]
    """The subagents that are roots, each with its `children`."""
    exports: list[State]
    user_cards: list[State]
    artifacts: list[State]
    config: State


_IN_TURNS = (messages, tool_calls, jobs, interrupts, subagents, exports)
CHAT_STATE_PROJECTIONS = (*_IN_TURNS, user_cards, artifacts, config)
"""The projections from which a `ChatState` is made."""


class _FoldedChat(NamedTuple):
    """A chat's state from its own rows, and the readings of its spans."""

    state: ChatState
    readings: list[Reading]


def hydrate_from_events(rows: Iterable[Row]) -> ChatState:
    """Fold `rows`, which are any slice of one chat, into the chat's whole state.

    Pass stored rows through `log.resolve` first, or the state has references in place of large values. Where no row
    names a `turnId`, a turn begins at each user message.
    """
    state, readings = _fold_chat(rows)
    conversation = Conversation(readings)
    state.messages = in_order(state.messages, list(map(_in_its_turn, conversation.messages())))
    state.tool_calls = in_order(state.tool_calls, list(map(_in_its_turn, conversation.tool_calls())))
    state.pending_tool_calls = _pending(state.tool_calls)
    return state


def hydrate_session(chats: Iterable[tuple[str, Iterable[Row]]]) -> ChatState:
    """Fold several chats, each given as its id and its rows, into one state. Their spans make one conversation.

    Each entry of its lists gains its `chatId`, and the sequence number counts the rows of all the chats.
    """
    joined = hydrate_from_events(())
    all_readings: list[Reading] = []
    places: dict[str, int] = {}
    for chat_id, rows in chats:
        places[chat_id] = len(places)
        state, readings = _fold_chat(rows)
        all_readings += readings
        joined.sequence_number += state.sequence_number
        joined.config |= state.config
        for name, entities in msgspec.structs.asdict(state).items():
            if isinstance(entities, list):
                getattr(joined, name).extend(entity | {"chatId": chat_id} for entity in entities)

    def place_of(state: State) -> tuple[int, int]:
        return places[state["chatId"]], state["sequenceNumber"]

    joined.tool_calls = _without_deferred(joined.tool_calls)
    conversation = Conversation(all_readings)
    said = [_in_its_turn(each) | {"chatId": each.chat_id} for each in conversation.messages()]
    called = [_in_its_turn(each) | {"chatId": each.chat_id} for each in conversation.tool_calls()]
    said, called = without_recorded(joined.messages, joined.tool_calls, said, called)
    joined.messages = list(merge(joined.messages, said, key=place_of))
    joined.tool_calls = list(merge(joined.tool_calls, called, key=place_of))
    joined.pending_tool_calls = _pending(joined.tool_calls)
    return joined


def _fold_chat(rows: Iterable[Row]) -> _FoldedChat:
    folds = {projection: Fold(projection) for projection in CHAT_STATE_PROJECTIONS}
    readers: dict[str, list[Fold]] = {}
    readings = []
    last = 0
    for row in rows:
        last = row.sequence_number or last
        if row.event_type in SPAN_TYPES:
            if row.sequence_number and (reading := reading_of(row)):
                readings.append(reading)
            continue
        if row.event_type not in readers:
            readers[row.event_type] = [fold for projection, fold in folds.items() if projection.reads(row.event_type)]
        for fold in readers[row.event_type]:
            fold.apply(row)
    in_turns = (entity.state for projection in _IN_TURNS for entity in folds[projection].entities.values())
    _assign_turns(folds[messages].result(), in_turns)
    results = {projection: fold.result() for projection, fold in folds.items()}
    state = ChatState(
        sequence_number=last,
        messages=results[messages],
        tool_calls=results[tool_calls],
        pending_tool_calls=[],
        pending_jobs=_pending(results[jobs]),
        completed_jobs=[job for job in results[jobs] if job["status"] != PENDING],
        interrupts=results[interrupts],
        subagents=results[subagents],
        exports=results[exports],
        user_cards=results[user_cards],
        artifacts=results[artifacts],
        config=results[config],
    )
    return _FoldedChat(state, readings)


def _without_deferred(calls: list[State]) -> list[State]:
    """Leave out each call that one run has left pending, and that a later run of the session has taken up."""

    def identity(call: State) -> tuple[str, str | None, str]:
        return call["toolCallId"], call["toolName"], to_json(call["args"])

    latest = {identity(call): call for call in calls}
    return [call for call in calls if call["status"] != PENDING or latest[identity(call)] is call]


def _pending(states: list[State]) -> list[State]:
    return [state for state in states if state["status"] == PENDING]


def _in_its_turn(found: Found) -> State:
    return found.state | {"turnId": found.turn_id}


def _assign_turns(all_messages: list[State], states: Iterable[State]) -> None:
    """Where no row names a turn, one begins at each user message and is named after it."""
    by_user = [message for message in all_messages if message["role"] == "user"]
    turns = sorted((message["sequenceNumber"], message["turnId"] or message["messageId"]) for message in by_user)
    starts = [start for start, _ in turns]
    for state in states:
        if state["turnId"] is None:
            turns_begun = bisect_right(starts, state["sequenceNumber"])
            if turns_begun:
                _, turn_id = turns[turns_begun - 1]
                state["turnId"] = turn_id
