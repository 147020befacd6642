"""Reading OTLP's JSON. A span comes out the same whichever way its exporter spelled it."""

import base64
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec

from turnlog.schemas import InvalidEventError
from turnlog.schemas.limits import MAX_NESTING

# Grafana Tempo exports "batches", with the names that OTLP had before 1.0.
_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_WRAPPERS = ("data", "trace", "result")
_KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
_STATUSES = ("unset", "ok", "error")
_HEX = re.compile("[0-9a-fA-F]+")

Json = dict[str, Any]


class Span(msgspec.Struct, rename="camel"):
    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    kind: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    status: Json
    attributes: Json
    events: list[Json]
    links: list[Json]
    trace_state: str
    resource: Json
    scope: Json


def export_request_in(record: Json) -> Json | None:
    """The record itself, or what a capture or a trace store has wrapped. An event has a type, and is neither."""
    if "type" in record or "eventType" in record or "event_type" in record:
        return None
    for candidate in (record, *map(record.get, _WRAPPERS)):
        if isinstance(candidate, dict) and any(name in candidate for name in _RESOURCES):
            return candidate
    return None


def spans_of(request: Json) -> Iterator[Span | InvalidEventError]:
    """A bad span costs only itself. Raises InvalidEventError if the request around the spans is malformed."""
    for batch in _objects(request, *_RESOURCES):
        resource = _attributes(_object(batch, "resource"))
        for group in _objects(batch, *_SCOPES):
            scope = _object(group, "scope", "instrumentationLibrary")
            scope = {"name": _text(scope, "name"), "version": _text(scope, "version"), "attributes": _attributes(scope)}
            for span in _objects(group, "spans"):
                try:
                    yield _span(span, resource, scope)
                except InvalidEventError as error:
                    yield InvalidEventError(f"span {span.get('name')!r:.60}: {error}", error.code)


def _span(span: Json, resource: Json, scope: Json) -> Span:
    trace_id, span_id = _id(span, 16, "traceId", "trace_id"), _id(span, 8, "spanId", "span_id")
    if not trace_id or not span_id:
        raise InvalidEventError("its traceId or spanId is missing or all zeros")
    status = _object(span, "status")
    return Span(
        trace_id,
        span_id,
        _id(span, 8, "parentSpanId", "parent_span_id"),
        _text(span, "name"),
        _enum(span.get("kind"), _KINDS),
        _integer(first_of(span, "startTimeUnixNano", "start_time_unix_nano") or 0),
        _integer(first_of(span, "endTimeUnixNano", "end_time_unix_nano") or 0),
        {"code": _enum(status.get("code"), _STATUSES), "message": _text(status, "message")},
        _attributes(span),
        [
            {
                "name": _text(event, "name"),
                "timeUnixNano": _integer(first_of(event, "timeUnixNano", "time_unix_nano") or 0),
                "attributes": _attributes(event),
            }
            for event in _objects(span, "events")
        ],
        [
            {
                "traceId": _id(link, 16, "traceId", "trace_id"),
                "spanId": _id(link, 8, "spanId", "span_id"),
                "attributes": _attributes(link),
            }
            for link in _objects(span, "links")
        ],
        _text(span, "traceState", "trace_state"),
        resource,
        scope,
    )


def first_of(holder: Json, *names: str) -> Any:
    return next((value for name in names if (value := holder.get(name)) not in (None, "")), None)


def _typed(holder: Json, names: tuple[str, ...], kind: type, described: str) -> Any:
    if (value := first_of(holder, *names)) is None:
        return kind()
    if not isinstance(value, kind):
        raise InvalidEventError(f"{names[0]} must be {described}", "malformed")
    return value


def _text(holder: Json, *names: str) -> str:
    return str(_typed(holder, names, str, "a string"))


def _object(holder: Json, *names: str) -> Json:
    return dict(_typed(holder, names, dict, "an object"))


def _objects(holder: Json, *names: str) -> list[Json]:
    items: list[Json] = _typed(holder, names, list, "an array")
    if not all(isinstance(item, dict) for item in items):
        raise InvalidEventError(f"{names[0]} must hold only objects", "malformed")
    return items


def _id(holder: Json, size_bytes: int, *names: str) -> str | None:
    """OTLP says hex. Protobuf's own JSON has base64, which for these sizes always ends in padding."""
    text = _text(holder, *names)
    if _HEX.fullmatch(text) and len(text) <= 2 * size_bytes:
        digits = text.lower().zfill(2 * size_bytes)
    else:
        try:
            digits = base64.b64decode(text, "-_", validate=True).hex()
        except ValueError:
            digits = ""
        if text and len(digits) != 2 * size_bytes:
            raise InvalidEventError(f"{names[0]} {text!r:.60} is not {size_bytes} bytes in hex")
    return digits if digits.strip("0") else None


def _enum(value: Any, names: tuple[str, ...]) -> str:
    if type(value) is int and 0 <= value < len(names):
        return names[value]
    name = value.rpartition("_")[2].lower() if isinstance(value, str) else None
    return name if name in names else names[0]


def _number(value: Any) -> Decimal:
    try:
        return Decimal(bytes(value).decode() if isinstance(value, msgspec.Raw) else str(value))
    except ArithmeticError:
        raise InvalidEventError(f"{value!r:.60} is not a number", "malformed") from None


def _integer(value: Any) -> int:
    number = _number(value)
    if not number.is_finite() or not -(2**63) <= number < 2**64:
        raise InvalidEventError(f"{number:.6} does not fit 64 bits", "malformed")
    return int(number)


def _attributes(holder: Json, name: str = "attributes", depth: int = 0) -> Json:
    return {_text(pair, "key"): _value(_object(pair, "value"), depth) for pair in _objects(holder, name)}


def _value(wrapped: Json, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InvalidEventError(f"an attribute nests more than {MAX_NESTING} levels deep", "too_deep")
    for name, value in wrapped.items():
        if value is None:
            continue
        match name.removesuffix("Value").removesuffix("_value"):
            case "string" | "bool" | "bytes":
                return value
            case "int":
                return _integer(value)
            case "double":
                return float(number) if (number := _number(value)).is_finite() else str(number)
            case "array":
                return [_value(item, depth + 1) for item in _objects(_object(wrapped, name), "values")]
            case "kvlist":
                return _attributes(_object(wrapped, name), "values", depth + 1)
    return None
