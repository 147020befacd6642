import io
import json
from contextlib import suppress
from importlib.resources import files

import avro.compatibility
import avro.io
import avro.schema
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.samples import event, events
from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.avro.codec import DEAD_LETTERS, EVENTS, ROWS, decode_untrusted_event, encode_row, load_schema
from turnlog.schemas.avro.event_codec import read_long, write_long
from turnlog.schemas.records.dead_letter import dead_letter
from turnlog.schemas.records.event import check_event
from turnlog.schemas.records.row import RowRecord
from turnlog.schemas.times import to_datetime

SCHEMAS = sorted(
    file.name.removesuffix(".avsc") for file in files("turnlog.schemas.avro").iterdir() if file.name.endswith(".avsc")
)
# Records with these fingerprints may be in users' topics. A change of shape is a new version, in a new file.
FINGERPRINTS = {
    "entity.v1": "7a24890d8912d641",
    "dead_letter.v1": "11b4cd70937b8dc6",
    "event.v1": "06dfab9b8a00ec5a",
    "row.v1": "2dc1bd9f181f6715",
}


def reference_schema(name):
    return avro.schema.parse(json.dumps(load_schema(name)))


def fingerprint(name):
    # Avro's canonical form writes {"type": "long"} as "long". The avro package forgets to, after a logical type.
    canonical = reference_schema(name).canonical_form.replace('{"type":"long"}', '"long"')
    return avro.schema.parse(canonical).fingerprint()


def read_with_avro(name, record):
    schema = reference_schema(name)
    assert record[:10] == b"\xc3\x01" + fingerprint(name)
    stream = io.BytesIO(record[10:])
    fields = avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(stream))
    assert stream.read() == b""
    return fields


def compatible(reader, writer):
    result = avro.compatibility.ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
    return result.compatibility == avro.compatibility.SchemaCompatibilityType.compatible


@given(events, st.integers(0, 2**63 - 1), st.sampled_from([b"", bytes(range(32))]))
def test_the_avro_package_reads_events_and_rows(sample, number, digest):
    fields = msgspec.structs.asdict(sample) | {"created_at_us": to_datetime(sample.created_at_us)}
    row = RowRecord(number, digest, digest[::-1], sample)
    record = encode_row(row, EVENTS.encode(sample))

    assert read_with_avro("event.v1", EVENTS.encode(sample)) == fields
    assert read_with_avro("row.v1", record) == msgspec.structs.asdict(row) | {"event": fields}
    assert ROWS.decode(record) == row
    assert Row.from_record(row).to_event() == sample


def test_the_avro_package_reads_dead_letters():
    letter = dead_letter(InvalidEventError("why"), event(id="a\0"), b"\xff", 3, 7)
    fields = read_with_avro("dead_letter.v1", DEAD_LETTERS.encode(letter))
    assert (fields["chat_id"], fields["event_id"], fields["reason"], fields["record"]) == ("c1", "", "why", b"\xff")


def test_no_schema_changes_in_place():
    assert {name: fingerprint(name).hex() for name in SCHEMAS} == FINGERPRINTS


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_version_of_a_schema_reads_every_other(name):
    versions = [other for other in SCHEMAS if other.split(".")[0] == name.split(".")[0]]
    assert all(compatible(reference_schema(name), reference_schema(other)) for other in versions)


def test_the_compatibility_check_refuses_a_new_field_without_a_default():
    changed = load_schema("event.v1")
    changed["fields"].append({"name": "region", "type": "string"})
    assert not compatible(avro.schema.parse(json.dumps(changed)), reference_schema("event.v1"))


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
    at = data.draw(st.integers(10, len(record) - 1))
    record[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=11))
    with suppress(InvalidEventError):
        decoded = decode_untrusted_event(bytes(record))
        check_event(decoded)
        assert ROWS.decode(encode_row(RowRecord(1, b"", b"", decoded), bytes(record))).event == decoded


@given(events)
def test_what_the_avro_package_writes_is_read(sample):
    stream = io.BytesIO()
    canonical = avro.schema.parse(reference_schema("event.v1").canonical_form)
    avro.io.DatumWriter(canonical).write(msgspec.structs.asdict(sample), avro.io.BinaryEncoder(stream))
    assert EVENTS.decode(EVENTS.header + stream.getvalue()) == sample


def test_a_map_in_blocks_with_sizes_is_read():
    plain = EVENTS.encode(event(attributes={"kind": "a", "domain": "b"}))
    blocks = plain.replace(b"\x04\x08kind\x02a", b"\x01\x0e\x08kind\x02a\x02")
    assert blocks != plain
    assert EVENTS.decode(blocks) == EVENTS.decode(plain)


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**22)))
def test_numbers_are_written_and_read_as_the_avro_package_does(numbers):
    for number in numbers:
        avro.io.BinaryEncoder(stream := io.BytesIO()).write_long(number)
        assert write_long(number) == stream.getvalue()
        assert read_long(stream.getvalue() + b"\xff\0", 0) == (number, stream.tell())
