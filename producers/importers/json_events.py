"""Reading one JSON object, with fields in camel or snake case, as one event.

The HTTP API reads every event with it too, so the common case makes as few calls as it can.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from turnlog.producers.importers.json_stream import with_floats
from turnlog.producers.importers.options import ImportOptions
from turnlog.schemas import Event, InvalidEventError, TurnlogError
from turnlog.schemas.ids import derive_idempotent_id
from turnlog.schemas.limits import MAX_OFFLOADED_PAYLOAD_BYTES
from turnlog.schemas.meanings.vocabulary import domain_and_kind
from turnlog.schemas.payloads.json_text import capture
from turnlog.schemas.payloads.offloading import join
from turnlog.schemas.records.conditions import CONDITIONS, FENCED_BY
from turnlog.schemas.records.event import ATTRIBUTES, DEFAULT_TENANT, is_id, new_event
from turnlog.schemas.time_spellings import parse_time_us
from turnlog.schemas.times import now_us

NOT_AN_OBJECT = "a record must be a JSON object"
"""This is the reason for refusing any other JSON value."""
NO_TYPE = 'the record has no "type"'
"""This is the reason for refusing an object that is in no known format."""


def camel_case(name: str) -> str:
    """Return a snake-case name in camel case."""
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


# An exported row has these fields. They are dropped, since the stamper and `ingest` give them anew.
_STAMPS = ("sequence_number", "prev_hash", "row_hash", "delivery_id")
_ID_ATTRIBUTES = tuple(name for name in ATTRIBUTES if name.endswith("_id"))
_IDS = ("id", "idempotency_key", "tenant_id", "chat_id", FENCED_BY, *_ID_ATTRIBUTES)
_FIELDS = (*_STAMPS, *_IDS, *ATTRIBUTES, *CONDITIONS, "type", "payload", "created_at", "severity", "actor_type")
_FIELD_BY_SPELLING = {
    **{name: name for name in _FIELDS},
    **{camel_case(name): name for name in _FIELDS},
    "event_type": "type",
    "eventType": "type",
}
_DECIMAL_TEXT = re.compile(r" *[0-9]+(\.[0-9]+)? *")
# An id may be derived from the checked event, so this one stands in for it during the check.
_PLACEHOLDER_ID = "made below"
_MAY_HOLD_FLOATS = (msgspec.Raw, list, dict)
# A time is read from its digits, and the others are the payload or may move into it.
_KEEP_THEIR_DIGITS = ("payload", "created_at", "domain", "kind", "offloaded")
# `_set` changes nothing about these fields when they have these types, as they nearly always do.
_TYPE_TAKEN_AS_IT_IS: dict[str, type] = {
    **{name: str for name in (*_IDS, "type", "created_at", "severity", "actor_type") if name not in _STAMPS},
    "payload": dict,
}


def event_from_json(record: object, options: ImportOptions, make_id: Callable[[Event, bool], str]) -> Event:
    """Return the checked event that a record describes. Fields that an event does not have move into its payload.

    If the record has neither an id nor an idempotency key, `make_id` gives the id. It gets the event, and whether the
    record has a time. Raises `InvalidEventError` if the record cannot become an event.
    """
    if not isinstance(record, dict):
        raise InvalidEventError(NOT_AN_OBJECT)
    fields, unknown = _split(record)
    if "type" not in fields:
        raise InvalidEventError(NO_TYPE)
    event_type = fields.pop("type")
    _take_plugin_names(event_type, fields, unknown)

    tenant_id = fields.pop("tenant_id", DEFAULT_TENANT)
    chat_id = fields.pop("chat_id", None)
    if chat_id is None:
        chat_id = _run_id_in(unknown)

    offloaded = fields.pop("offloaded", None)
    if offloaded is not None:
        is_exported_row = isinstance(offloaded, str) and "rowHash" in record
        if not is_exported_row or not options.fetch_artifact:
            unknown["offloaded"] = offloaded
            offloaded = None
    payload = _merge(fields.pop("payload", {}), unknown)
    payload_json = capture(payload)
    if offloaded and options.fetch_artifact:
        # The artifacts belong to the chat that the row came from, wherever the options send the event.
        origin = (str(tenant_id), str(chat_id or ""))
        payload_json = _with_artifacts(payload_json, offloaded, partial(options.fetch_artifact, origin))

    event_id = fields.pop("id", None)
    idempotency_key = fields.pop("idempotency_key", None)
    if event_id is None and idempotency_key is not None:
        event_id = derive_idempotent_id(idempotency_key)

    created_at = fields.pop("created_at", None)
    is_dated = created_at is not None
    created_at_us = parse_time_us(created_at, options.timezone) if is_dated else now_us()

    event = new_event(
        options.tenant_id or tenant_id,
        options.chat_id or chat_id,
        _PLACEHOLDER_ID if event_id is None else event_id,
        event_type,
        created_at_us,
        payload_json,
        fields,  # Only the optional fields are left.
    )
    if event_id is None:
        event.id = make_id(event, is_dated)
    return event


def has_only_event_fields(record: dict[str, Any]) -> bool:
    """Tell whether all of a record's fields are an event's own."""
    return record.keys() <= _FIELD_BY_SPELLING.keys()


def has_type(record: dict[str, Any]) -> bool:
    """Tell whether a record has a field for an event's type."""
    return "type" in record or "eventType" in record or "event_type" in record


