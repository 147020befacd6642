"""Gathering transcripts whose messages are each a record, as the lines of a file or the items of its array."""

import pickle
from array import array
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from turnlog.conversations.fields import Json, find, objects_at, text_at
from turnlog.conversations.messages import read_messages
from turnlog.conversations.messages.bodies import is_message
from turnlog.producers.importers.json_events import as_text, has_type
from turnlog.producers.importers.json_stream import Record
from turnlog.producers.importers.occurrences import Occurrences
from turnlog.producers.importers.options import ImportOptions
from turnlog.producers.importers.transcripts.drafts import TranscriptDrafts
from turnlog.producers.importers.transcripts.events import (
    NAME_FIELDS,
    events_of_message,
    is_transcript,
    name_field_of,
    unique_name,
)
from turnlog.schemas import Event, InvalidEventError
from turnlog.schemas.ids import derive_id
from turnlog.schemas.limits import MAX_NESTING, MIB
from turnlog.schemas.payloads.json_text import capture

# A message's `id` is its own, and a conversation may have many runs.
_CHAT_FIELDS = tuple(field for field in NAME_FIELDS if field not in ("id", "runId", "run_id"))
_SIGNS_OF_LANGCHAIN = ("lc", "additional_kwargs", "data.additional_kwargs")
_ROLES = ("system", "user", "assistant", "tool")
_MAX_IN_MEMORY_BYTES = 8 * MIB


def starts_message_lines(record: Json) -> bool:
    """Tell whether a record is surely a message. One with a type could be an event, so it needs a format's own mark."""
    if _is_something_else(record) or not is_message(record):
        return False
    if has_type(record) and find(record, *_SIGNS_OF_LANGCHAIN) is None:
        return any(part.get("type") in ("input_text", "output_text") for part in objects_at(record, "content"))
    return any(message.role in _ROLES for message in read_messages(record))


class MessageLines:
    """Gathers the messages of a file whose first object is one.

    The chats' messages may be mixed, so they wait in a temporary file until their array or the file ends. Then one chat
    at a time is read into memory.
    """

    def __init__(self, options: ImportOptions, occurrences: Occurrences) -> None:
        self._options = options
        self._occurrences = occurrences
        self._is_file_of_messages: bool | None = None
        self._arrays_before = 0
        self._held = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115 - `close` closes it
        self._positions_by_chat: dict[str | None, array[int]] = {}

    def recognises(self, value: object) -> bool:
        """Tell whether a record is a message of such a file. Ask about each record in turn."""
        if not isinstance(value, dict):
            return False
        if self._is_file_of_messages is None:
            self._is_file_of_messages = starts_message_lines(value)
        if not self._is_file_of_messages or _is_something_else(value):
            return False
        return is_message(value) or text_at(value, "type").endswith("_call")  # The provider ran this call itself.

    def add(self, record: Record) -> Iterator[tuple[int, Event | InvalidEventError]]:
        """Take a message. If it begins another array, yield the events of the last one, each after its line."""
        if record.arrays_before != self._arrays_before:
            self._arrays_before = record.arrays_before
            yield from self.finish()
        field = name_field_of(record.value, _CHAT_FIELDS)
        chat = as_text(record.value[field]) if field else None
        try:
            pickled = pickle.dumps(record)
        except RecursionError:
            yield record.line, InvalidEventError(f"the record nests more than {MAX_NESTING} levels deep", "too_deep")
            return
        self._positions_by_chat.setdefault(chat, array("Q")).append(self._held.tell())
        self._held.write(pickled)

    def finish(self) -> Iterator[tuple[int, Event | InvalidEventError]]:
        """Yield the events of the messages that are held, each after its line."""
        for chat, positions in self._positions_by_chat.items():
            records = [self._record_at(position) for position in positions]
            items = {number: record.value for number, record in enumerate(records, start=1)}
            try:
                name = unique_name(chat or self._name_by_content(list(items.values())), self._occurrences)
            except InvalidEventError as error:
                yield records[0].line, error
                continue
            for number, drafts in TranscriptDrafts(name).of_items(items):
                for item in events_of_message(drafts, name, number, self._options):
                    yield records[number - 1].line, item
        self._positions_by_chat = {}
        self._held.seek(0)

    def close(self) -> None:
        """Delete the temporary file."""
        self._held.close()

    def _record_at(self, position: int) -> Record:
        self._held.seek(position)
        record: Record = pickle.load(self._held)
        return record

    def _name_by_content(self, messages: list[Json]) -> str:
        # Where the options name the chat, only the first message counts, so that the file may grow.
        return derive_id(capture(messages[:1] if self._options.chat_id else messages))


def _is_something_else(record: Json) -> bool:
    if has_type(record) and not record.keys().isdisjoint(("chatId", "chat_id", "runId", "run_id")):
        return True
    return "payload" in record or is_transcript(record)
