"""The codecs agree with the `avro` package, and the schemas read whatever a release has written."""

import io
import json
import tarfile
from contextlib import suppress

import avro.compatibility
import avro.io
import avro.schema
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.avro_schemas import canonical, current_schema, schema_names
from support.manual import ROOT
from support.samples import event, events
from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.avro.block_codec import BLOCKS, decode_block, encode_block
from turnlog.schemas.avro.codec import (
    DEAD_LETTERS,
    ENTITIES,
    EVENTS,
    HEADER_BYTES,
    ROWS,
    decode_untrusted_event,
    load_schema,
)
from turnlog.schemas.avro.event_codec import read_long, write_long
from turnlog.schemas.records.block import Block, RowColumns
from turnlog.schemas.records.dead_letter import dead_letter
from turnlog.schemas.records.entity import EntityRecord
from turnlog.schemas.records.event import check_event
from turnlog.schemas.records.row import RowRecord
from turnlog.schemas.times import to_datetime

MARKER = b"\xc3\x01"
STORED = ROOT / "tests/stored"
CODECS = [EVENTS, ROWS, DEAD_LETTERS, ENTITIES, BLOCKS]

# Records with these fingerprints may be in users' topics, so no line here ever changes. A change of shape is a new
# version: a new file in schemas/avro, and a new line here.
FINGERPRINTS = {
    "entity.v1": "7a24890d8912d641",
    "dead_letter.v1": "11b4cd70937b8dc6",
    "event.v1": "06dfab9b8a00ec5a",
    "row.v1": "2dc1bd9f181f6715",
    "block.v1": "4ec8e87fd637d474",
}
# `make_sample.py` keeps a copy of each schema when it is released.
RELEASED = sorted(file.stem for file in (STORED / "schemas").iterdir())


def released_schema(name):
    """Parse a schema as it was released, from a copy that no edit to the package can affect."""
    return avro.schema.parse((STORED / "schemas" / f"{name}.json").read_text())


def header_of(schema):
    return MARKER + canonical(schema).fingerprint()


def codec_that_reads(name):
    """Return the codec in use for the kind of record of which this schema is a version."""
    kind, _version = name.split(".")
    [codec] = [codec for codec in CODECS if codec.name.startswith(f"{kind}.")]
    return codec


def read_with_avro(record, writer_schema, reader_schema=None):
    assert record[:HEADER_BYTES] == header_of(writer_schema)
    stream = io.BytesIO(record[HEADER_BYTES:])
    fields = avro.io.DatumReader(writer_schema, reader_schema).read(avro.io.BinaryDecoder(stream))
    assert stream.read() == b""
    return fields


def incompatibilities(reader_schema, writer_schema):
    result = avro.compatibility.ReaderWriterCompatibilityChecker().get_compatibility(reader_schema, writer_schema)
    return result.incompatibilities


def stored_records(header):
    """Return the Kafka records in the releases' samples that begin with this header."""
    records = []
    for sample in sorted(STORED.glob("*.tar.gz")):
        with tarfile.open(sample) as archive:
            for member in archive:
                if member.isfile() and member.name.startswith("./records/"):
                    records.append(archive.extractfile(member).read())
    return [record for record in records if record.startswith(header)]


@given(events, st.integers(0, 2**63 - 1), st.sampled_from([b"", bytes(range(32))]))
def test_the_avro_package_reads_events_and_blocks(sample, number, digest):
    fields = msgspec.structs.asdict(sample) | {"created_at_us": to_datetime(sample.created_at_us)}
    row = RowRecord(number, digest, digest[::-1], sample)
    record = encode_block(Block(expected_offset=1, input_offset=2, rows=RowColumns.of([row, row])))
    block = read_with_avro(record, current_schema("block.v1"))

    assert read_with_avro(EVENTS.encode(sample), current_schema("event.v1")) == fields
    *columns, attributes = msgspec.msgpack.decode(block["rows"])
    stamp = [number, digest, digest[::-1], sample.created_at_us]
    names = [sample.tenant_id, sample.chat_id, sample.id, sample.event_type, sample.severity, sample.actor_type]
    assert columns == [[value, value] for value in (*stamp, *names, sample.payload_json)]
    assert attributes == {name: [value, value] for name, value in sample.attributes.items()}
    assert Row.from_record(row).to_event() == sample


def test_the_avro_package_reads_dead_letters():
    letter = dead_letter(InvalidEventError("why"), event(id="a\0"), b"\xff", 3, 7)
    fields = read_with_avro(DEAD_LETTERS.encode(letter), current_schema("dead_letter.v1"))
    assert (fields["chat_id"], fields["event_id"], fields["reason"], fields["record"]) == ("c1", "", "why", b"\xff")


@given(st.lists(st.text(max_size=80), min_size=6, max_size=6), st.tuples(*[st.integers(0, 2**63 - 1)] * 3))
def test_the_avro_package_reads_entities(texts, numbers):
    entity = EntityRecord(*texts[:3], *numbers, *texts[3:])
    record = ENTITIES.encode(entity)
    assert read_with_avro(record, current_schema("entity.v1")) == msgspec.structs.asdict(entity)
    assert ENTITIES.decode(record) == entity
    for damaged in (record[:-1], record + b"\0"):
        with pytest.raises(InvalidEventError):
            ENTITIES.decode(damaged)


