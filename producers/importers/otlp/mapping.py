"""Turning a span into events.

They depend on no other span, since spans arrive in any order and at any server. What only all the spans together
show, such as the conversation, is read from the stored spans by `projections/traces/`.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from turnlog.conversations.spans import SpanView, session_in
from turnlog.conversations.spans.calls import call_of
from turnlog.conversations.spans.labels import labels_in
from turnlog.conversations.spans.tool_runs import ToolRun, tool_run_of
from turnlog.producers.importers.otlp.spans import Json, Span
from turnlog.schemas import Event
from turnlog.schemas.limits import OFFLOAD_ABOVE_BYTES
from turnlog.schemas.meanings.run_events import MODEL_RESPONDED
from turnlog.schemas.meanings.spans import SPAN, id_made_from
from turnlog.schemas.payloads.json_text import capture, size_in_bytes
from turnlog.schemas.records.event import is_id, new_event
from turnlog.schemas.times import now_us

_NS_PER_US = 1000
_US_PER_MS = 1000
# A span with an absurd end is still stored: its duration is cut to one that an event can hold.
_MAX_DURATION_MS = 1e11
_JSON_NAMES = [field.encode_name for field in msgspec.structs.fields(Span)]
_OPTIONAL_NAMES = [field.encode_name for field in msgspec.structs.fields(Span) if not field.required]


def events_of_span(span: Span, tenant_id: str, chat_id: str | None = None) -> list[Event]:
    """Return the events of a span. They belong to `tenant_id`, and their chat is the trace unless `chat_id` is given.

    It raises `InvalidEventError` if the span cannot be stored.
    """
    return list(_SpanMapping(span, tenant_id, chat_id).events())


class _SpanMapping:
    """What all the events of one span share."""

    def __init__(self, span: Span, tenant_id: str, chat_id: str | None) -> None:
        self._span = span
        self._tenant_id = tenant_id
        self._chat_id = chat_id or span.trace_id
        self._start_us = span.start_time_unix_nano // _NS_PER_US
        if self._start_us == 0:
            self._start_us = now_us()
        self._end_us = max(self._start_us, span.end_time_unix_nano // _NS_PER_US)
        self._duration_ms = min((self._end_us - self._start_us) / _US_PER_MS, _MAX_DURATION_MS)
        session_id = session_in(span.attributes, span.resource)
        self._session_id = session_id if is_id(session_id) else None

    def events(self) -> Iterator[Event]:
        """Yield the event that keeps the span whole, and then those of its tool's run or its model call."""
        fields = _fields_of(self._span)
        view = SpanView(fields)
        call = call_of(view)
        yield self._whole_span(_summary(view, call) | fields)
        if run := tool_run_of(view):
            yield from self._tool_run(run)
        # Release 0.1.0 added no event to other spans, and a span that it stored must add none when it comes again.
        elif call and view.follows_a_convention:
            payload = {"callId": self._span.span_id, "spanId": self._span.span_id} | call
            yield self._added(MODEL_RESPONDED, self._end_us, payload, duration_ms=self._duration_ms)

    def _whole_span(self, payload: Json) -> Event:
        severity = "error" if self._span.has_failed else None
        payload_json = capture(payload)
        may_be_offloaded = size_in_bytes(payload_json) > OFFLOAD_ABOVE_BYTES
        # The chat's summary cannot read the labels in offloaded attributes.
        if may_be_offloaded and (labels := labels_in(self._span.attributes, self._span.resource)):
            payload_json = capture({"labels": labels} | payload)
        return self._event(
            self._span.span_id, SPAN, self._start_us, payload_json, duration_ms=self._duration_ms, severity=severity
        )

    def _tool_run(self, run: ToolRun) -> Iterator[Event]:
        call_id = run.call_id if is_id(run.call_id) else self._span.span_id
        start = {"toolName": run.tool_name, "args": run.args}
        yield self._added("tool.started", self._start_us, start, tool_call_id=call_id)
        if self._span.has_failed:
            end_type = "tool.failed"
            end = {"toolName": run.tool_name, "error": run.error}
        else:
            end_type = "tool.completed"
            end = {"toolName": run.tool_name, "result": run.result}
        yield self._added(end_type, self._end_us, end, duration_ms=self._duration_ms, tool_call_id=call_id)

    def _added(self, event_type: str, at_us: int, payload: Json, **optional: Any) -> Event:
        event_id = id_made_from(self._span.span_id, event_type)
        return self._event(event_id, event_type, at_us, capture(payload), **optional)

    def _event(self, event_id: str, event_type: str, at_us: int, payload_json: str, **optional: Any) -> Event:
        optional["session_id"] = self._session_id
        return new_event(self._tenant_id, self._chat_id, event_id, event_type, at_us, payload_json, optional)


def _fields_of(span: Span) -> Json:
    """Return the span as JSON. A field that has a default is left out unless it is set."""
    fields = dict(zip(_JSON_NAMES, msgspec.structs.astuple(span), strict=True))
    for name in _OPTIONAL_NAMES:
        if not fields[name]:
            del fields[name]
    return fields


def _summary(view: SpanView, call: Json | None) -> Json:
    """Return the fields that say what a span is without its attributes, which may be offloaded."""
    if call is None:
        return {"role": "tool" if view.runs_a_tool else None, "usage": None}
    return {
        "role": "model",
        "usage": call["response"]["usage"],
        "model": call["model"],
        "responseId": call["responseId"],
        "totalOf": call.get("totalOf"),
    }