def as_text(value: Any) -> Any:
    """Return an integer as a string, and any other value unchanged. Ids are often numbers in other systems."""
    return str(value) if type(value) is int else value


def _split(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the event's own fields under their snake-case names, and the other fields as they are spelled."""
    fields: dict[str, Any] = {}
    unknown = {}
    for spelling, value in record.items():
        name = _FIELD_BY_SPELLING.get(spelling)
        if name in _TYPE_TAKEN_AS_IT_IS and type(value) is _TYPE_TAKEN_AS_IT_IS[name] and name not in fields:
            fields[name] = value
        elif name:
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
    if name in _IDS:
        value = as_text(value)
    elif name == "duration_ms":
        if isinstance(value, msgspec.Raw):  # The stream keeps a float as its digits.
            value = float(bytes(value))
        elif isinstance(value, str) and _DECIMAL_TEXT.fullmatch(value):
            value = float(value)
    if name not in _KEEP_THEIR_DIGITS and isinstance(value, _MAY_HOLD_FLOATS):
        value = with_floats(value)
    first_value = fields.setdefault(name, value)
    if first_value != value:
        raise InvalidEventError(f"the record gives {name} twice, with different values")


def _take_plugin_names(event_type: Any, fields: dict[str, Any], unknown: dict[str, Any]) -> None:
    """Move `domain` and `kind` to the unknown fields, unless they name a plugin's event.

    Both are common words, so they are ours only as a pair that the type does not contradict.
    """
    domain = fields.get("domain")
    kind = fields.get("kind")
    if domain is None and kind is None:
        return
    from_type = domain_and_kind(event_type) if isinstance(event_type, str) else None
    is_pair = isinstance(domain, str) and isinstance(kind, str)
    if is_pair and from_type in (None, (domain, kind)):
        return
    for name in ("domain", "kind"):
        if name in fields:
            unknown[name] = fields.pop(name)


def _run_id_in(unknown: dict[str, Any]) -> Any:
    for spelling in ("runId", "run_id"):
        run_id = as_text(unknown.get(spelling))
        if is_id(run_id):
            return run_id
    return None


def _merge(payload: Any, unknown: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(payload, dict):
        raise InvalidEventError("the payload must be a JSON object", "invalid_payload")
    if not unknown:
        return payload
    for name in unknown.keys() & payload.keys():
        if unknown[name] != payload[name]:
            raise InvalidEventError(f"{name!r:.60} stands both in the payload and beside it, with different values")
    return payload | unknown


def _with_artifacts(payload_json: str, offloaded: str, fetch: Callable[[str], bytes]) -> str:
    fetched_bytes = 0

    def fetch_within_limit(digest: str) -> bytes:
        # A short row can name one large artifact hundreds of times.
        nonlocal fetched_bytes
        data = fetch(digest)
        fetched_bytes += len(data)
        if fetched_bytes > MAX_OFFLOADED_PAYLOAD_BYTES:
            raise InvalidEventError(
                f"the row's artifacts have more than {MAX_OFFLOADED_PAYLOAD_BYTES:,} bytes", "too_large"
            )
        return data

    try:
        return join(payload_json, offloaded, fetch_within_limit)
    except TurnlogError as error:
        if fetched_bytes > MAX_OFFLOADED_PAYLOAD_BYTES:
            raise
        raise InvalidEventError(f"{error}; export the events with --resolve") from None
