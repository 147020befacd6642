"""A chat's whole state, from one pass over its rows."""

from bisect import bisect_right
from collections.abc import Iterable

import msgspec

from turnlog.projections.builtin.artifacts import artifacts
from turnlog.projections.builtin.chat import config, user_cards
from turnlog.projections.builtin.lifecycles import PENDING, exports, interrupts, jobs, subagents, tool_calls
from turnlog.projections.builtin.messages import messages
from turnlog.projections.definition import Fold
from turnlog.projections.fields import State
from turnlog.schemas import Row
from turnlog.schemas.spans import SPAN_MESSAGE_PREFIX


class ChatState(msgspec.Struct, rename="camel"):
    """Lists are in order of arrival."""

    sequence_number: int
    """Of the last row."""
    messages: list[State]
    tool_calls: list[State]
    pending_tool_calls: list[State]
    pending_jobs: list[State]
    completed_jobs: list[State]
    """Also those that failed or timed out."""
    interrupts: list[State]
    subagents: list[State]
    exports: list[State]
    user_cards: list[State]
    artifacts: list[State]
    config: State


_IN_TURNS = (messages, tool_calls, jobs, interrupts, subagents, exports)
CHAT_STATE_PROJECTIONS = (*_IN_TURNS, user_cards, artifacts, config)


def hydrate_from_events(rows: Iterable[Row]) -> ChatState:
    """For any slice of one chat's rows."""
    folds = {projection: Fold(projection) for projection in CHAT_STATE_PROJECTIONS}
    readers: dict[str, list[Fold]] = {}
    last = 0
    for row in rows:
        if row.event_type not in readers:
            readers[row.event_type] = [fold for projection, fold in folds.items() if projection.reads(row.event_type)]
        for fold in readers[row.event_type]:
            fold.apply(row)
        last = row.sequence_number or last
    _assign_turns(folds[messages].result(), (e.state for each in _IN_TURNS for e in folds[each].entities.values()))
    state = {projection: fold.result() for projection, fold in folds.items()}
    return ChatState(
        sequence_number=last,
        messages=state[messages],
        tool_calls=state[tool_calls],
        pending_tool_calls=[call for call in state[tool_calls] if call["status"] == PENDING],
        pending_jobs=[job for job in state[jobs] if job["status"] == PENDING],
        completed_jobs=[job for job in state[jobs] if job["status"] != PENDING],
        interrupts=state[interrupts],
        subagents=state[subagents],
        exports=state[exports],
        user_cards=state[user_cards],
        artifacts=state[artifacts],
        config=state[config],
    )


def join_states(states: Iterable[tuple[str, ChatState]]) -> ChatState:
    """The states of several chats as one, each entity with its `chatId`. Its sequence number counts all their rows."""
    joined, repeated = hydrate_from_events(()), set[str]()
    for chat_id, state in states:
        # Each trace of a conversation has the turns before it again.
        state.messages = [message for message in state.messages if message["messageId"] not in repeated]
        repeated |= {m["messageId"] for m in state.messages if m["messageId"].startswith(SPAN_MESSAGE_PREFIX)}
        joined.sequence_number += state.sequence_number
        joined.config |= state.config
        for name, entities in msgspec.structs.asdict(state).items():
            if isinstance(entities, list):
                getattr(joined, name).extend(entity | {"chatId": chat_id} for entity in entities)
    return joined


def _assign_turns(all_messages: list[State], states: Iterable[State]) -> None:
    """Where no row names a turn, one begins at each user message and is named after it."""
    turns = sorted((m["sequenceNumber"], m["turnId"] or m["messageId"]) for m in all_messages if m["role"] == "user")
    starts = [start for start, _ in turns]
    for state in states:
        if state["turnId"] is None and (place := bisect_right(starts, state["sequenceNumber"])):
            state["turnId"] = turns[place - 1][1]
