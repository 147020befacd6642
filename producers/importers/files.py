"""Turning a file into events, whatever kinds of record it holds."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

from turnlog.producers.importers.agui import AguiStream
from turnlog.producers.importers.json_events import ImportOptions, event_from_json
from turnlog.producers.importers.json_stream import BadRecord, records_in
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.producers.importers.otlp import events_by_span, export_request_in
from turnlog.producers.importers.transcripts import events_from_transcript, is_transcript
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.records.event import DEFAULT_TENANT

__all__ = ["BadRecord", "read_events"]


def read_events(file: BinaryIO, options: ImportOptions) -> Iterator[tuple[int, Event] | BadRecord]:
    """Each event with the line on which its record starts, and each bad record with its cause."""
    with closing(Occurrences()) as occurrences:
        agui = AguiStream(options, occurrences)
        for record in records_in(file):
            if isinstance(record, BadRecord):
                yield record
                continue
            for item in _events_of(record.value, options, occurrences, agui):
                yield (record.line, item) if isinstance(item, Event) else BadRecord(record.line, str(item))


def _events_of(
    value: Any, options: ImportOptions, occurrences: Occurrences, agui: AguiStream
) -> Iterator[Event | InvalidEventError]:
    try:
        if isinstance(value, dict) and is_transcript(value):
            yield from events_from_transcript(value, options, occurrences)
        elif isinstance(value, dict) and (request := export_request_in(value)):
            yield from _events_of_traces(request, options)
        elif isinstance(value, dict) and agui.recognises(value):
            yield from agui.events(value)
        else:
            yield event_from_json(value, options, occurrences.id_for)
    except InvalidEventError as error:
        yield error


def _events_of_traces(request: dict[str, Any], options: ImportOptions) -> Iterator[Event | InvalidEventError]:
    for events in events_by_span(request, options.tenant_id or DEFAULT_TENANT, options.chat_id):
        yield from [events] if isinstance(events, InvalidEventError) else events
