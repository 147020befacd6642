"""What one span or log record adds to a conversation."""

import msgspec

from turnlog.conversations.fields import find, text_at
from turnlog.conversations.shape import Message
from turnlog.conversations.spans import SpanView
from turnlog.conversations.spans.exchanges import closing_messages, exchange_of_log_record, exchange_of_span
from turnlog.conversations.spans.tool_runs import ToolRun, tool_run_of
from turnlog.projections.traces.span_rows import call_in, end_us, once_per_row, view_of
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import LOG_RECORD


class Reading(msgspec.Struct, rename="camel", omit_defaults=True):
    """The messages or the tool's run in one row, with the facts that place them in their trace."""

    chat_id: str
    sequence_number: int
    span_id: str
    start_us: int
    end_us: int
    parent_span_id: str | None = None
    prompt: list[Message] = []
    answer: list[Message] = []
    tool_run: ToolRun | None = None
    response_id: str | None = None
    scope: str = ""
    """The name of the instrumentation."""
    is_agent: bool = False
    """An agent's span only repeats the messages of the calls within it, if those are recorded."""
    is_log_record: bool = False
    """A log record has some or all of the messages of the span `span_id`."""
    continues: bool = False
    """The provider keeps the history, so nothing in the prompt is a repeat."""


@once_per_row
def reading_of(row: Row) -> Reading | None:
    """Return the reading of an `otel.span` or `otel.log` row, or None if it adds nothing to a conversation."""
    reading = Reading(row.chat_id or "", row.sequence_number, row.id, row.created_at_us, end_us(row))
    if row.event_type == LOG_RECORD:
        reading.span_id = text_at(row.payload, "spanId")
        reading.is_log_record = True
        reading.prompt, reading.answer = exchange_of_log_record(row.payload)
        return reading if reading.prompt or reading.answer else None

    span = view_of(row)
    reading.parent_span_id = span.parent_id
    if closing := closing_messages(span):
        reading.prompt = closing
        reading.start_us = reading.end_us
        return reading
    reading.tool_run = tool_run_of(span)
    reading.prompt, reading.answer = exchange_of_span(span)
    # A model's span without messages is kept too, because log records may bring them.
    if not (reading.tool_run or reading.prompt or reading.answer or span.calls_a_model):
        return None
    reading.scope = span.scope
    reading.is_agent = span.is_agent
    reading.response_id = text_at(call_in(row), "responseId") or None
    reading.continues = _continues(span)
    return reading


def _continues(span: SpanView) -> bool:
    return span.calls_a_model and bool(find(span.output, "previous_response_id", "conversation.id"))
