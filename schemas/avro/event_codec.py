"""Reads and writes the Avro form of an event by hand, because every stage does so for every event.

A general library takes three times as long. The tests hold this code to what the `avro` package reads and writes.
It avoids function calls where it can, and builds its structs by position.

Avro writes a number in two steps. *Zigzag* doubles it, so that the lowest bit can hold the sign. The result is written
as a *varint*: in digits of seven bits, the lowest first, each in a byte whose top bit says that another follows.
Text and bytes are written after their length, which is such a number.

Each reading function takes the position `at` at which to start. Malformed bytes raise IndexError, KeyError or
ValueError.
"""

from typing import get_args

from turnlog.schemas.meanings.vocabulary import ActorType, Severity
from turnlog.schemas.records.event import Event

_DIGIT_BITS = 7
_DIGIT_MASK = 0x7F
_MORE_DIGITS = 0x80
_NEGATIVE = 0x01
_LONG_BITS = 64
_MAX_DIGITS = 10

# A length below 64 is *short*: it takes one byte, which has neither of these bits, and so is an ASCII character.
_NOT_SHORT = _MORE_DIGITS | _NEGATIVE
_SHORT_LIMIT = 64
_SHORT_LENGTHS = [chr(2 * length) for length in range(_SHORT_LIMIT)]

# A map is written in blocks, each after the count of its entries, and a count of 0 ends it.
_END_OF_MAP = b"\0"

# An enum is written as its symbol's position, which zigzag doubles.
_SEVERITIES = {2 * place: name for place, name in enumerate(get_args(Severity))}
_ACTOR_TYPES = {2 * place: name for place, name in enumerate(get_args(ActorType))}
_ENUM_BYTES = {
    (severity, actor_type): bytes((severity_byte, actor_type_byte))
    for severity_byte, severity in _SEVERITIES.items()
    for actor_type_byte, actor_type in _ACTOR_TYPES.items()
}


def _varint(number: int) -> bytes:
    """Write any 64-bit number, the plain and slow way."""
    sign = number >> (_LONG_BITS - 1)
    rest = (number << 1) ^ sign
    digits = []
    while rest > _DIGIT_MASK:
        digits.append((rest & _DIGIT_MASK) | _MORE_DIGITS)
        rest >>= _DIGIT_BITS
    digits.append(rest)
    return bytes(digits)


# The first two digits, the *low* ones, hold the sign and 13 bits of the number. Tables cover all their values.
_LOW_DIGIT_COUNT = 2
_LOW_BITS = 13
_TABLE_SIZE = 1 << _LOW_BITS
_LOW_MASK = _TABLE_SIZE - 1
_SMALL_NUMBERS = [_varint(number) for number in range(_TABLE_SIZE)]
# These are the low digits as they stand in a larger number, where more digits follow.
_LOW_DIGITS = [_varint(_TABLE_SIZE + number)[:_LOW_DIGIT_COUNT] for number in range(_TABLE_SIZE)]

# Times that lie close together share their *high* digits, so the last ones written and the last ones read are cached.
# Each cache is one tuple, so that no thread can see half of another's update.
_last_written_high = (0, b"")
_last_read_high = (b"\0", 0)


def write_long(number: int) -> bytes:
    """Return the Avro form of a 64-bit number."""
    global _last_written_high
    if number < _TABLE_SIZE:
        if number < 0:
            return _varint(number)
        return _SMALL_NUMBERS[number]
    high = number >> _LOW_BITS
    cached_high, high_digits = _last_written_high
    if high != cached_high:
        high_digits = _varint(number)[_LOW_DIGIT_COUNT:]
        _last_written_high = (high, high_digits)
    return _LOW_DIGITS[number & _LOW_MASK] + high_digits


def read_long(record: bytes, at: int) -> tuple[int, int]:
    """Read a 64-bit number. Returns the number and the position after it."""
    global _last_read_high
    zigzag = record[at]
    at += 1
    if zigzag >= _MORE_DIGITS:
        second_digit = record[at]
        at += 1
        zigzag = (zigzag & _DIGIT_MASK) | ((second_digit & _DIGIT_MASK) << _DIGIT_BITS)
        if second_digit >= _MORE_DIGITS:
            high_digits, high = _last_read_high
            if not record.startswith(high_digits, at):
                high_digits, high = _read_high_digits(record, at)
                _last_read_high = (high_digits, high)
            zigzag |= high
            at += len(high_digits)
    if zigzag & _NEGATIVE:
        return ~(zigzag >> 1), at
    return zigzag >> 1, at


