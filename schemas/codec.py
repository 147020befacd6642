"""Records in Avro's single-object encoding: a marker, the schema's fingerprint, then the fields."""

import json
from collections.abc import Callable
from importlib.resources import files
from io import BytesIO
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import SchemaParseException, fingerprint, to_parsing_canonical_form

from .chain import Stamped
from .dead_letter import DeadLetter
from .entity import EntityRecord
from .errors import InvalidEventError
from .event import Event
from .event_codec import read_bytes, read_event, read_long, write_event, write_long
from .limits import MAX_EVENT_BYTES

_MARKER = b"\xc3\x01"
HEADER_BYTES = 10
_FRAMING_BYTES = 5

T = TypeVar("T", bound=msgspec.Struct)


def load_schema(name: str) -> dict[str, Any]:
    """A schema of the `avro` folder, such as "row.v1", with the event written out where it is named."""
    schema: dict[str, Any] = json.loads((files(__package__) / "avro" / f"{name}.avsc").read_bytes())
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
    header_of_framing: ClassVar[Callable[[bytes], bytes | None] | None] = None
    """With a Schema Registry: what the five bytes that frame a record stand for."""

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
        at = HEADER_BYTES if record.startswith(self.header) else self._after_framing(record)
        try:
            return self._read(record, at)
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

    def _after_framing(self, record: bytes) -> int:
        if not Codec.header_of_framing or len(record) < _FRAMING_BYTES or record[0]:
            raise self._foreign(record)
        if Codec.header_of_framing(framing := record[:_FRAMING_BYTES]) != self.header:
            raise InvalidEventError(
                f"the registry's schema {int.from_bytes(framing)} is not {self.name}", "unknown_schema"
            )
        return _FRAMING_BYTES

    def _foreign(self, record: bytes) -> InvalidEventError:
        if len(record) < HEADER_BYTES or not record.startswith(_MARKER):
            return InvalidEventError("the record is not in Avro's single-object encoding", "malformed")
        found, expected = record[2:HEADER_BYTES].hex(), self.header[2:].hex()
        return InvalidEventError(f"unknown schema {found}; {self.name} is {expected}", "unknown_schema")


class _EventCodec(Codec[Event]):
    _read = staticmethod(read_event)

    def encode(self, value: Event) -> bytes:
        return write_event(value, self.header)


class _RowCodec(Codec[Stamped]):
    def _read(self, record: bytes, at: int) -> Stamped:
        number, at = read_long(record, at)
        prev_hash, at = read_bytes(record, at)
        row_hash, at = read_bytes(record, at)
        return Stamped(number, prev_hash, row_hash, read_event(record, at))

    def encode(self, value: Stamped) -> bytes:
        return encode_row(value, EVENTS.encode(value.event))


EVENTS = _EventCodec("event.v1", Event)
ROWS = _RowCodec("row.v1", Stamped)
DEAD_LETTERS = Codec("dead_letter.v1", DeadLetter)
ENTITIES = Codec("entity.v1", EntityRecord)


def schema_with_header(header: bytes) -> dict[str, Any]:
    return load_schema({each.header: each.name for each in (EVENTS, ROWS, DEAD_LETTERS, ENTITIES)}[header])


def decode_untrusted_event(record: bytes) -> Event:
    if len(record) > MAX_EVENT_BYTES:
        raise InvalidEventError(f"the record has {len(record):,} bytes; the limit is {MAX_EVENT_BYTES:,}", "too_large")
    return EVENTS.decode(record)


def encode_row(row: Stamped, event_record: bytes) -> bytes:
    """An Avro record is its fields in a row, so the event's bytes follow the stamp as they are."""
    size = write_long(len(row.row_hash))
    number, event = write_long(row.sequence_number), event_record[HEADER_BYTES if event_record[0] else _FRAMING_BYTES :]
    return b"".join((ROWS.header, number, size, row.prev_hash, size, row.row_hash, event))
