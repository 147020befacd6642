"""The records of model calls in whole chats, and the keys by which a record finds those that may be its twins."""

import json
from collections.abc import Iterator
from hashlib import blake2b
from typing import Literal, NamedTuple

import msgspec

from turnlog.conversations.fields import text_at
from turnlog.conversations.pairing import is_random_id
from turnlog.conversations.spans.crewai import crew_total
from turnlog.conversations.usage import read_span_call
from turnlog.projections.cost.counting import CallCounter
from turnlog.projections.cost.disguise import disguised
from turnlog.projections.cost.kept import kept_link
from turnlog.projections.cost.twins import SpanCall, TokenPair, tokens_in
from turnlog.projections.fields import duration_ms
from turnlog.projections.traces.span_rows import call_in, end_us, view_of
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_FAILED
from turnlog.schemas.meanings.spans import SPAN
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.records.event import NO_CHAT
from turnlog.schemas.times import EARLIEST_US, LATEST_US

Place = tuple[str, int]
"""A record's chat id and its sequence number."""

KeyName = Literal["response", "tokens", "stream"]
"""A record has at most one key of each name."""

FAILURE_TOKENS = (-1, -1)
"""A failure has these in place of tokens. So the failures of one moment are twins, as calls with equal tokens are."""

_US_PER_S = 1_000_000
# Each of these is wider than the same window in `twins`.
_SAME_MOMENT_US = 5 * _US_PER_S
_SAME_MINUTE_US = 125 * _US_PER_S
_LONGEST_STREAM_US = 600 * _US_PER_S
_MAX_DURATION_MS = 1e12


class Record(msgspec.Struct, array_like=True, gc=False):
    """What one row says of a model call."""

    call: SpanCall
    """A recorded call has no payload here, and both begins and ends at its row's time."""
    is_span: bool
    has_failed: bool = False

    @property
    def place(self) -> Place:
        """Where its row is."""
        return self.call.chat_id or NO_CHAT, self.call.sequence_number

    def encoded(self) -> str:
        """Return it as text that Postgres can hold."""
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":"))

    @classmethod
    def decoded(cls, text: str) -> "Record":
        """Return the record that `encoded` has written."""
        return msgspec.convert(json.loads(text), cls)


class Search(NamedTuple):
    """The records that have a key, and that overlap a stretch of time."""

    name: KeyName
    key: int
    since_us: int
    until_us: int


def record_of(row: Row) -> Record:
    """Return the record of a recorded call, or of a kept one."""
    call = SpanCall(
        span_id="",
        start_us=row.created_at_us,
        end_us=row.created_at_us,
        scopes=(),
        is_root=False,
        response_id=disguised(text_at(row.payload, "responseId")) or None,
        tokens=tokens_in(row.payload),
        payload_json="",
        ends_a_stream=False,
        chat_id=row.chat_id,
        sequence_number=row.sequence_number,
    )
    return Record(call, is_span=False, has_failed=row.event_type == MODEL_FAILED)


def recorded_duration_ms(row: Row) -> float | None:
    """Return the duration that a recorded call states, if it is plausible."""
    stated = duration_ms(row)
    return float(stated) if stated is not None and 0 <= stated < _MAX_DURATION_MS else None


def records_of_spans(counter: CallCounter, spans: list[Row]) -> list[Record]:
    """Return the records in all of one chat's spans, whose offloaded values have been resolved."""
    failed = [row for row in spans if row.event_type == SPAN and view_of(row).has_failed]
    unbilled = [row for row in failed if view_of(row).calls_a_model and not call_in(row)]
    wrappers = {view_of(row).parent_id for row in unbilled}
    calls = counter.calls_of_spans(spans) + [_failure_in(row) for row in unbilled if row.id not in wrappers]
    failed_numbers = {row.sequence_number for row in failed}
    return [Record(call, is_span=True, has_failed=call.sequence_number in failed_numbers) for call in calls]


def crew_session(spans: list[Row]) -> str | None:
    """Return the session of a chat's spans if one has a crew's running total, on which the crew's next run depends."""
    if any(crew_total(view_of(row)) if row.event_type == SPAN else kept_link(row).crew_counter for row in spans):
        return next((row.session_id for row in spans if row.session_id), None)
    return None


def _failure_in(row: Row) -> SpanCall:
    """Return the call of a span that has failed without usage, and so costs nothing."""
    span = view_of(row)
    usage = dict(zip(("inputTokens", "outputTokens"), FAILURE_TOKENS, strict=True))
    call = {"model": read_span_call(span.attributes, None)["model"], "responseId": None, "response": {"usage": usage}}
    return SpanCall(
        span_id=row.id,
        start_us=row.created_at_us,
        end_us=end_us(row),
        scopes=(disguised(span.scope),),
        is_root=span.parent_id is None,
        response_id=None,
        tokens=FAILURE_TOKENS,
        payload_json=to_json(call),
        ends_a_stream=False,
        chat_id=row.chat_id,
        sequence_number=row.sequence_number,
    )


def compared_tokens(record: Record) -> TokenPair:
    """Return the tokens by which a record finds its twins."""
    if record.has_failed and not record.is_span and not any(record.call.tokens):
        return FAILURE_TOKENS
    return record.call.tokens


def keys_of(record: Record) -> dict[KeyName, int]:
    """Return the keys under which other records look for this one."""
    call = record.call
    keys: dict[KeyName, int] = {}
    if call.response_id:
        keys["response"] = _key(disguised(call.response_id), record.is_span)
    if any(tokens := compared_tokens(record)):
        keys["tokens"] = _key(tokens, record.is_span, bool(call.response_id))
    if _is_part_of_a_stream(record):
        keys["stream"] = _key(sorted(call.scopes), call.ends_a_stream)
    return keys


def searches_of(record: Record) -> Iterator[Search]:
    """Yield the searches that find every record which may be this one's twin, and few others."""
    call = record.call
    tokens = compared_tokens(record)

    def near(name: KeyName, key: int, margin_us: int) -> Search:
        return Search(name, key, call.start_us - margin_us, call.end_us + margin_us)

    # Two recorded calls are never twins.
    for is_span in (True, False) if record.is_span else (True,):
        if call.response_id:
            response_id = disguised(call.response_id)
            margin_us = LATEST_US - EARLIEST_US if is_random_id(response_id) else _SAME_MINUTE_US
            yield near("response", _key(response_id, is_span), margin_us)
        # Where both have an id, only the ids decide.
        for has_id in (False,) if call.response_id else (False, True):
            if any(tokens):
                yield near("tokens", _key(tokens, is_span, has_id), _SAME_MOMENT_US)
    if _is_part_of_a_stream(record):
        yield near("stream", _key(sorted(call.scopes), not call.ends_a_stream), _LONGEST_STREAM_US)


def _is_part_of_a_stream(record: Record) -> bool:
    return record.is_span and (record.call.ends_a_stream or not any(record.call.tokens))


def _key(*parts: object) -> int:
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest(), signed=True)