def _read_high_digits(record: bytes, start: int) -> tuple[bytes, int]:
    """Read a number's digits from the third on. Returns their bytes, and what they add to its zigzag value."""
    high = 0
    end = start
    for place in range(_LOW_DIGIT_COUNT, _MAX_DIGITS):
        digit = record[end]
        end += 1
        high |= (digit & _DIGIT_MASK) << (_DIGIT_BITS * place)
        if digit < _MORE_DIGITS and high >> _LONG_BITS == 0:
            return record[start:end], high
    raise ValueError("a number has more than 64 bits")


def write_bytes(data: bytes) -> bytes:
    """Return the Avro form of bytes, which is also that of text in UTF-8."""
    return write_long(len(data)) + data


def read_bytes(record: bytes, at: int) -> tuple[bytes, int]:
    """Read bytes after their length. Returns them and the position after them.

    A length that reaches past the record's end is not refused here. It shows when the caller reads on, or compares the
    position with the record's length.
    """
    length_byte = record[at]
    if length_byte & _NOT_SHORT:
        length, start = read_long(record, at)
        if length < 0:
            raise ValueError("a length is negative")
        end = start + length
    else:
        start = at + 1
        end = start + (length_byte >> 1)
    return record[start:end], end


def write_event(event: Event, header: bytes) -> bytes:
    """Return the header followed by the event's fields, in the order of `event.v1.avsc`."""
    tenant_id = event.tenant_id
    chat_id = event.chat_id
    event_id = event.id
    event_type = event.event_type

    # Usually all four names are short and ASCII. Then their lengths are ASCII too, and one `encode` writes the lot.
    names = None
    if (len(tenant_id) | len(chat_id) | len(event_id) | len(event_type)) < _SHORT_LIMIT:
        names_text = (
            f"{_SHORT_LENGTHS[len(tenant_id)]}{tenant_id}"
            f"{_SHORT_LENGTHS[len(chat_id)]}{chat_id}"
            f"{_SHORT_LENGTHS[len(event_id)]}{event_id}"
            f"{_SHORT_LENGTHS[len(event_type)]}{event_type}"
        )
        if names_text.isascii():
            names = names_text.encode()
    if names is None:
        names = b"".join(write_bytes(name.encode()) for name in (tenant_id, chat_id, event_id, event_type))

    attributes = _END_OF_MAP
    if event.attributes:
        count = write_long(len(event.attributes))
        names_and_values = [write_bytes(text.encode()) for pair in event.attributes.items() for text in pair]
        attributes = b"".join((count, *names_and_values, _END_OF_MAP))

    created_at = write_long(event.created_at_us)
    enums = _ENUM_BYTES[event.severity, event.actor_type]
    payload = event.payload_json.encode()
    payload_length = write_long(len(payload))
    return b"".join((header, names, created_at, enums, attributes, payload_length, payload))


def read_event(record: bytes, at: int) -> Event:
    """Read an event, which must end where the record does."""
    # Usually all four names are short, and can be found without a call. So guess that they are, then check the guess.
    try:
        tenant_length_byte = record[at]
        tenant_end = at + 1 + (tenant_length_byte >> 1)
        chat_length_byte = record[tenant_end]
        chat_end = tenant_end + 1 + (chat_length_byte >> 1)
        id_length_byte = record[chat_end]
        id_end = chat_end + 1 + (id_length_byte >> 1)
        type_length_byte = record[id_end]
        type_end = id_end + 1 + (type_length_byte >> 1)
        guessed_wrong = (tenant_length_byte | chat_length_byte | id_length_byte | type_length_byte) & _NOT_SHORT
    except IndexError:  # A wrong guess can point past the end of a valid record.
        guessed_wrong = True
    if guessed_wrong:
        tenant_id, at = read_bytes(record, at)
        chat_id, at = read_bytes(record, at)
        event_id, at = read_bytes(record, at)
        event_type, at = read_bytes(record, at)
    else:
        tenant_id = record[at + 1 : tenant_end]
        chat_id = record[tenant_end + 1 : chat_end]
        event_id = record[chat_end + 1 : id_end]
        event_type = record[id_end + 1 : type_end]
        at = type_end

    created_at_us, at = read_long(record, at)
    severity = _SEVERITIES[record[at]]
    actor_type = _ACTOR_TYPES[record[at + 1]]
    at += 2

    attributes: dict[str, str]
    if record[at] == 0:  # The map of attributes ends at once.
        attributes = {}
        at += 1
    else:
        attributes, at = _read_map(record, at)

    payload_length, at = read_long(record, at)
    if at + payload_length != len(record):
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
    """Read a map of texts. Returns it and the position after it."""
    entries: dict[str, str] = {}
    while True:
        count, at = read_long(record, at)
        if count == 0:
            return entries, at
        if count < 0:  # A negative count says that the block's size in bytes comes before its entries.
            _block_size, at = read_long(record, at)
        for _ in range(abs(count)):
            name, at = read_bytes(record, at)
            value, at = read_bytes(record, at)
            entries[name.decode()] = value.decode()
