"""A chat's scores."""

from contextlib import suppress
from typing import Any

from turnlog.conversations.fields import find, object_at, text_at
from turnlog.projections.builtin.outcomes.reading import id_field, is_inherited, or_reference, small_field
from turnlog.projections.definition import Projection
from turnlog.projections.fields import State, as_list, text
from turnlog.projections.large_values import LargeValueUsed
from turnlog.schemas import Row
from turnlog.schemas.meanings.spans import LOG_RECORD
from turnlog.schemas.records.event import is_id
from turnlog.schemas.scores import MAX_COMMENT_CHARS, SCORED, is_value, plain_value

_EVALUATION = "gen_ai.evaluation.result"


def _score_in(row: Row) -> State | None:
    """Return a row's score without its comment, or None if it has no valid one."""
    with suppress(LargeValueUsed):  # No valid name or value is large enough to be offloaded.
        if row.event_type == SCORED:
            return _checked(row, find(row.payload, "name"), find(row.payload, "value"), row.actor_id)
        if small_field(row, "name") == _EVALUATION:
            attributes = object_at(row.payload, "attributes")
            value = attributes.get("gen_ai.evaluation.score.value")
            if value is None:
                value = attributes.get("gen_ai.evaluation.score.label")
            return _checked(row, attributes.get("gen_ai.evaluation.name"), value, text_at(row.payload, "scope.name"))
    return None


def _checked(row: Row, name: object, value: Any, by: str | None) -> State | None:
    if not is_id(name) or not is_value(value) or is_inherited(row):
        return None
    return {
        "listedName": name,
        "value": plain_value(value),
        "by": by if is_id(by) else None,
        "messageId": id_field(row, "messageId"),
        "spanId": id_field(row, "spanId"),
    }


def _key(row: Row) -> list[str | None] | None:
    score = _score_in(row)
    return [score["listedName"], score["by"], score["messageId"], score["spanId"]] if score else None


def _comment_of(row: Row) -> str | None:
    if row.event_type == SCORED:
        comment = text(row.payload.get("comment"))
    else:
        comment = text(object_at(row.payload, "attributes").get("gen_ai.evaluation.explanation"))
    return comment and comment[:MAX_COMMENT_CHARS]


def _latest(_: State | None, row: Row) -> State:
    return (_score_in(row) or {}) | {"comment": or_reference(_comment_of, row), "listedAt": row.created_at}


chat_scores = Projection(
    name="chat-scores", initial=lambda: None, reduce=_latest, types=(SCORED, LOG_RECORD), key=_key, finalize=as_list
)
"""Lists the latest score of each name, author and target, from `score.recorded` and OpenTelemetry's evaluations."""
