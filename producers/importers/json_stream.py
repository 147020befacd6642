"""Splitting a stream into records: JSON Lines, one JSON array, or pretty-printed objects in a row."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, TextIO

import msgspec

from turnlog.schemas.limits import MAX_NESTING, MIB

MAX_RECORD_CHARS = 128 * MIB
_READ_CHARS = 64 * 1024

# A float keeps its own digits. NaN and the infinities become null, as they do in the writer.
_decode = json.JSONDecoder(parse_float=msgspec.Raw, parse_constant=lambda _: None).raw_decode
# Files that were joined have a byte order mark in the middle.
# In a capture of Server-Sent Events, the records are what follows `data:`.
_GAP = re.compile(r"(?:[\s\ufeff,]++|(?<![^\n])(?:data: ?(?:\[DONE\])?|(?:event|id|retry|):.*))*+")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Record(NamedTuple):
    line: int
    value: Any


class BadRecord(NamedTuple):
    line: int
    reason: str


def records_in(file: BinaryIO) -> Iterator[Record | BadRecord]:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
    yield from JsonStream(text)
    text.detach()  # the caller closes the file


class JsonStream:
    """`stream` must be opened with errors="surrogateescape", so that bad bytes cost only their own record."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._text = ""
        self._at = 0
        self._line = 1
        self._array_line: int | None = None

    def __iter__(self) -> Iterator[Record | BadRecord]:
        while first := self._next_character():
            if first == "[" and self._array_line is None:
                self._array_line = self._line
            elif first == "]" and self._array_line is not None:
                self._array_line = None
            else:
                yield self._record()
                continue
            self._at += 1
        if self._array_line is not None:
            yield BadRecord(self._line, f"the file ends inside the array that opens on line {self._array_line}")

    def _next_character(self) -> str:
        while True:
            self._move_to(_GAP.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text):
                return self._text[self._at]
            self._text, self._at = self._stream.readline(_READ_CHARS), 0
            if not self._text:
                return ""

    def _record(self) -> Record | BadRecord:
        line = self._line
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so an error with a line break after it is not for want of text.
                if self._text.find("\n", error.pos) < 0 and self._read_more():
                    continue
                return self._skip(self._explain(error))
            except RecursionError:
                return self._skip(f"the record nests more than {MAX_NESTING} levels deep")
            except ValueError as error:
                return self._skip(str(error).partition(";")[0])
            garbled = not self._text.isascii() and _UNDECODED.search(self._text, self._at, end)
            self._move_to(end)
            return BadRecord(line, "not UTF-8; save the file as UTF-8") if garbled else Record(line, value)

    def _explain(self, error: json.JSONDecodeError) -> str:
        if _UNDECODED.search(self._text, self._at, error.pos + 1) or "\0" in self._text[self._at : error.pos + 1]:
            return "not UTF-8; save the file as UTF-8"
        if len(self._text) - self._at > MAX_RECORD_CHARS:
            return f"not valid JSON, or longer than {MAX_RECORD_CHARS // MIB} MiB; the rest of the line is skipped"
        line = self._line + self._text.count("\n", self._at, error.pos)
        where = f"column {error.colno}" if line == self._line else f"line {line}"
        skipped = "; the rest of the line is skipped" if self._array_line == self._line else ""
        return f"not valid JSON: {error.msg.removesuffix(' at')} at {where}{skipped}"

    def _read_more(self) -> bool:
        """Double the unparsed text, so that a long record is parsed only a few times."""
        held = len(self._text) - self._at
        if held > MAX_RECORD_CHARS:
            return False
        parts, wanted = [self._text[self._at :]], held
        while wanted > 0 and (more := self._stream.readline(max(wanted, _READ_CHARS))):
            parts.append(more)
            wanted -= len(more)
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def _skip(self, reason: str) -> BadRecord:
        """Go on at the next line; after a pretty-printed record, at the next that is not indented further."""
        bad = BadRecord(self._line, reason)
        if self._array_line == self._line:
            self._array_line = None
        if self._skip_line().strip() == "{":
            self._skip_indented_lines()
        return bad

    def _skip_indented_lines(self) -> None:
        inner_indent = None
        while line := self._peek_line():
            if line.strip():
                indent = len(line) - len(line.lstrip())
                inner_indent = indent if inner_indent is None else inner_indent
                if not indent or indent < inner_indent:
                    if line.lstrip().startswith("}"):
                        self._at += indent + 1
                    return
            self._skip_line()

    def _peek_line(self) -> str:
        if self._at == len(self._text):
            self._text, self._at = self._stream.readline(_READ_CHARS), 0
        return self._text[self._at : self._text.find("\n", self._at) + 1 or None]

    def _skip_line(self) -> str:
        """Return the line's last piece, which for a short line is all of it."""
        last = ""
        while not last.endswith("\n") and (piece := self._peek_line()):
            self._move_to(self._at + len(piece))
            last = piece
        return last

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position
