"""Counting each model call once, across a tenant's rows and traces."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse, groupby
from operator import attrgetter

from turnlog.conversations.fields import text_at
from turnlog.projections.cost.crews import CrewTotal, has_other_calls, own_calls
from turnlog.projections.cost.kept import kept_link, without_resends
from turnlog.projections.cost.repeats import SpanLink, calls_in, link_of
from turnlog.projections.cost.twins import SpanCall, Unrecorded, without_twins
from turnlog.schemas import Row
from turnlog.schemas.meanings.run_events import MODEL_RESPONDED
from turnlog.schemas.meanings.spans import is_made_from_a_span
from turnlog.schemas.meanings.spend import KEPT_SPAN
from turnlog.schemas.payloads.json_text import to_json

PROCESS_ENDED = "ProcessEnded"
"""The cause of a call's failure that another process has written, since it found the call open."""

# A call's own end can come before such a failure only while the failure is on its way.
_RECENT_ENDS = 256


@dataclass
class _Trace:
    """The links of one chat's spans."""

    chat_id: str | None
    links: dict[str, SpanLink] = field(default_factory=dict)
    sequence_numbers: dict[str, int] = field(default_factory=dict)
    session_id: str | None = None

    def add(self, span: Row) -> None:
        self.links[span.id] = kept_link(span) if span.event_type == KEPT_SPAN else link_of(span)
        self.sequence_numbers[span.id] = span.sequence_number
        self.session_id = self.session_id or span.session_id

    def calls(self) -> list[SpanCall]:
        calls = calls_in(self.links)
        for call in calls:
            call.chat_id = self.chat_id
            call.sequence_number = self.sequence_numbers[call.span_id]
        return calls

    def crew_totals(self, calls: list[SpanCall]) -> Iterator[CrewTotal]:
        for call in calls:
            if counter := self.links[call.span_id].crew_counter:
                yield CrewTotal(counter, call.call, call)


@dataclass(frozen=True)
class CallCounter:
    """Finds the model calls in one tenant's rows, each once."""

    tenant_id: str
    resolve: Callable[[Row], Row]
    spans_of: Callable[[str], Iterable[Row]]
    """Gives all the spans of a chat."""
    session_chats: Callable[[str], Iterable[str]]

    def calls(self, spans: Iterable[Row], recorded: Iterable[Row]) -> Iterator[Row]:
        """Yield a row that `model_call` reads for each call, given spans, chat by chat, and rows of `RECORDED_TYPES`.

        The row of a span's call is made here, at the span's start.
        Kept rows stand among the others, in the places of those that were removed. A kept call is yielded as it is.
        """
        unrecorded = Unrecorded(without_twins(self.calls_of_spans(spans)))
        for row in own_records(recorded):
            # A run has recorded the provider's own response, so its record goes before a span's.
            unrecorded.remove_twin_of(row)
            yield row
        yield from map(self.row_of, unrecorded.calls())

    def calls_of_spans(self, spans: Iterable[Row]) -> list[SpanCall]:
        """Return each chat's calls once, given spans chat by chat. A call may still have a twin in another chat."""
        from_spans: list[SpanCall] = []
        crews: dict[str | None, list[CrewTotal]] = {}
        for chat_id, of_chat in groupby(spans, attrgetter("chat_id")):
            trace = self._trace(chat_id, of_chat)
            calls = trace.calls()
            from_spans += calls
            for total in trace.crew_totals(calls):
                crews.setdefault(trace.session_id, []).append(total)

        for session_id, totals in crews.items():
            self._correct(totals, session_id)
        return from_spans

    def _trace(self, chat_id: str | None, spans: Iterable[Row]) -> _Trace:
        trace = _Trace(chat_id)
        for span in without_resends(spans):
            trace.add(self.resolve(span))
        return trace

    def _correct(self, totals: list[CrewTotal], session_id: str | None) -> None:
        """Cut a session's totals down to their own calls. A crew's run before may be in a chat that was not read."""
        others = list(totals)
        if session_id and any(has_other_calls(total.counter) for total in totals):
            read = {total.record.chat_id for total in totals}
            for chat_id in set(self.session_chats(session_id)) - read:
                trace = self._trace(chat_id, self.spans_of(chat_id))
                others += trace.crew_totals(trace.calls())
        for total in totals:
            total.record.payload_json = to_json(own_calls(total, others))

    def row_of(self, call: SpanCall) -> Row:
        """Return the row that stands for a span's call."""
        return Row(
            tenant_id=self.tenant_id,
            chat_id=call.chat_id,
            sequence_number=call.sequence_number,
            prev_hash=b"",
            row_hash=b"",
            id=call.span_id,
            event_type=MODEL_RESPONDED,
            created_at_us=call.start_us,
            severity="info",
            actor_type="system",
            payload_json=call.payload_json,
        )


def own_records(recorded: Iterable[Row]) -> Iterator[Row]:
    """Yield those rows of `RECORDED_TYPES`, given chat by chat, that repeat neither a span nor another row."""
    return filterfalse(is_made_from_a_span, _without_mistaken_failures(without_resends(recorded)))


def is_failure_of_ended_process(row: Row) -> bool:
    """Tell whether a recorded or a kept call is a `PROCESS_ENDED` failure."""
    return row.event_type != MODEL_RESPONDED and text_at(row.payload, "error.causeCode") == PROCESS_ENDED


def _without_mistaken_failures(recorded: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows, but no `PROCESS_ENDED` failure of a call whose process lived to write its end."""
    for _, of_chat in groupby(recorded, attrgetter("chat_id")):
        failures: dict[str, Row] = {}
        recent_ends: deque[str] = deque(maxlen=_RECENT_ENDS)
        for row in of_chat:
            call_id = text_at(row.payload, "callId")
            if call_id and is_failure_of_ended_process(row):
                if call_id not in recent_ends:
                    failures[call_id] = row
            else:
                failures.pop(call_id, None)
                recent_ends.append(call_id)
                yield row
        yield from failures.values()
