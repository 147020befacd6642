"""Records in Avro's single-object encoding: a marker, the schema's fingerprint, then the fields."""

import json
from importlib.resources import files
from io import BytesIO
from typing import Any, Generic, TypeVar

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import SchemaParseException, fingerprint, to_parsing_canonical_form

from turnlog.schemas.avro.event_codec import read_bytes, read_event, read_long, write_event, write_long
from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.limits import MAX_EVENT_BYTES
from turnlog.schemas.records.dead_letter import DeadLetter
from turnlog.schemas.records.entity import EntityRecord
from turnlog.schemas.records.event import Event
from turnlog.schemas.records.row import RowRecord

_MARKER = b"\xc3\x01"
HEADER_BYTES = 10

T = TypeVar("T", bound=msgspec.Struct)


def load_schema(name: str) -> dict[str, Any]:
    """A schema of the `avro` folder, such as "row.v1", with the event written out where it is named."""
    schema: dict[str, Any] = json.loads((files(__package__) / f"{name}.avsc").read_bytes())
    for field in schema["fields"]:
        if field["type"] == "turnlog.Event":
            field["type"] = load_schema("event.v1")
    return schema


def _header(canonical: str) -> bytes:
    return _MARKER + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


def header_of_schema(text: str) -> bytes | None:
    try:
        return _header(to_parsing_canonical_form(json.loads(text)))
    except (ValueError, SchemaParseException):
        return None


class Codec(Generic[T]):
    def __init__(self, name: str, struct: type[T]) -> None:
        # The canonical form has no logical types, so times stay integers.
        canonical = to_parsing_canonical_form(load_schema(name))
        self._schema = parse_schema(json.loads(canonical))
        self.name, self._struct, self.header = name, struct, _header(canonical)

    def encode(self, value: T) -> bytes:
        stream = BytesIO()
        schemaless_writer(stream, self._schema, msgspec.structs.asdict(value))
        return self.header + stream.getvalue()

    def decode(self, record: bytes) -> T:
        if not record.startswith(self.header):
            raise self._foreign(record)
        try:
            return self._read(record, HEADER_BYTES)
        except (EOFError, LookupError, OverflowError, ValueError) as error:
            cause = type(error).__name__
            raise InvalidEventError(f"the record is not a valid {self.name} ({cause})", "malformed") from None

    def _read(self, record: bytes, at: int) -> T:
        stream = BytesIO(record)
        stream.seek(at)
        fields: Any = schemaless_reader(stream, self._schema)
        if stream.tell() != len(record):
            raise ValueError("the record goes on after its last field")
        return self._struct(**fields)

    def _foreign(self, record: bytes) -> InvalidEventError:
        if len(record) < HEADER_BYTES or not record.startswith(_MARKER):
            return InvalidEventError("the record is not in Avro's single-object encoding", "malformed")
        found, expected = record[2:HEADER_BYTES].hex(), self.header[2:].hex()
        return InvalidEventError(f"unknown schema {found}; {self.name} is {expected}", "unknown_schema")


class _EventCodec(Codec[Event]):
    _read = staticmethod(read_event)

    def encode(self, value: Event) -> bytes:
        return write_event(value, self.header)


class _RowCodec(Codec[RowRecord]):
    def _read(self, record: bytes, at: int) -> RowRecord:
        number, at = read_long(record, at)
        prev_hash, at = read_bytes(record, at)
        row_hash, at = read_bytes(record, at)
        return RowRecord(number, prev_hash, row_hash, read_event(record, at))

    def encode(self, value: RowRecord) -> bytes:
        return encode_row(value, EVENTS.encode(value.event))


EVENTS = _EventCodec("event.v1", Event)
ROWS = _RowCodec("row.v1", RowRecord)
DEAD_LETTERS = Codec("dead_letter.v1", DeadLetter)
ENTITIES = Codec("entity.v1", EntityRecord)


def schema_with_header(header: bytes) -> dict[str, Any]:
    return load_schema({each.header: each.name for each in (EVENTS, ROWS, DEAD_LETTERS, ENTITIES)}[header])


def decode_untrusted_event(record: bytes) -> Event:
    if len(record) > MAX_EVENT_BYTES:
        raise InvalidEventError(f"the record has {len(record):,} bytes; the limit is {MAX_EVENT_BYTES:,}", "too_large")
    return EVENTS.decode(record)


def encode_row(row: RowRecord, event_record: bytes) -> bytes:
    """An Avro record is its fields in a row, so the event's bytes follow the stamp as they are."""
    size = write_long(len(row.row_hash))
    number, event = write_long(row.sequence_number), event_record[HEADER_BYTES:]
    return b"".join((ROWS.header, number, size, row.prev_hash, size, row.row_hash, event))
