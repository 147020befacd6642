"""Reads and writes the records of the stamped topic.

A block is an Avro record. Its rows are MessagePack inside it, which is several times faster than Avro's own arrays.
"""

import msgspec

from turnlog.schemas.avro.codec import DEAD_LETTERS, ROWS, Codec
from turnlog.schemas.errors import InvalidEventError
from turnlog.schemas.records.block import Block, RowColumns


class _BlockRecord(msgspec.Struct):
    expected_offset: int
    input_offset: int | None
    rows: bytes
    letters: list[bytes]


BLOCKS = Codec("block.v1", _BlockRecord)


def encode_block(block: Block) -> bytes:
    """Return the block as a record in the single-object encoding."""
    rows = msgspec.msgpack.encode(block.rows)
    letters = [DEAD_LETTERS.encode(letter) for letter in block.letters]
    return BLOCKS.encode(_BlockRecord(block.expected_offset, block.input_offset, rows, letters))


def decode_block(record: bytes, offset: int) -> Block:
    """Return the block that a record holds. Raises InvalidEventError if the record cannot be read.

    Release 0.1.0 wrote a record for each row and each dead letter. Such a record reads as a block of its own, which
    expects the `offset` that the record has.
    """
    if record.startswith(ROWS.header):
        return Block(expected_offset=offset, input_offset=None, rows=RowColumns.of([ROWS.decode(record)]))
    if record.startswith(DEAD_LETTERS.header):
        return Block(expected_offset=offset, input_offset=None, letters=[DEAD_LETTERS.decode(record)])
    fields = BLOCKS.decode(record)
    try:
        rows = msgspec.msgpack.decode(fields.rows, type=RowColumns)
    except ValueError as error:
        raise InvalidEventError(f"the record is not a valid {BLOCKS.name} ({error})", "malformed") from None
    letters = [DEAD_LETTERS.decode(letter) for letter in fields.letters]
    return Block(expected_offset=fields.expected_offset, input_offset=fields.input_offset, rows=rows, letters=letters)
