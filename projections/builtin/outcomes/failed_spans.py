"""Counting a trace's failures, although each fails every span that it climbs through."""

import zlib

from turnlog.projections.builtin.outcomes.errors import is_surely_whole
from turnlog.projections.builtin.outcomes.reading import id_field
from turnlog.projections.fields import State
from turnlog.projections.traces.span_rows import end_us, view_of
from turnlog.schemas import Row

_LAST_SECOND_US = 1_000_000
# These keep the state small. Spans mostly arrive as they end, so a parent soon follows the child that has failed it.
_MAX_SPANS = 32
_ID_CHARS = 16


def note_failed_span(recent: list[State], row: Row) -> int:
    """Add a failed span's row to the `recent` ones, and return by how much the number of failures changes.

    A span does not count if a child failed in its last second or in the same words. The two may come in either order.
    """
    span: State = {
        "id": row.id[:_ID_CHARS],
        "parent": (id_field(row, "parentSpanId") or "")[:_ID_CHARS],
        "endUs": end_us(row),
        "words": _checksum_of_message(row),
    }
    span["counts"] = not any(_has_caused(child, span) for child in recent)
    change = int(span["counts"])
    for parent in recent:
        if parent["counts"] and _has_caused(span, parent):
            parent["counts"] = False
            change -= 1
    recent.append(span)
    del recent[:-_MAX_SPANS]
    return change


def _has_caused(child: State, parent: State) -> bool:
    if child["parent"] != parent["id"]:
        return False
    return child["endUs"] >= parent["endUs"] - _LAST_SECOND_US or parent["words"] in (None, child["words"])


def _checksum_of_message(row: Row) -> int | None:
    """Return None if the span gives no message, or if that may have been offloaded."""
    message = view_of(row).error()["message"] if is_surely_whole(row) else None
    return zlib.crc32(str(message).encode(errors="replace")) if message else None
