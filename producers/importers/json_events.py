"""Events as JSON objects, in camel or snake case."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from typing import Any

import msgspec

from turnlog.producers.importers.timestamps import parse_time_us
from turnlog.schemas import Event, InvalidEventError, TurnlogError
from turnlog.schemas.ids import derive_idempotent_id
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.payloads.offloading import join
from turnlog.schemas.records.event import ATTRIBUTES, DEFAULT_TENANT, Chat, is_id, new_event
from turnlog.schemas.times import now_us
from turnlog.schemas.vocabulary import domain_and_kind


@dataclass(frozen=True)
class ImportOptions:
    tenant_id: str | None = None
    """Overrides the tenant that a record names."""
    chat_id: str | None = None
    """Overrides the chat that a record names."""
    timezone: tzinfo | None = None
    """For times that name none."""
    fetch_artifact: Callable[[Chat, str], bytes] | None = None
    """For rows that `turnlog events` printed with their references."""


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


# The stamper and the importer give these anew.
_STAMPS = ("sequence_number", "prev_hash", "row_hash", "delivery_id")
_TEXTS = (
    "id",
    "idempotency_key",
    "tenant_id",
    "chat_id",
    *(name for name in ATTRIBUTES if name.endswith("_id")),
)
_FIELDS = {
    spelling: name
    for name in (*_STAMPS, *_TEXTS, *ATTRIBUTES, "type", "payload", "created_at", "severity", "actor_type")
    for spelling in (name, camel_case(name))
} | {"event_type": "type", "eventType": "type"}


def event_from_json(record: object, options: ImportOptions, make_id: Callable[[Event, bool], str]) -> Event:
    """`make_id` gets an event that has no id, and whether its record has a time."""
    if not isinstance(record, dict):
        raise InvalidEventError("a record must be a JSON object")
    fields, unknown = _split(record)
    if "type" not in fields:
        raise InvalidEventError('the record has no "type"')
    event_type = fields.pop("type")
    _take_plugin_names(event_type, fields, unknown)
    tenant_id, chat_id = fields.pop("tenant_id", DEFAULT_TENANT), fields.pop("chat_id", None)
    if chat_id is None:
        chat_id = next(filter(is_id, (as_text(unknown.get(name)) for name in ("runId", "run_id"))), None)
    offloaded = fields.pop("offloaded", None)
    if offloaded is not None and not (isinstance(offloaded, str) and "rowHash" in record and options.fetch_artifact):
        unknown["offloaded"], offloaded = offloaded, None
    payload_json = capture(_merge(fields.pop("payload", {}), unknown))
    if offloaded and options.fetch_artifact:
        try:
            payload_json = join(
                payload_json, offloaded, partial(options.fetch_artifact, (str(tenant_id), str(chat_id or "")))
            )
        except TurnlogError as error:
            raise InvalidEventError(f"{error}; export the events with --resolve") from None
    created_at = fields.pop("created_at", None)
    event_id, key = fields.pop("id", None), fields.pop("idempotency_key", None)
    if event_id is None and key is not None:
        event_id = derive_idempotent_id(key)
    event = new_event(
        options.tenant_id or tenant_id,
        options.chat_id or chat_id,
        "made below" if event_id is None else event_id,
        event_type,
        now_us() if created_at is None else parse_time_us(created_at, options.timezone),
        payload_json,
        fields,
    )
    if event_id is None:
        event.id = make_id(event, created_at is not None)
    return event


def as_text(value: Any) -> Any:
    """Ids are often numbers in other systems."""
    return str(value) if type(value) is int else value


def _split(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    fields: dict[str, Any] = {}
    unknown = {}
    for spelling, value in record.items():
        if name := _FIELDS.get(spelling):
            _set(fields, name, value)
        elif spelling == "actor" and isinstance(value, dict) and value.keys() <= {"type", "id"}:
            _set(fields, "actor_type", value.get("type"))
            _set(fields, "actor_id", value.get("id"))
        else:
            unknown[spelling] = value
    return fields, unknown


def _set(fields: dict[str, Any], name: str, value: Any) -> None:
    if value is None or name in _STAMPS:
        return
    if name in _TEXTS:
        value = as_text(value)
    elif name == "duration_ms" and isinstance(value, msgspec.Raw):
        value = float(bytes(value))
    elif name == "duration_ms" and isinstance(value, str) and re.fullmatch(r" *[0-9]+(\.[0-9]+)? *", value):
        value = float(value)
    if fields.setdefault(name, value) != value:
        raise InvalidEventError(f"the record gives {name} twice, with different values")


def _take_plugin_names(event_type: Any, fields: dict[str, Any], unknown: dict[str, Any]) -> None:
    """`domain` and `kind` are common words: they are ours only as a pair that the type does not contradict."""
    pair = fields.get("domain"), fields.get("kind")
    if pair == (None, None):
        return
    from_type = domain_and_kind(event_type) if isinstance(event_type, str) else None
    if not all(isinstance(name, str) for name in pair) or from_type not in (None, pair):
        unknown.update({name: fields.pop(name) for name in ("domain", "kind") if name in fields})


def _merge(payload: Any, unknown: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(payload, dict):
        raise InvalidEventError("the payload must be a JSON object", "invalid_payload")
    for name in unknown.keys() & payload.keys():
        if unknown[name] != payload[name]:
            raise InvalidEventError(f"{name!r:.60} stands both in the payload and beside it, with different values")
    return payload | unknown
