"""Turning a file into events, whatever kinds of record it holds.

`json_stream.py` splits the file into records, and `_events_of` hands each record to the first importer that
recognises it. A record that none recognises is read as a single event, by `json_events.py`.

To add a new kind of record:

1. Write a module beside this one with two functions, as `transcripts.py` has. One recognises the record by its shape,
   and must not claim a plain event that happens to have the same fields. The other yields the record's events. If a
   record depends on those before it, write a class that lives as long as the file, as `agui.py` does.
2. Make each event with `new_event`, which checks it. Derive its id from the record with `derive_id`, never from a
   clock or a line number, so that ingesting the file again, or after it has grown, stores nothing twice.
   `Occurrences` tells identical records apart. Honour the tenant and the chat in `ImportOptions`.
3. Raise `InvalidEventError` to refuse the rest of the record, or yield one to refuse a part and go on.
4. Add a branch to `_events_of`, tests to `tests/unit/producers/test_importers.py`, and the format
   to `docs/writing.md`.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

from turnlog.producers.importers.agui import AguiStream
from turnlog.producers.importers.json_events import event_from_json
from turnlog.producers.importers.json_stream import BadRecord, records_in
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.producers.importers.options import ImportOptions
from turnlog.producers.importers.otlp import events_by_span, export_request_in
from turnlog.producers.importers.transcripts import events_from_transcript, is_transcript
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.records.event import DEFAULT_TENANT


def read_events(file: BinaryIO, options: ImportOptions) -> Iterator[tuple[int, Event] | BadRecord]:
    """Read the events in `file`, which is open in binary mode and holds JSON in UTF-8.

    It streams the file, and yields each event in a pair after the number of the line on which its record starts.
    `options` can override the events' tenant and chat. Bad input does not raise: a record, or a part of one, that
    cannot become an event is yielded as a `BadRecord`, and reading goes on.
    """
    with closing(Occurrences()) as occurrences:
        agui = AguiStream(options, occurrences)
        for record in records_in(file):
            if isinstance(record, BadRecord):
                yield record
                continue
            for item in _events_of(record.value, options, occurrences, agui):
                if isinstance(item, Event):
                    yield record.line, item
                else:
                    yield BadRecord(record.line, str(item))


def _events_of(
    value: Any, options: ImportOptions, occurrences: Occurrences, agui: AguiStream
) -> Iterator[Event | InvalidEventError]:
    try:
        if not isinstance(value, dict):
            raise InvalidEventError("a record must be a JSON object")
        if is_transcript(value):
            yield from events_from_transcript(value, options, occurrences)
        elif request := export_request_in(value):
            yield from _events_of_traces(request, options)
        elif agui.recognises(value):
            yield from agui.events(value)
        else:
            yield event_from_json(value, options, occurrences.id_for)
    except InvalidEventError as error:
        yield error


def _events_of_traces(request: dict[str, Any], options: ImportOptions) -> Iterator[Event | InvalidEventError]:
    tenant_id = options.tenant_id or DEFAULT_TENANT
    for outcome in events_by_span(request, tenant_id, options.chat_id):
        if isinstance(outcome, InvalidEventError):
            yield outcome
        else:
            yield from outcome
