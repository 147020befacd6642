"""Adding up what model calls cost, by day, model, user and the like."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from turnlog.projections.cost.report import CostRow, billed_calls
from turnlog.projections.cost.usage import ModelCall
from turnlog.schemas import InvalidEventError, Row
from turnlog.schemas.records.event import NO_CHAT, is_id

if TYPE_CHECKING:
    from turnlog.projections.cost.pricing.prices import PriceBook

Dimension = str
"""Something by which costs are grouped: "tenant", "chat", "day", "model", "user", "session", or "tag:" and a name."""

Costs = dict[tuple[str, ...], CostRow]
"""Each key holds a group's value for every dimension, in the order in which the dimensions were asked for."""

TAG = "tag:"
"""The dimension of a tag is this and the tag's name."""

_OF_CALLS = ("tenant", "chat", "day", "model")
_OF_CHATS = ("user", "session")
_MAX_DIMENSIONS = 16


class Spending(NamedTuple):
    """A model call, or several at one price, and whose it is."""

    tenant_id: str
    chat_id: str
    moment: datetime
    call: ModelCall
    labels: Mapping[Dimension, str] = MappingProxyType({})
    """The chat's value in each dimension that is a label."""


def label_dimensions(by: Sequence[Dimension]) -> list[Dimension]:
    """Return those dimensions that are labels of a chat. It raises InvalidEventError for one that is unknown."""
    if isinstance(by, str) or len(by) > _MAX_DIMENSIONS:
        raise InvalidEventError(f'costs are grouped by a list of at most {_MAX_DIMENSIONS} names, such as ["user"]')
    labels = [dimension for dimension in by if dimension not in _OF_CALLS]
    for label in labels:
        is_tag = label.startswith(TAG) and is_id(label.removeprefix(TAG))
        if label not in _OF_CHATS and not is_tag:
            known = ", ".join([*_OF_CALLS, *_OF_CHATS])
            raise InvalidEventError(f"costs cannot be grouped by {label!r:.60}; use {known} or {TAG}NAME")
    return labels


def spending_in(rows: Iterable[Row]) -> Iterator[Spending]:
    """Yield the calls that rows record, such as `CallCounter` gives."""
    for row in rows:
        moment, calls = billed_calls(row)
        for call in calls:
            yield Spending(row.tenant_id, row.chat_id or NO_CHAT, moment, call)


def add_up(spending: Iterable[Spending], by: Sequence[Dimension], book: "PriceBook") -> Costs:
    """Price the calls, and add them up by the dimensions. The keys are sorted, days are in UTC, and no label is ""."""
    groups: Costs = {}
    for tenant_id, chat_id, moment, call, labels in spending:
        values = {
            "tenant": tenant_id,
            "chat": chat_id,
            "day": moment.date().isoformat(),
            "model": f"{call.provider or '?'}/{call.model or '?'}",
            **labels,
        }
        key = tuple([values.get(dimension, "") for dimension in by])
        if key not in groups:
            groups[key] = CostRow()
        groups[key].add(call, book.quote(call, moment))
    for group in groups.values():  # The notes must not depend on the order of the calls.
        group.unpriced_reasons = Counter(dict(sorted(group.unpriced_reasons.items())))
        group.warnings = Counter(dict(sorted(group.warnings.items())))
    return dict(sorted(groups.items()))
