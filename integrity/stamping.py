"""Stamping turns events into rows: it drops resends, numbers the other events and links them into their chats' chains.

It is a pure function of the chats' heads, the events already known and a batch. The stamper and the in-memory log
both call it, and do the reading and writing around it.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec

from turnlog.integrity.chain import GENESIS_HASH, row_hash
from turnlog.schemas import InvalidEventError
from turnlog.schemas.records.conditions import CONDITIONS, EXPECTED_SEQUENCE, FENCED_BY
from turnlog.schemas.records.dead_letter import CHAT_ERASED, conflict
from turnlog.schemas.records.event import NO_CHAT, Chat, Event, EventKey
from turnlog.schemas.records.removal import ERASED, TOMBSTONES, Part, RemovalRequest, part_in
from turnlog.schemas.records.resends import Earlier, Fingerprint, fingerprint_of, is_copy, is_resend
from turnlog.schemas.records.row import RowRecord


class Head(msgspec.Struct, frozen=True, gc=False):
    """A head holds what stamping must know about a chat to add its next row. `Head()` stands for an empty chat."""

    sequence_number: int = 0
    """The number of the chat's last row."""
    row_hash: bytes = GENESIS_HASH
    """The hash of the chat's last row, to which the next row links."""
    greatest_id: str = ""
    """No row of the chat has a greater id, so an event with a greater one is new and needs no look-up."""
    is_closed: bool = False
    """A closed chat has been erased, and takes no more events."""


Verdict = RowRecord | Literal["duplicate", "conflict", "closed", "void", "overtaken", "fenced"]
"""A verdict is the row that an event became, or the reason why it became none.

- "duplicate": the chat already has an event with this id, type and payload.
- "conflict": the chat already has an event with this id, but with another type or payload.
- "closed": the chat has been erased.
- "void": the event is a request to remove the chat, and the request no longer applies.
- "overtaken": the chat's head is not the event's `expected_sequence`.
- "fenced": the chat has the event that this one is `fenced_by`.
"""


class Stamping(NamedTuple):
    """A stamping is the result of `stamp`: what became of each event, and what the next batch must know."""

    verdicts: list[Verdict]
    """There is one verdict for each event, in the order of the events."""
    heads: dict[Chat, Head]
    """The new heads of the chats that gained rows."""
    added: dict[EventKey, Event]
    """The events that became rows. A removal request appears as its tombstone, without the rows that expire."""


def stamp(heads: Mapping[Chat, Head], known: Mapping[EventKey, Earlier], events: Iterable[Event]) -> Stamping:
    """Decide what becomes of each event of a batch, in order.

    `heads` must have the head of every chat in the batch. `known` must have every earlier event whose key comes again
    in the batch, or that an event of the batch is fenced by. Neither is updated here, so a caller that fails to store
    the result can simply drop it.

    Only an event that becomes a row uses up a sequence number, so a chat's numbers have no gaps.
    Raises InvalidEventError if a removal request has a payload that `RemovalRequest.parse` refuses.
    """
    verdicts: list[Verdict] = []
    new_heads: dict[Chat, Head] = {}
    added: dict[EventKey, Event] = {}
    # For a chat that has expired in this batch, only the events since then count.
    expired: dict[Chat, dict[EventKey, Event]] = {}
    fingerprints: dict[int, Fingerprint] = {}

    # This loop runs for every event, so the look-ups are written out, and `Head` is built by position.
    for event in events:
        chat = (event.tenant_id, event.chat_id)
        head = new_heads.get(chat)
        if head is None:
            head = heads[chat]

        key = (event.tenant_id, event.chat_id, event.id)
        since_expiry = expired.get(chat) if expired else None
        greatest_id = head.greatest_id
        if event.id > greatest_id:
            greatest_id = event.id
            earlier = None
        elif since_expiry is None:
            earlier = known.get(key) or added.get(key)
        else:
            earlier = since_expiry.get(key)

        is_closed = False
        if event.event_type in TOMBSTONES:
            request = RemovalRequest.parse(event.payload_json)
            if _is_void(request, head, earlier):
                verdicts.append("void")
                continue
            event = _as_tombstone(event, request, head)
            is_closed = closes(event)
            if frees_ids(event):
                expired[chat] = {}
            elif freed := keys_freed_by(event):
                known = {each: known[each] for each in known.keys() - freed}
                for each in freed:
                    added.pop(each, None)
                    expired.get(chat, {}).pop(each, None)
        elif head.is_closed:
            verdicts.append("closed")
            continue
        elif earlier is not None:
            verdicts.append(_verdict_on_repeated_id(event, earlier, fingerprints))
            continue

        # A resend of an event that was stored is a duplicate, so the conditions come after the id.
        attributes = event.attributes
        if attributes and (EXPECTED_SEQUENCE in attributes or FENCED_BY in attributes):
            refusal = _unmet_condition(event, head, (known, added) if since_expiry is None else (since_expiry,))
            if refusal:
                verdicts.append(refusal)
                continue
            event = _without_conditions(event)

        row = _row_after(head, event)
        new_heads[chat] = Head(row.sequence_number, row.row_hash, greatest_id, is_closed)
        added[key] = event
        if expired and chat in expired:
            expired[chat][key] = event
        verdicts.append(row)

    if expired:
        added = {key: event for key, event in added.items() if (event.tenant_id, event.chat_id) not in expired}
        for events_since in expired.values():
            added |= events_since
    return Stamping(verdicts, new_heads, added)


