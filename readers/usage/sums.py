"""A period's spending, from sums that Postgres makes of the usage index."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice

from turnlog.projections.cost.grouping import TAG, Dimension, Spending
from turnlog.projections.cost.usage import Tokens
from turnlog.projections.usage.calls import CountedCall, calls_on
from turnlog.projections.usage.records import Place
from turnlog.readers.queries.selection import Selection
from turnlog.readers.usage.queue import stale_chats
from turnlog.readers.usage.recount import Recount
from turnlog.runtime.postgres.tables.stale_chats import StaleChats
from turnlog.schemas import Row
from turnlog.schemas.limits import MAX_SEQUENCE_NUMBER
from turnlog.schemas.payloads.json_text import to_json
from turnlog.schemas.times import EARLIEST_US, LATEST_US, to_datetime, to_microseconds

# Beyond these, counting the whole period from the log holds less in memory, and takes little longer.
_MAX_STALE_ROWS = 100_000
_MAX_STALE_CHATS = 10_000
_TRIES = 3
_LABELLED_AT_ONCE = 1000

_SECOND = f"(priced_at_us - ({EARLIEST_US})) / 1000000"
_SUMS = f"""
    SELECT {{chat}}, min(priced_at_us), terms, count(*), sum(input_tokens), sum(output_tokens), sum(cached_tokens),
        sum(cache_write_tokens), sum(reasoning_tokens), {{labels}}
    FROM turnlog_calls AS call {{join}}
    WHERE call.tenant_id = %(tenant)s AND created_at BETWEEN %(first)s AND %(last)s AND terms IS NOT NULL
        AND (call.chat_id <> ALL (%(stale)b::text[]) OR call.sequence_number <= (%(afters)b::jsonb->>call.chat_id)::int8
            AND NOT %(twins)b::jsonb ? (call.sequence_number || ' ' || call.chat_id))
    GROUP BY 1, terms, {_SECOND} / 86400, width_bucket({_SECOND} %% 86400, %(seconds)b::bigint[]),
        width_bucket(input_tokens - 1, %(lengths)b::bigint[]), 10
"""
_JOIN_CHATS = "LEFT JOIN turnlog_chats AS chat ON (chat.tenant_id, chat.chat_id) = (%(tenant)s, call.chat_id)"
_LABELS = "SELECT chat_id, {labels} FROM turnlog_chats WHERE tenant_id = %(tenant)s AND chat_id = ANY (%(chats)b)"


def indexed_spending(
    selection: Selection,
    resolve: Callable[[Row], Row],
    period: tuple[datetime | None, datetime | None],
    labels: Sequence[Dimension],
    *,
    by_chat: bool,
) -> Iterable[Spending] | None:
    """Return the spending since one time and before another, or None if the index is not filled, or is far behind."""
    stale = stale_chats(selection, _MAX_STALE_CHATS)
    if stale is None:
        return None
    period_us = microseconds_between(*period)
    if not period_us:
        return []
    if not stale:
        return _sums(selection, period_us, labels, by_chat, {}, set())
    recount = Recount(selection.database, selection.tenant_id, resolve)
    changes = recount.changes(stale, _MAX_STALE_ROWS)
    if changes.left:
        return None
    twins = recount.twins(changes)
    for _ in range(_TRIES):
        sums = _sums(selection, period_us, labels, by_chat, changes.afters, twins.places)
        earlier = twins
        twins = recount.twins(changes)
        # Otherwise the indexer has added a twin meanwhile, and the sums may have that call too.
        if twins.places <= earlier.places:
            recounted = _spending_of(selection.tenant_id, [*changes.recorded_calls, *earlier.calls], period_us)
            return chain(sums, with_labels(selection, recounted, labels))
    return None


def microseconds_between(since: datetime | None, before: datetime | None) -> range:
    """Return the times in a period that a row can have."""
    start = max(to_microseconds(since), EARLIEST_US) if since else EARLIEST_US
    stop = min(to_microseconds(before), LATEST_US + 1) if before else LATEST_US + 1
    return range(start, stop)


def with_labels(selection: Selection, spending: Iterable[Spending], labels: Sequence[Dimension]) -> Iterable[Spending]:
    """Give the calls their chats' labels, as far as the projector has come."""
    if not labels:
        return spending
    columns, parameters = _label_columns(labels)
    calls = iter(spending)

    def labelled(some: list[Spending]) -> Iterator[Spending]:
        chats = {"tenant": selection.tenant_id, "chats": list({each.chat_id for each in some})}
        found = dict(selection.database.fetch(_LABELS.format(labels=columns), parameters | chats))
        return (each._replace(labels=dict(zip(labels, found.get(each.chat_id, ()), strict=False))) for each in some)

    return chain.from_iterable(map(labelled, iter(lambda: list(islice(calls, _LABELLED_AT_ONCE)), [])))


def _spending_of(tenant_id: str, calls: list[CountedCall], period_us: range) -> Iterator[Spending]:
    for call in calls:
        if call.billed and call.created_at_us in period_us:
            chat_id, _ = call.place
            yield Spending(tenant_id, chat_id, to_datetime(call.priced_at_us), call.billed)


def _sums(
    selection: Selection,
    period_us: range,
    labels: Sequence[Dimension],
    by_chat: bool,
    afters: StaleChats,
    twins: set[Place],
) -> Iterator[Spending]:
    """Add up the indexed calls that have the same rates, but none after a chat's number, and none of the twins."""
    from turnlog.projections.cost.pricing.prices import price_steps  # The prices are slow to load.

    afters = {chat_id: MAX_SEQUENCE_NUMBER for chat_id, _ in twins} | afters
    columns, parameters = _label_columns(labels)
    query = _SUMS.format(
        chat="call.chat_id" if by_chat else "''::text", labels=columns, join=_JOIN_CHATS if labels else ""
    )
    steps = price_steps()
    parameters |= {
        "tenant": selection.tenant_id,
        "first": to_datetime(period_us[0]),
        "last": to_datetime(period_us[-1]),
        "stale": list(afters),
        "afters": to_json(afters),
        "twins": to_json({f"{number} {chat_id}": 0 for chat_id, number in twins}),
        "seconds": steps.seconds_of_day,
        "lengths": steps.input_tokens,
    }
    groups = selection.database.fetch(query, parameters)
    return (
        Spending(selection.tenant_id, chat_id, to_datetime(at_us), call, dict(zip(labels, values, strict=True)))
        for chat_id, at_us, terms, count, *tokens, values in groups
        for call in calls_on(terms, count, Tokens(*map(int, tokens)))
    )


def _label_columns(labels: Sequence[Dimension]) -> tuple[str, dict[str, object]]:
    """Return the SQL for an array of a chat's labels in `turnlog_chats`, and its parameters."""
    tags = {label: f"tag{place}" for place, label in enumerate(labels) if label.startswith(TAG)}
    values = [f"tags->>%({tags[label]})s::text" if label in tags else f"{label}_id" for label in labels]
    columns = ", ".join(f"coalesce({value}, '')" for value in values)
    return f"ARRAY[{columns}]::text[]", {name: label.removeprefix(TAG) for label, name in tags.items()}
