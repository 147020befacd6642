"""Turning a file into events, whatever kinds of record it holds.

`json_stream.py` splits the file into records, and `formats.py` refuses a file that is in no known format. `_events_of`
hands each record to the first importer that recognises it.
A record that none recognises is read as a single event, by `json_events.py`.

To add a new kind of record:

1. Write a module beside this one with two functions, as `transcripts` has. One recognises the record by its shape,
   and must not claim a plain event that happens to have the same fields. The other yields the record's events. If a
   record depends on those before it, write a class that lives as long as the file, as `agui` does.
2. Make each event with `new_event`, which checks it. Derive its id from the record with `derive_id`, never from a
   clock or a line number, so that ingesting the file again, or after it has grown, stores nothing twice.
   `Occurrences` tells identical records apart. Honour the tenant and the chat in `ImportOptions`.
3. Raise `InvalidEventError` to refuse the rest of the record, or yield one to refuse a part and go on.
4. Add a branch to `_events_of` and to `_is_known`, tests to `tests/unit/producers/test_importers.py`, and the format
   to the message in `formats.py` and to `docs/writing.md`.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO, cast

from turnlog.producers.importers.agui import AguiStream
from turnlog.producers.importers.formats import first_bytes, records_if_known
from turnlog.producers.importers.json_events import NOT_AN_OBJECT, event_from_json
from turnlog.producers.importers.json_stream import BadRecord, Record
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.producers.importers.options import ImportOptions
from turnlog.producers.importers.otlp import events_by_span, export_request_in
from turnlog.producers.importers.otlp.logs import ApplicationLogError
from turnlog.producers.importers.timestamps import OtherTimes
from turnlog.producers.importers.transcripts import (
    MessageLines,
    events_from_transcript,
    is_transcript,
    starts_message_lines,
)
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.records.event import DEFAULT_TENANT

# A pipe may show only the first byte at first.
_GZIP_STARTS = (b"\x1f\x8b", b"\x1f")


def read_events(file: BinaryIO, options: ImportOptions) -> Iterator[tuple[int, Event] | BadRecord]:
    """Read the events in `file`, which is open in binary mode and holds JSON in UTF-8, plain or gzipped.

    It streams the file, and yields each event in a pair after the number of the line on which its record starts.
    `options` can override the events' tenant and chat. Bad input does not raise: a record, or a part of one, that
    cannot become an event is yielded as a `BadRecord`, and reading goes on. A file in no known format gives just one.
    """
    if first_bytes(file)[:2] in _GZIP_STARTS:
        file = cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb"))
    last_line = 0
    with closing(Occurrences()) as occurrences, closing(MessageLines(options, occurrences)) as message_lines:
        try:
            for line, item in _FileReader(options, occurrences, message_lines).read(file):
                last_line = line
                yield (line, item) if isinstance(item, Event) else BadRecord(line, str(item))
        except EOFError:
            yield BadRecord(last_line + 1, "the gzip file is cut off, so the rest is missing")
        except (gzip.BadGzipFile, zlib.error) as error:
            yield BadRecord(last_line + 1, f"the gzip file is damaged, so the rest is missing: {error}")


class _FileReader:
    """Holds the importers that remember something from one record of a file to the next."""

    def __init__(self, options: ImportOptions, occurrences: Occurrences, message_lines: MessageLines) -> None:
        self._options = options
        self._occurrences = occurrences
        self._agui = AguiStream(options, occurrences)
        self._message_lines = message_lines
        self._other_times = OtherTimes(options)
        self._has_refused_logs = False

    def read(self, file: BinaryIO) -> Iterator[tuple[int, Event | InvalidEventError]]:
        """Yield each event of the file, or the error in its place, after its line."""
        for record in records_if_known(file, self._is_known, has_chat=self._options.chat_id is not None):
            if isinstance(record, BadRecord):
                yield record.line, InvalidEventError(record.reason)
            elif self._message_lines.recognises(record.value):
                yield from self._message_lines.add(record)
            else:
                for item in self._events_of(record):
                    yield record.line, item
        yield from self._message_lines.finish()

    def _is_known(self, value: dict[str, Any]) -> bool:
        """Tell whether a record is in one of the formats other than plain events."""
        if is_transcript(value) or starts_message_lines(value):
            return True
        return export_request_in(value) is not None or self._agui.recognises(value)

    def _events_of(self, record: Record) -> Iterator[Event | InvalidEventError]:
        value = record.value
        try:
            if not isinstance(value, dict):
                raise InvalidEventError(NOT_AN_OBJECT)
            if is_transcript(value):
                yield from events_from_transcript(value, self._options, self._occurrences)
            elif request := export_request_in(value):
                yield from self._events_of_traces(request)
            elif self._agui.recognises(value):
                yield from self._agui.events(value)
            else:
                event = event_from_json(value, self._options, self._occurrences.id_for)
                # The id is derived first, so that it is the one that logs hold since release 0.1.0.
                event.created_at_us = self._other_times.time_us(value, record.line) or event.created_at_us
                yield event
        except InvalidEventError as error:
            yield error

    def _events_of_traces(self, request: dict[str, Any]) -> Iterator[Event | InvalidEventError]:
        tenant_id = self._options.tenant_id or DEFAULT_TENANT
        for outcome in events_by_span(request, tenant_id, self._options.chat_id):
            if isinstance(outcome, ApplicationLogError):
                if not self._has_refused_logs:  # One message does for the whole file.
                    yield outcome
                self._has_refused_logs = True
            elif isinstance(outcome, InvalidEventError):
                yield outcome
            else:
                yield from outcome
