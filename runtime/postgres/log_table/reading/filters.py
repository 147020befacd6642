"""The filters by which a reader selects rows, and the WHERE clause that they become."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, TypedDict

from turnlog.schemas import ActorType, Severity
from turnlog.schemas.periods import Moment, time_of
from turnlog.schemas.records.event import check_id, is_id
from turnlog.schemas.times import EARLIEST_US, LATEST_US, to_datetime, to_microseconds


class Filters(TypedDict, total=False):
    """The keyword arguments of `EventLog.query`. A row must match every one that is not None.

    `types` is one event type, or a collection of which the row may have any. `since` and `before` bound the row's
    `created_at`, which may equal `since` but not `before`; each is a time, or an age such as "7d". Every other filter
    must equal the row's field of that name.
    """

    chat_id: str | None
    session_id: str | None
    types: str | Collection[str] | None
    severity: Severity | None
    actor_type: ActorType | None
    actor_id: str | None
    tool_call_id: str | None
    subagent_id: str | None
    job_id: str | None
    checkpoint_id: str | None
    request_id: str | None
    domain: str | None
    kind: str | None
    since: Moment | None
    before: Moment | None


def where_clause(tenant_id: str, filters: Filters) -> tuple[str, list[Any]]:
    """Return the condition that selects a tenant's matching rows, and its parameters.

    Raises TypeError for an unknown filter, and InvalidEventError for a value that should be an id but is not.
    """
    conditions: dict[str, Any] = {"tenant_id = %s": tenant_id}
    value: Any
    for name, value in filters.items():
        if name not in Filters.__annotations__:
            raise TypeError(f"there is no filter {name!r}; use {', '.join(Filters.__annotations__)}")
        if value is None:
            continue
        if name == "types":
            conditions["event_type = ANY(%s)"] = _storable_types(value)
        elif name == "since":
            conditions["created_at >= %s"] = _storable_time(value)
        elif name == "before":
            conditions["created_at < %s"] = _storable_time(value)
        else:
            check_id(name, value)
            conditions[f"{name} = %s"] = value
    return " AND ".join(conditions), list(conditions.values())


def _storable_types(types: str | Collection[str]) -> list[str]:
    """Drop the types that no row can have, since Postgres would refuse some of them as parameters."""
    if isinstance(types, str):
        types = [types]
    return [event_type for event_type in types if is_id(event_type)]


def _storable_time(moment: Moment) -> datetime:
    """Clamp a time to the range that an event can have."""
    time_us = max(to_microseconds(time_of(moment)), EARLIEST_US)
    return to_datetime(min(time_us, LATEST_US))
