"""Which model calls of a trace only repeat what other spans have reported."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter

from turnlog.projections.fields import State, mapping, text
from turnlog.schemas import Row


def link_of(span: Row) -> State:
    """Return as much of an `otel.span` row as places it in its trace: its parent, its role and its tokens."""
    payload = span.payload
    usage = mapping(payload.get("usage"))
    counts = (usage.get("inputTokens"), usage.get("outputTokens"))
    tokens = [count if type(count) is int else 0 for count in counts]
    return {"parentSpanId": text(payload.get("parentSpanId")), "role": text(payload.get("role")), "tokens": tokens}


def span_id_of(row: Row) -> str | None:
    """Return the id of the span from which a model call's row was made, or None if it came from no span."""
    return text(row.payload.get("spanId"))


def repeats_in(links: Mapping[str, State]) -> set[str]:
    """Return the ids of the spans that are not calls of their own, given each span's link by id, in any order.

    The innermost span with usage counts. A call made inside a tool is another call than the one that asked for the
    tool, so the outer span then counts too, unless it has exactly the sum of those below it.
    """
    calls = {span_id: link["tokens"] for span_id, link in links.items() if link["role"] == "model"}
    with_usage = {span_id for span_id, tokens in calls.items() if any(tokens)}
    repeats: set[str] = set()
    sums_across_tools: dict[str, list[int]] = {}
    for span_id, above, across_a_tool in _closest_above(links, with_usage):
        if span_id not in calls:
            continue
        if across_a_tool:
            if span_id in with_usage:
                so_far = sums_across_tools.get(above, (0, 0))
                sums_across_tools[above] = [total + count for total, count in zip(so_far, calls[span_id], strict=True)]
        elif span_id in with_usage:
            repeats.add(above)
        else:
            repeats.add(span_id)
    # A call without usage that directly wraps another call is the same call.
    for span_id, above, across_a_tool in _closest_above(links, calls):
        if not across_a_tool and span_id in calls and above not in with_usage:
            repeats.add(above)
    mere_totals = {span_id for span_id, tokens in sums_across_tools.items() if tokens == calls[span_id]}
    return repeats | mere_totals


def _closest_above(links: Mapping[str, State], marked: Container[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield each span below a marked one, the closest such ancestor, and whether a tool lies between the two."""
    children: dict[str | None, list[str]] = {}
    for span_id, link in links.items():
        parent = link["parentSpanId"] if link["parentSpanId"] in links else None
        children.setdefault(parent, []).append(span_id)
    # Spans in a cycle are never reached, and so stand alone.
    pending: list[tuple[str, str | None, bool]] = [(root, None, False) for root in children.get(None, ())]
    while pending:
        span_id, above, across_a_tool = pending.pop()
        if above is not None:
            yield span_id, above, across_a_tool
        if span_id in marked:
            above = span_id
            across_a_tool = False
        across_a_tool |= links[span_id]["role"] == "tool"
        pending += [(child, above, across_a_tool) for child in children.get(span_id, ())]


def without_repeats(responses: Iterable[Row], spans_of: Callable[[str], Iterable[Row]]) -> Iterator[Row]:
    """Yield the `harness.model.responded` rows that are calls of their own.

    `responses` are one tenant's, chat by chat. `spans_of` gives a chat's spans, and is asked only if one of the chat's
    calls came from a span.
    """
    for chat_id, rows in groupby(responses, attrgetter("chat_id")):
        repeats = None
        for row in rows:
            span_id = span_id_of(row)
            if span_id and chat_id and repeats is None:
                repeats = repeats_in({span.id: link_of(span) for span in spans_of(chat_id)})
            if not repeats or span_id not in repeats:
                yield row
