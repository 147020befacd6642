"""Turning a file into events, whatever kinds of record it holds."""

import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

from ...schemas import Event, InvalidEventError
from .json_events import ImportOptions, event_from_json
from .json_stream import BadRecord, JsonStream
from .occurrences import Occurrences
from .transcripts import events_from_transcript, is_transcript

__all__ = ["BadRecord", "read_events"]


def read_events(file: BinaryIO, options: ImportOptions) -> Iterator[tuple[int, Event] | BadRecord]:
    """Each event with the line on which its record starts, and each bad record with its cause."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
    with closing(Occurrences()) as occurrences:
        for record in JsonStream(text):
            if isinstance(record, BadRecord):
                yield record
                continue
            for item in _events_of(record.value, options, occurrences):
                yield (record.line, item) if isinstance(item, Event) else BadRecord(record.line, str(item))
    text.detach()  # the caller closes the file


def _events_of(value: Any, options: ImportOptions, occurrences: Occurrences) -> Iterator[Event | InvalidEventError]:
    try:
        if not isinstance(value, dict):
            raise InvalidEventError("a record must be a JSON object")
        if is_transcript(value):
            yield from events_from_transcript(value, options, occurrences)
        else:
            yield event_from_json(value, options, occurrences)
    except InvalidEventError as error:
        yield error