def test_no_schema_changes_in_place():
    fingerprints = {name: canonical(current_schema(name)).fingerprint().hex() for name in schema_names()}
    assert fingerprints == FINGERPRINTS


def test_the_schemas_of_the_first_release_are_kept():
    assert {"entity.v1", "dead_letter.v1", "event.v1", "row.v1"}.issubset(RELEASED)


@pytest.mark.parametrize("name", RELEASED)
def test_the_copy_of_a_released_schema_is_the_one_that_was_released(name):
    assert released_schema(name).fingerprint().hex() == FINGERPRINTS[name]


@pytest.mark.parametrize("name", RELEASED)
def test_the_schema_in_use_and_each_released_one_read_each_other(name):
    in_use = current_schema(codec_that_reads(name).name)
    released = released_schema(name)
    assert incompatibilities(reader_schema=in_use, writer_schema=released) == []
    assert incompatibilities(reader_schema=released, writer_schema=in_use) == []


@pytest.mark.parametrize("name", RELEASED)
def test_the_schema_and_the_codec_in_use_read_the_records_of_each_release(name):
    codec = codec_that_reads(name)
    in_use = canonical(current_schema(codec.name))
    released = released_schema(name)
    records = stored_records(header_of(released))
    assert records, f"no sample in tests/stored has a record of {name}"
    for record in records:
        fields = read_with_avro(record, writer_schema=released, reader_schema=in_use)
        assert msgspec.to_builtins(codec.decode(record), builtin_types=[bytes]) == fields


def test_the_compatibility_check_refuses_a_new_field_without_a_default():
    changed = load_schema("event.v1")
    changed["fields"].append({"name": "region", "type": "string"})
    reader_schema = avro.schema.parse(json.dumps(changed))
    assert incompatibilities(reader_schema, released_schema("event.v1"))


@pytest.mark.parametrize(
    ("record", "code"),
    [
        (b"", "malformed"),
        (b'{"type": "x", "payload": {}}', "malformed"),
        (b"\xc3\x01" + bytes(20), "unknown_schema"),
        (EVENTS.encode(event())[:-1], "malformed"),
        (EVENTS.encode(event()) + b"\0", "malformed"),
        (EVENTS.encode(event()).replace(b"acme", b"ac\xff\xfe"), "malformed"),
        (EVENTS.header + b"\xfe" * 8 + b"\x7f", "malformed"),
    ],
)
def test_a_bad_record_is_refused_with_its_cause(record, code):
    with pytest.raises(InvalidEventError) as raised:
        decode_untrusted_event(record)
    assert raised.value.code == code


@given(events, st.data())
def test_a_damaged_record_is_refused_or_is_a_storable_event(sample, data):
    record = bytearray(EVENTS.encode(sample))
    at = data.draw(st.integers(HEADER_BYTES, len(record) - 1))
    record[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=11))
    with suppress(InvalidEventError):
        decoded = decode_untrusted_event(bytes(record))
        check_event(decoded)
        block = Block(expected_offset=0, input_offset=0, rows=RowColumns.of([RowRecord(1, b"", b"", decoded)]))
        assert decode_block(encode_block(block), 0).rows.record_at(0).event == decoded


@given(events)
def test_what_the_avro_package_writes_is_read(sample):
    stream = io.BytesIO()
    schema = canonical(current_schema("event.v1"))
    avro.io.DatumWriter(schema).write(msgspec.structs.asdict(sample), avro.io.BinaryEncoder(stream))
    assert EVENTS.decode(EVENTS.header + stream.getvalue()) == sample


@pytest.mark.parametrize("field", ["tenant_id", "chat_id", "id", "event_type"])
@pytest.mark.parametrize("length", [63, 64, 127, 512])
def test_a_name_whose_length_takes_one_byte_or_two_is_written_and_read(field, length):
    sample = event(**{field: "x" * length})
    record = EVENTS.encode(sample)
    assert read_with_avro(record, current_schema("event.v1"))[field] == "x" * length
    assert EVENTS.decode(record) == sample


def test_a_map_in_blocks_with_sizes_is_read():
    plain = EVENTS.encode(event(attributes={"kind": "a", "domain": "b"}))
    blocks = plain.replace(b"\x04\x08kind\x02a", b"\x01\x0e\x08kind\x02a\x02")
    assert blocks != plain
    assert EVENTS.decode(blocks) == EVENTS.decode(plain)


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**22)))
def test_numbers_are_written_and_read_as_the_avro_package_does(numbers):
    for number in numbers:
        stream = io.BytesIO()
        avro.io.BinaryEncoder(stream).write_long(number)
        assert write_long(number) == stream.getvalue()
        assert read_long(stream.getvalue() + b"\xff\0", 0) == (number, stream.tell())