def stamp_alone(event: Event) -> RowRecord:
    """Return the row that the event would be as the first of its chat, whatever its conditions say.

    If this raises, the cause lies in the event, and not in what the caller knows of the log.
    """
    if event.event_type in TOMBSTONES:
        event = _as_tombstone(event, RemovalRequest.parse(event.payload_json), Head())
    return _row_after(Head(), _without_conditions(event))


def rejection_of(verdict: Verdict, event: Event) -> InvalidEventError | None:
    """Return the error for the dead letter that an event with this verdict becomes, or None if it becomes none."""
    if verdict == "closed":
        return InvalidEventError(CHAT_ERASED, "chat_erased")
    if verdict == "conflict":
        return conflict(event)
    if verdict == "overtaken":
        reason = f"the chat's last row was not row {event.attributes[EXPECTED_SEQUENCE]}, as expected_sequence asked"
        return InvalidEventError(reason, "sequence_conflict")
    if verdict == "fenced":
        return InvalidEventError(f"the chat has the event {event.attributes[FENCED_BY]!r}, which fences it", "fenced")
    return None


def closes(event: Event) -> bool:
    """Tell whether the event closes its chat for good.

    Only an erasure does. A tenant whose events without a chat were erased can go on writing such events.
    """
    return event.event_type == ERASED and event.chat_id != NO_CHAT


def frees_ids(event: Event) -> bool:
    """Tell whether the event is a tombstone that empties its chat and leaves it open, so that ids can come again."""
    return event.event_type in TOMBSTONES and not closes(event) and part_of(event) is None


def keys_freed_by(event: Event) -> set[EventKey]:
    """Return the keys that can come again, if the event is a tombstone that lists the events which it removes."""
    part = part_of(event)
    return {(event.tenant_id, NO_CHAT, event_id) for event_id in part.event_ids} if part else set()


def part_of(tombstone: Event) -> Part | None:
    """Return the part of the events without a chat that a tombstone removes, or None if it removes a whole chat."""
    may_be_partial = tombstone.chat_id == NO_CHAT and tombstone.event_type == ERASED
    return part_in(tombstone.payload_json) if may_be_partial else None


def _unmet_condition(event: Event, head: Head, earlier: Iterable[Container[object]]) -> Verdict | None:
    expected = event.attributes.get(EXPECTED_SEQUENCE)
    if expected is not None and int(expected) != head.sequence_number:
        return "overtaken"
    fence_key = (event.tenant_id, event.chat_id, event.attributes.get(FENCED_BY))
    if any(fence_key in keys for keys in earlier):
        return "fenced"
    return None


def _without_conditions(event: Event) -> Event:
    attributes = {name: value for name, value in event.attributes.items() if name not in CONDITIONS}
    return msgspec.structs.replace(event, attributes=attributes)


def _is_void(request: RemovalRequest, head: Head, earlier: Earlier | None) -> bool:
    """Tell whether a request to remove a chat no longer applies."""
    if earlier is not None:  # The request is a resend, or its id is taken.
        return True
    if head.is_closed:  # Nothing is left to remove.
        return True
    if request.only_if_last is None:  # The request is unconditional.
        return False
    # A chat that has gained a row since it was found idle must not expire.
    return request.only_if_last != head.sequence_number


def _as_tombstone(event: Event, request: RemovalRequest, head: Head) -> Event:
    """Replace a request's payload with its tombstone's, which says who removed how many rows."""
    payload_json = request.tombstone_json(head.sequence_number)
    return msgspec.structs.replace(event, payload_json=payload_json)


def _verdict_on_repeated_id(event: Event, earlier: Earlier, fingerprints: dict[int, Fingerprint]) -> Verdict:
    """Tell a harmless resend from a different event that has the same id.

    `fingerprints` remembers the earlier events by identity, so that a batch parses each of them once at most.
    """
    if is_copy(event, earlier):
        return "duplicate"
    if isinstance(earlier, Event):
        if id(earlier) not in fingerprints:
            fingerprints[id(earlier)] = fingerprint_of(earlier)
        earlier = fingerprints[id(earlier)]
    if is_resend(event, earlier):
        return "duplicate"
    return "conflict"


def _row_after(head: Head, event: Event) -> RowRecord:
    """Make the row that follows the head: it has the next number, and links to the head's hash."""
    if event.chat_id == NO_CHAT:
        # An event without a chat is in no chain, so it has neither a number nor hashes.
        return RowRecord(0, b"", b"", event)
    sequence_number = head.sequence_number + 1
    prev_hash = head.row_hash
    own_hash = row_hash(prev_hash, sequence_number, event)
    return RowRecord(sequence_number, prev_hash, own_hash, event)


def through_first_tombstones(rows: Iterable[RowRecord]) -> Iterator[RowRecord]:
    """Yield the rows, except for those whose ids a tombstone earlier in `rows` has freed."""
    emptied: set[Chat] = set()
    freed: set[EventKey] = set()
    for row in rows:
        event = row.event
        chat = (event.tenant_id, event.chat_id)
        if chat not in emptied and event.key not in freed:
            yield row
        if frees_ids(event):
            emptied.add(chat)
        freed |= keys_freed_by(event)
