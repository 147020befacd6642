"""Avro for the one record that every stage reads or writes for every event.

A general library takes three times as long. The tests hold this to what the `avro` package reads and writes.
Malformed bytes raise IndexError, KeyError or ValueError.
"""

from typing import get_args

from turnlog.schemas.records.event import Event
from turnlog.schemas.vocabulary import ActorType, Severity

# An enum is its symbol's position, and like every number it is written doubled.
_SEVERITIES = {2 * place: name for place, name in enumerate(get_args(Severity))}
_ACTOR_TYPES = {2 * place: name for place, name in enumerate(get_args(ActorType))}
_ENUMS = {
    (severity, actor_type): bytes((first, second))
    for first, severity in _SEVERITIES.items()
    for second, actor_type in _ACTOR_TYPES.items()
}


def _varint(number: int) -> bytes:
    number = number << 1 ^ number >> 63
    digits = []
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes((*digits, number))


_TABLE_SIZE = 8192
_LONGS = [_varint(number) for number in range(_TABLE_SIZE)]
# Times that follow one another share their high digits: 8,192 microseconds fill the first two bytes.
_LOW_DIGITS = [bytes((number << 1 & 0x7F | 0x80, number >> 6 | 0x80)) for number in range(_TABLE_SIZE)]
_high_digits = (0, b"")
_high_value = (b"\0", 0)


def write_long(number: int) -> bytes:
    global _high_digits
    if number < _TABLE_SIZE:
        return _LONGS[number] if number >= 0 else _varint(number)
    high, digits = _high_digits
    if high != number >> 13:
        _high_digits = high, digits = number >> 13, _varint(number)[2:]
    return _LOW_DIGITS[number & 0x1FFF] + digits


def read_long(record: bytes, at: int) -> tuple[int, int]:
    """The number, and where the record goes on."""
    global _high_value
    if (number := record[at]) < 0x80:
        at += 1
    elif (second := record[at + 1]) < 0x80:
        number, at = number & 0x7F | second << 7, at + 2
    else:
        digits, high = _high_value
        if not record.startswith(digits, at + 2):
            _high_value = digits, high = _read_high_digits(record, at + 2)
        number, at = number & 0x7F | (second & 0x7F) << 7 | high, at + 2 + len(digits)
    return ~(number >> 1) if number & 1 else number >> 1, at


def _read_high_digits(record: bytes, start: int) -> tuple[bytes, int]:
    high = 0
    for place in range(8):
        high |= ((digit := record[start + place]) & 0x7F) << 14 + 7 * place
        if digit < 0x80 and high < 2**64:
            return record[start : start + place + 1], high
    raise ValueError("a number has more than 64 bits")


def write_bytes(data: bytes) -> bytes:
    return write_long(len(data)) + data


def read_bytes(record: bytes, at: int) -> tuple[bytes, int]:
    """A length past the record's end shows when the caller reads on, or compares the end."""
    if (byte := record[at]) & 0x81:
        size, at = read_long(record, at)
        if size < 0:
            raise ValueError("a length is negative")
        return record[at : at + size], at + size
    end = at + 1 + (byte >> 1)
    return record[at + 1 : end], end


def write_event(event: Event, header: bytes) -> bytes:
    tenant_id, chat_id, event_id, event_type = event.tenant_id, event.chat_id, event.id, event.event_type
    if (
        len(tenant_id) | len(chat_id) | len(event_id) | len(event_type) < 64
        and (
            ids := f"{_SHORT[len(tenant_id)]}{tenant_id}{_SHORT[len(chat_id)]}{chat_id}"
            f"{_SHORT[len(event_id)]}{event_id}{_SHORT[len(event_type)]}{event_type}"
        ).isascii()
    ):
        names = ids.encode()
    else:
        names = b"".join(write_bytes(text.encode()) for text in (tenant_id, chat_id, event_id, event_type))
    attributes = b"\0"
    if event.attributes:
        texts = [write_bytes(text.encode()) for pair in event.attributes.items() for text in pair]
        attributes = b"".join((write_long(len(event.attributes)), *texts, b"\0"))
    payload, enums = event.payload_json.encode(), _ENUMS[event.severity, event.actor_type]
    return b"".join(
        (header, names, write_long(event.created_at_us), enums, attributes, write_long(len(payload)), payload)
    )


# The length of a short ASCII text is an ASCII character itself.
_SHORT = [chr(2 * size) for size in range(64)]


def read_event(record: bytes, at: int) -> Event:
    """From `at` to the record's end."""
    # Usually each of the four names has a length of one byte, and then no call is needed to find it.
    if (
        (size := record[at]) & 0x81
        or (size := record[second := at + 1 + (size >> 1)]) & 0x81
        or (size := record[third := second + 1 + (size >> 1)]) & 0x81
        or (size := record[fourth := third + 1 + (size >> 1)]) & 0x81
    ):
        tenant_id, at = read_bytes(record, at)
        chat_id, at = read_bytes(record, at)
        event_id, at = read_bytes(record, at)
        event_type, at = read_bytes(record, at)
    else:
        tenant_id, chat_id, event_id = record[at + 1 : second], record[second + 1 : third], record[third + 1 : fourth]
        event_type = record[fourth + 1 : (at := fourth + 1 + (size >> 1))]
    created_at_us, at = read_long(record, at)
    severity, actor_type = _SEVERITIES[record[at]], _ACTOR_TYPES[record[at + 1]]
    attributes, at = _read_map(record, at + 2) if record[at + 2] else ({}, at + 3)
    size, at = read_long(record, at)
    if at + size != len(record):
        raise ValueError("the payload does not end with the record")
    return Event(
        tenant_id.decode(),
        chat_id.decode(),
        event_id.decode(),
        event_type.decode(),
        created_at_us,
        severity,
        actor_type,
        attributes,
        record[at:].decode(),
    )


def _read_map(record: bytes, at: int) -> tuple[dict[str, str], int]:
    found: dict[str, str] = {}
    while True:
        count, at = read_long(record, at)
        if count == 0:
            return found, at
        if count < 0:  # the block's size in bytes follows
            _, at = read_long(record, at)
        for _ in range(abs(count)):
            name, at = read_bytes(record, at)
            value, at = read_bytes(record, at)
            found[name.decode()] = value.decode()
