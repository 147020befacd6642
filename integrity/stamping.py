"""Stamping, as a pure function of the chats' heads, the events already known and a batch."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec

from turnlog.integrity.chain import GENESIS_HASH, row_hash
from turnlog.schemas.records.event import NO_CHAT, Chat, Event, EventKey, is_resend
from turnlog.schemas.records.removal import ERASED, TOMBSTONES, RemovalRequest
from turnlog.schemas.records.row import RowRecord


class Head(msgspec.Struct, frozen=True, gc=False):
    """A chat's last row, and the greatest id of all its rows."""

    sequence_number: int = 0
    row_hash: bytes = GENESIS_HASH
    greatest_id: str = ""
    is_closed: bool = False


Verdict = RowRecord | Literal["duplicate", "conflict", "closed", "void"]
"""A void request to remove a chat changes nothing."""


class Stamping(NamedTuple):
    verdicts: list[Verdict]
    """One for each event, in order."""
    heads: dict[Chat, Head]
    """Of the chats that gained rows."""
    added: dict[EventKey, Event]


def closes(event: Event) -> bool:
    return event.event_type == ERASED and event.chat_id != NO_CHAT


def stamp(heads: Mapping[Chat, Head], known: Mapping[EventKey, Event], events: Iterable[Event]) -> Stamping:
    """`heads` must cover the events' chats, and `known` every earlier event that has one of their ids."""
    verdicts, moved, added = stamping = Stamping([], {}, {})
    for event in events:
        key = event.tenant_id, event.chat_id, event.id
        chat = key[:2]
        head = moved.get(chat) or heads[chat]
        earlier = known.get(key) or added.get(key)
        if event.event_type in TOMBSTONES:
            request = RemovalRequest.parse(event.payload_json)
            if earlier or head.is_closed or request.only_if_last not in (None, head.sequence_number):
                verdicts.append("void")
                continue
            event = msgspec.structs.replace(event, payload_json=request.tombstone_json(head.sequence_number))
        elif head.is_closed or earlier:
            verdicts.append(
                "closed" if head.is_closed else "duplicate" if earlier and is_resend(event, earlier) else "conflict"
            )
            continue
        if event.chat_id == NO_CHAT:
            row = RowRecord(0, b"", b"", event)
        else:
            number = head.sequence_number + 1
            row = RowRecord(number, head.row_hash, row_hash(head.row_hash, number, event), event)
        greatest_id = event.id if event.id > head.greatest_id else head.greatest_id
        moved[chat] = Head(row.sequence_number, row.row_hash, greatest_id, closes(event))
        added[key] = event
        verdicts.append(row)
    return stamping
