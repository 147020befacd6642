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


def hydrate_from_events(rows: Iterable[Row]) -> ChatState:
    """Fold `rows`, which are any slice of one chat, into the chat's whole state.

    Pass stored rows through `log.resolve` first, or the state has references in place of large values. Where no row
    names a `turnId`, a turn begins at each user message.
    """
    folds = {projection: Fold(projection) for projection in CHAT_STATE_PROJECTIONS}
    readers: dict[str, list[Fold]] = {}
    last = 0
    for row in rows:
        if row.event_type not in readers:
            readers[row.event_type] = [fold for projection, fold in folds.items() if projection.reads(row.event_type)]
        for fold in readers[row.event_type]:
            fold.apply(row)
        last = row.sequence_number or last
    in_turns = (entity.state for projection in _IN_TURNS for entity in folds[projection].entities.values())
    _assign_turns(folds[messages].result(), in_turns)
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
    """Join the states of several chats, each given with its chat's id, into one.

    Each entity gains its `chatId`, and the sequence number counts the rows of all the chats.
    """
    joined = hydrate_from_events(())
    repeated: set[str] = set()
    for chat_id, state in states:
        # Each trace of a conversation has the turns before it again.
        state.messages = [message for message in state.messages if message["messageId"] not in repeated]
        message_ids = [message["messageId"] for message in state.messages]
        repeated |= {message_id for message_id in message_ids if message_id.startswith(SPAN_MESSAGE_PREFIX)}
        joined.sequence_number += state.sequence_number
        joined.config |= state.config
        for name, entities in msgspec.structs.asdict(state).items():
            if isinstance(entities, list):
                getattr(joined, name).extend(entity | {"chatId": chat_id} for entity in entities)
    return joined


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
