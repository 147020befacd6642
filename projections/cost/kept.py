"""What stays of a removed row so that the bill does not change, and how it is read again.

A *kept row* stands for one span or one recorded call. It holds what the counting and the price depend on, and no
text of a user. Calls are still counted on each read, since a twin may be in another chat, or be stored later.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from operator import attrgetter

import msgspec

from turnlog.conversations.fields import Json, text_at
from turnlog.projections.cost.disguise import disguised_event_id
from turnlog.projections.cost.repeats import SpanLink
from turnlog.projections.cost.usage import ModelCall, Tokens
from turnlog.schemas import Row
from turnlog.schemas.meanings.spend import KEPT_TYPES
from turnlog.schemas.records.event import written_digest
from turnlog.schemas.times import to_datetime

_DIGEST_DIGITS = 16


def kept_link(row: Row) -> SpanLink:
    """Return the link that a kept span holds."""
    return msgspec.convert(row.payload["link"], SpanLink)


def kept_calls(row: Row) -> tuple[datetime, list[ModelCall]]:
    """Return the time of a kept call, and the call followed by those that it consulted. If it was free, it has none."""
    return to_datetime(row.payload["atUs"]), [_call_of(fields) for fields in row.payload["calls"]]


def _call_of(fields: Json) -> ModelCall:
    call = ModelCall(step_path=None, **fields)
    return call._replace(tokens=Tokens(*call.tokens), notes=tuple(call.notes))


def digest_of(row: Row) -> str:
    """Return the digest of the payload as it was written, by which a resend of a removed row is recognised."""
    if row.event_type in KEPT_TYPES:
        return text_at(row.payload, "digest")
    return written_digest(row.to_event())[:_DIGEST_DIGITS]


def without_resends(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield rows that come chat by chat, but each event once. The log stores a resend of an expired row anew."""
    for chat_id, of_chat in groupby(rows, attrgetter("chat_id")):
        digests: dict[str, set[str]] = {}
        for row in of_chat:
            # A chat's kept rows come before its others, but rows without a chat come in no such order.
            may_come_again = row.event_type in KEPT_TYPES or chat_id is None
            if not digests and not may_come_again:
                yield row
                continue
            event_id = disguised_event_id(row.id)
            if event_id in digests and digest_of(row) in digests[event_id]:
                continue
            if may_come_again:
                digests.setdefault(event_id, set()).add(digest_of(row))
            yield row
