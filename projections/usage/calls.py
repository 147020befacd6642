"""The calls that count among some records, in the form in which the usage index keeps them."""

import json
from collections.abc import Iterable, Iterator
from copy import copy
from operator import attrgetter
from typing import NamedTuple

from turnlog.conversations.fields import text_at
from turnlog.projections.cost.counting import CallCounter
from turnlog.projections.cost.report import billed_calls
from turnlog.projections.cost.twins import Unrecorded, without_twins
from turnlog.projections.cost.usage import ModelCall, Tokens
from turnlog.projections.usage.records import FAILURE_TOKENS, Place, Record, compared_tokens, recorded_duration_ms
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_FAILED
from turnlog.schemas.records.event import NO_CHAT
from turnlog.schemas.times import to_microseconds

_US_PER_MS = 1000
_NO_PART_OF_A_PRICE = ("step_path", "response_id", "consulted")


class CountedCall(NamedTuple):
    """A model call that counts."""

    place: Place
    part: int
    """It is 0, or else the number of a call to another model that the provider made for this one."""
    created_at_us: int
    priced_at_us: int
    billed: ModelCall | None
    """None for a call that has failed at no cost."""
    requested_model: str | None
    has_failed: bool
    duration_ms: float | None


def counted_in_row(row: Row) -> Iterator[CountedCall]:
    """Yield the calls of a recorded row. One that a fork has inherited has none."""
    has_failed = row.event_type == MODEL_FAILED and not row.payload.get("cancelled")
    return _counted(row, has_failed and "inheritedFrom" not in row.payload, recorded_duration_ms(row))


def counted_in_spans(counter: CallCounter, records: Iterable[Record]) -> Iterator[CountedCall]:
    """Yield the calls of the spans among the records, each once, but none that the agent has recorded itself."""
    ordered = sorted(records, key=attrgetter("place"))
    failed = {record.place for record in ordered if record.has_failed}
    spans = [copy(record.call) for record in ordered if record.is_span]
    unrecorded = Unrecorded(without_twins(spans))
    for record in ordered if spans else ():
        if not record.is_span:
            unrecorded.remove_twin(record.call.response_id, compared_tokens(record), record.call.end_us)
    for call in unrecorded.calls():
        row = counter.row_of(call)
        place = (call.chat_id or NO_CHAT, call.sequence_number)
        duration_ms = (call.end_us - call.start_us) / _US_PER_MS
        if call.tokens == FAILURE_TOKENS and place in failed:
            yield CountedCall(place, 0, call.start_us, call.start_us, None, _asked_for(row), True, duration_ms)
        else:
            yield from _counted(row, place in failed, duration_ms)


def _counted(row: Row, has_failed: bool, duration_ms: float | None) -> Iterator[CountedCall]:
    moment, calls = billed_calls(row)
    place = (row.chat_id or NO_CHAT, row.sequence_number)
    times = (row.created_at_us, to_microseconds(moment))
    if not calls and has_failed:
        yield CountedCall(place, 0, *times, None, _asked_for(row), has_failed, duration_ms)
    for part, call in enumerate(calls):
        # Neither a total nor an adviser's part has a duration of one call.
        own_ms = None if part or call.is_total else duration_ms
        yield CountedCall(place, part, *times, call, call.requested_model or call.model, has_failed, own_ms)


def _asked_for(row: Row) -> str | None:
    return text_at(row.payload, "model.requestedModelId") or text_at(row.payload, "model.modelId") or None


def terms_of(call: ModelCall) -> str:
    """Return all that a call's price depends on, as JSON. It leaves out the tokens where calls can be added up."""
    terms = {name: value for name, value in call._asdict().items() if name not in _NO_PART_OF_A_PRICE}
    terms["details"] = dict(call.details)
    if not call.details and call.calls == 1 and not call.is_total:
        del terms["tokens"]
    usual = ModelCall._field_defaults
    return json.dumps({name: value for name, value in terms.items() if usual.get(name, ...) != value})


def calls_on(terms: str, count: int, tokens: Tokens) -> list[ModelCall]:
    """Return what to price for so many calls that have the same `terms_of`, and these tokens in all."""
    fields = json.loads(terms)
    fields["notes"] = tuple(fields.get("notes", ()))
    if "tokens" in fields:
        return count * [ModelCall(step_path=None, **fields | {"tokens": Tokens(*fields["tokens"])})]
    return [ModelCall(step_path=None, tokens=tokens, calls=count, **fields)]
