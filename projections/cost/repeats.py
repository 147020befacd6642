"""Which model calls of a trace only repeat what other spans have reported."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter

from turnlog.projections.fields import State, mapping, text
from turnlog.schemas import Row


def link_of(span: Row) -> State:
    """As much of an `otel.span` row as places it in its trace."""
    payload, usage = span.payload, mapping(span.payload.get("usage"))
    tokens = [count if type(count := usage.get(name)) is int else 0 for name in ("inputTokens", "outputTokens")]
    return {"parentSpanId": text(payload.get("parentSpanId")), "role": text(payload.get("role")), "tokens": tokens}


def span_id_of(row: Row) -> str | None:
    return text(row.payload.get("spanId"))


def repeats_in(links: Mapping[str, State]) -> set[str]:
    """The ids of the spans that are not calls of their own. The order of arrival makes no difference.

    The innermost span with usage counts. A call made inside a tool is another call than the one that asked for the
    tool, so the outer span then counts too, unless it has exactly the sum of those below it.
    """
    calls = {span_id: link["tokens"] for span_id, link in links.items() if link["role"] == "model"}
    with_usage = {span_id for span_id, tokens in calls.items() if any(tokens)}
    repeats, sums = set[str](), dict[str, list[int]]()
    for span_id, above, across_a_tool in _closest_above(links, with_usage):
        if across_a_tool and span_id in with_usage:
            sums[above] = [a + b for a, b in zip(sums.get(above, (0, 0)), calls[span_id], strict=True)]
        elif not across_a_tool and span_id in calls:
            repeats.add(above if span_id in with_usage else span_id)
    for span_id, above, across_a_tool in _closest_above(links, calls):
        if not across_a_tool and span_id in calls and above not in with_usage:
            repeats.add(above)
    return repeats | {span_id for span_id, tokens in sums.items() if tokens == calls[span_id]}


def _closest_above(links: Mapping[str, State], marked: Container[str]) -> Iterator[tuple[str, str, bool]]:
    """Each span below a marked one, with the closest such ancestor, and whether a tool lies between the two."""
    children: dict[str | None, list[str]] = {}
    for span_id, link in links.items():
        children.setdefault(link["parentSpanId"] if link["parentSpanId"] in links else None, []).append(span_id)
    # Spans in a cycle are never reached, and so stand alone.
    pending: list[tuple[str, str | None, bool]] = [(root, None, False) for root in children.get(None, ())]
    while pending:
        span_id, above, across_a_tool = pending.pop()
        if above is not None:
            yield span_id, above, across_a_tool
        if span_id in marked:
            above, across_a_tool = span_id, False
        across_a_tool |= links[span_id]["role"] == "tool"
        pending += [(child, above, across_a_tool) for child in children.get(span_id, ())]


def without_repeats(responses: Iterable[Row], spans_of: Callable[[str], Iterable[Row]]) -> Iterator[Row]:
    """`responses` are one tenant's, chat by chat. A chat's spans are read only if one of its calls came from one."""
    for chat_id, rows in groupby(responses, attrgetter("chat_id")):
        repeats = None
        for row in rows:
            if (span_id := span_id_of(row)) and chat_id and repeats is None:
                repeats = repeats_in({span.id: link_of(span) for span in spans_of(chat_id)})
            if not repeats or span_id not in repeats:
                yield row
